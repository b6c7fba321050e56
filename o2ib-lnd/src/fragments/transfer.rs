use ulnet_core::{Error, invalid};

use super::{Layout, Rule};

/// A source and a sink of the same length.
#[derive(Clone, Debug)]
pub struct Transfer {
    source: Layout,
    sink: Layout,
}

/// How many fragments of each list are finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Of the source.
    pub source: u32,
    /// Of the sink.
    pub sink: u32,
}

/// What a rule makes of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// RDMA writes needed, without the DONE message.
    pub work_requests: u32,
    /// The numbers in the kernel's log line, if it needs too many.
    pub stops_at: Option<Progress>,
    /// One side has more fragments than the rule can describe.
    pub list_too_long: bool,
    /// The largest `max_pages_per_rpc` that is safe for every page list, and for this transfer cut
    /// to that many source fragments. `None` if any value is.
    pub safe_pages: Option<u32>,
}

impl Outcome {
    /// Whether the transfer would be made.
    pub fn fits(&self) -> bool {
        self.stops_at.is_none() && !self.list_too_long
    }
}

impl Transfer {
    /// Fails unless the lengths agree.
    pub fn new(source: Layout, sink: Layout) -> Result<Self, Error> {
        let (sent, room) = (source.bytes(), sink.bytes());
        if sent == room {
            Ok(Self { source, sink })
        } else {
            Err(invalid(format_args!(
                "the source has {sent} bytes and the sink {room}; they must be equal"
            )))
        }
    }

    /// What is written.
    pub fn source(&self) -> &Layout {
        &self.source
    }

    /// Where to.
    pub fn sink(&self) -> &Layout {
        &self.sink
    }

    /// The progress after each piece.
    pub fn pieces(&self) -> Vec<Progress> {
        let [source, sink] =
            [&self.source, &self.sink].map(|side| side.fragments().iter().copied());
        pieces(source, sink).collect()
    }

    /// Counts the work requests, and finds where the limit is hit.
    pub fn under(&self, rule: Rule) -> Outcome {
        let (work_requests, stops_at) = rule.count(self.pieces().into_iter());
        let lists = [&self.source, &self.sink].map(|side| side.fragments().len() as u32);
        let bounds = [rule.safe_pages(), stops_at.map(|at| at.source)];
        Outcome {
            work_requests,
            stops_at,
            list_too_long: lists.iter().any(|&len| len > rule.longest_list),
            safe_pages: bounds.into_iter().flatten().min(),
        }
    }
}

/// The progress after each piece of two lists of lengths.
pub(crate) fn pieces(
    mut source: impl Iterator<Item = u32>,
    mut sink: impl Iterator<Item = u32>,
) -> impl Iterator<Item = Progress> {
    let (mut done, mut source_left, mut sink_left) = (Progress::default(), 0, 0);
    std::iter::from_fn(move || {
        if source_left == 0 {
            source_left = source.next()?;
        }
        if sink_left == 0 {
            sink_left = sink.next()?;
        }
        let len = source_left.min(sink_left);
        (source_left, sink_left) = (source_left - len, sink_left - len);
        done.source += u32::from(source_left == 0);
        done.sink += u32::from(sink_left == 0);
        Some(done)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fragments::Release;

    fn outcome(source: &str, sink: &str, limit: u32, wrq_sge: u32) -> Outcome {
        let transfer = Transfer::new(source.parse().unwrap(), sink.parse().unwrap());
        (transfer.unwrap()).under(Release::Lustre2_17.rule(Some(limit), Some(wrq_sge)))
    }

    const SHIFTED: &str = "3584,4096x255";
    const ROUTER: &str = "4096x255,3584";
    const ZFS: &str = "4096x25,3584,4096x230";

    #[test]
    fn the_twelve_worked_cases() {
        let cases = [
            ("4096x256", "4096x256", 1, 256, None),
            (SHIFTED, ROUTER, 1, 511, Some((128, 128))),
            (SHIFTED, ROUTER, 2, 256, None),
            (SHIFTED, ZFS, 1, 281, Some((231, 231))),
            (SHIFTED, ZFS, 2, 256, None),
            ("4096x206,3584,4096x49", ROUTER, 1, 305, Some((231, 231))),
            ("3584,4096x63", "4096x25,3584,4096x38", 1, 89, None),
            ("3584,4096x127", "4096x127,3584", 1, 255, None),
            ("3584,4096x128", "4096x128,3584", 1, 257, Some((128, 128))),
            ("4096x256", "3584,4096x255,512", 2, 257, Some((255, 256))),
            ("4096x256", "1048576", 2, 128, None),
            ("1048576", "4096x256", 7, 256, None),
        ];
        for (number, (source, sink, wrq_sge, requests, stop)) in (1..).zip(cases) {
            let found = outcome(source, sink, 256, wrq_sge);
            let stops_at = found.stops_at.map(|at| (at.source, at.sink));
            assert_eq!(
                (found.work_requests, stops_at),
                (requests, stop),
                "case {number}"
            );
        }
        assert!(outcome("4096x256", "3584,4096x255,512", 257, 2).fits());
        assert_eq!(outcome("4096x256", "1048576", 256, 1).work_requests, 256);
    }

    #[test]
    fn the_safe_page_count_fits_the_worst_shift_and_one_more_does_not() {
        for (limit, wrq_sge) in [(256, 1), (257, 1), (32, 1), (32, 2), (33, 3)] {
            let rule = Release::Lustre2_17.rule(Some(limit), Some(wrq_sge));
            let fits = |pages: u32| {
                let whole = pages - 1;
                let (source, sink) = (format!("3584,4096x{whole}"), format!("4096x{whole},3584"));
                outcome(&source, &sink, limit, wrq_sge).fits()
            };
            let safe = rule.safe_pages().unwrap();
            assert!(fits(safe) && !fits(safe + 1), "{rule:?}");
        }
        assert_eq!(outcome(SHIFTED, ZFS, 256, 1).safe_pages, Some(128));
        assert_eq!(outcome(SHIFTED, ZFS, 256, 2).safe_pages, None);
    }

    #[test]
    fn an_old_release_cannot_describe_257_fragments() {
        let (source, sink) = ("3584,4096x255,512".parse(), "1048576".parse());
        let transfer = Transfer::new(source.unwrap(), sink.unwrap()).unwrap();
        let fits = Release::ALL.map(|release| transfer.under(release.rule(None, None)).fits());
        assert_eq!(fits, [false, false, true, true, true]);
    }
}
