//! One operation between two members, and what is known of it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ulnet::Error;

use super::Common;
use super::runs::Runs;
use crate::violation::{Checked, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Put,
    AckedPut,
    Get,
    Call,
    Write,
    Read,
}

impl Kind {
    pub(crate) fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::Write | Self::Read)
    }
}

/// Memory as `pieces` buffers with gaps between them, from `offset` into a page.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) offset: usize,
    pub(crate) pieces: usize,
}

impl Layout {
    pub(crate) const WHOLE: Self = Self {
        offset: 0,
        pieces: 1,
    };
}

/// What the two sides do apart from the plain exchange. Each time counts from the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variant {
    None,
    /// The entry has only this many bytes, or the handler of a read.
    Short(usize),
    NoEntry,
    /// A PUT waits on a lazy portal.
    LateEntry(Duration),
    SlowHandler(Duration),
    /// The first handler that sees it says so.
    Busy,
    /// The handler calls back on behalf of the request, to this depth.
    Nested(u8),
    Cancel(Duration),
    /// The target withdraws its entry.
    Unlink(Duration),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// Which of the target's NIDs it names.
    pub(crate) rail: usize,
    pub(crate) kind: Kind,
    pub(crate) len: usize,
    /// Of the initiator's memory, and of the target's.
    pub(crate) layouts: [Layout; 2],
    pub(crate) timeout: Duration,
    pub(crate) variant: Variant,
    pub(crate) is_idempotent: bool,
    /// How many transfers the handler makes of a request.
    pub(crate) ranges: usize,
    /// The bytes of a call's reply, after those that say whose it is.
    pub(crate) reply_len: usize,
}

impl Job {
    pub(crate) fn new(from: usize, to: usize, kind: Kind, len: usize) -> Self {
        Self {
            from,
            to,
            rail: 0,
            kind,
            len,
            layouts: [Layout::WHOLE; 2],
            timeout: Duration::from_secs(50),
            variant: Variant::None,
            is_idempotent: false,
            ranges: 1,
            reply_len: 0,
        }
    }

    /// Whether some of it may be too long to travel with its header.
    pub(super) fn has_bulk(&self) -> bool {
        self.len.max(self.reply_len) > ulnet_rpc::MAX_BODY
    }

    /// The bytes that move if all goes well.
    pub(super) fn moves(&self) -> usize {
        match self.variant {
            Variant::Short(len) => len,
            _ => self.len,
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} bytes, ", self.kind, self.len)?;
        write!(f, "node {} to {}, ", self.from, self.to)?;
        write!(f, "within {:?}", self.timeout)?;
        if self.is_idempotent {
            f.write_str(", idempotent")?;
        }
        if self.reply_len > 0 {
            write!(f, ", for a reply of {} bytes", self.reply_len)?;
        }
        match self.variant {
            Variant::None => Ok(()),
            variant => write!(f, ", {variant:?}"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) job: Job,
    pub(crate) start: Duration,
    pub(crate) end: Option<(Duration, Result<(), Error>)>,
    /// Lengths by offset, of what the target has been told is stored and has found right.
    pub(super) stored: BTreeMap<usize, usize>,
    pub(super) runs: Runs,
    pub(super) was_turned_away: bool,
}

impl Record {
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.end.as_ref()?.1.as_ref().err()
    }

    pub(crate) fn took(&self) -> Duration {
        (self.end.as_ref()).map_or(Duration::MAX, |(end, _)| *end - self.start)
    }

    /// An acknowledgement is a promise that the target has the bytes.
    pub(super) fn check_promise(&self, id: usize) -> Checked {
        let is_promised =
            matches!(self.job.kind, Kind::AckedPut | Kind::Write) && self.failure().is_none();
        let stored: usize = self.stored.values().sum();
        ensure!(
            !is_promised || (!self.stored.is_empty() && stored == self.job.moves()),
            "job {id} was acknowledged, and its target has {stored} bytes of it"
        );
        Ok(())
    }
}

impl Common<'_> {
    /// Returns its number.
    pub(super) fn add_job(&mut self, job: Job) -> usize {
        let id = self.jobs.len();
        (self.journal).record(self.now, &[id as u64], format_args!("job {id}: {job}"));
        self.jobs.push(Record {
            job,
            start: self.now,
            end: None,
            stored: BTreeMap::new(),
            runs: Runs::default(),
            was_turned_away: false,
        });
        id
    }

    pub(super) fn end_job(&mut self, id: usize, status: Result<(), Error>) -> Checked {
        ensure!(self.jobs[id].end.is_none(), "job {id} has ended twice");
        match &status {
            Ok(()) => {
                let text = format_args!("job {id} is done");
                self.journal.record(self.now, &[id as u64, 0], text);
                self.marks.add("operations_done", 1);
            }
            Err(cause) => {
                let facts = [id as u64, cause.kind() as u64 + 1];
                (self.journal).record(self.now, &facts, format_args!("job {id} failed: {cause}"));
                self.marks.add("operations_failed", 1);
            }
        }
        self.jobs[id].end = Some((self.now, status));
        Ok(())
    }
}
