//! Finds out that the source of a `fail_with_source` entry has gone from behind a router, where no
//! connection ends to say so.
//!
//! A source is pinged only when an entry has waited for it from one sweep to the next.

use std::collections::{BTreeMap, BTreeSet};

use ulnet_memory::Key;

use crate::{ProcessId, Time};

/// A gateway can lose one.
const MOST_UNANSWERED: u8 = 2;

/// The MDs of entries, by their source.
pub(crate) type BySource = BTreeMap<ProcessId, BTreeSet<Key>>;

#[derive(Debug, Default)]
pub(crate) struct Sources {
    /// The entries that have waited since before the first of so many unanswered pings.
    waiting: BTreeMap<ProcessId, (BTreeSet<Key>, u8)>,
    pub(crate) next_sweep: Time,
}

impl Sources {
    /// Takes the entries that wait now. Returns the sources to ping, and the entries of those that have gone.
    pub(crate) fn sweep(&mut self, entries: BySource) -> (Vec<ProcessId>, BySource) {
        let (mut to_ping, mut gone) = (Vec::new(), BySource::new());
        let mut earlier = std::mem::take(&mut self.waiting);
        for (source, open) in entries {
            let (old, unanswered) = earlier.remove(&source).unwrap_or_default();
            let old = &old & &open;
            if old.is_empty() {
                self.waiting.insert(source, (open, 0));
            } else if unanswered < MOST_UNANSWERED {
                to_ping.push(source);
                self.waiting.insert(source, (old, unanswered + 1));
            } else {
                gone.insert(source, old);
            }
        }
        (to_ping, gone)
    }

    pub(crate) fn answered(&mut self, source: ProcessId) {
        self.waiting.remove(&source);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::id;

    #[test]
    fn only_the_entries_that_outlast_two_unanswered_pings_end() {
        let (mut sources, source) = (Sources::default(), id("7@tcp"));
        let entries =
            |keys: &[u64]| BySource::from([(source, keys.iter().copied().map(Key).collect())]);
        let idle = (Vec::new(), BySource::new());
        assert_eq!(sources.sweep(entries(&[1])), idle);
        assert_eq!(sources.sweep(entries(&[1])).0, [source]);
        sources.answered(source);
        assert_eq!(sources.sweep(entries(&[1])), idle);
        assert_eq!(sources.sweep(entries(&[1, 2])).0, [source]);
        assert_eq!(sources.sweep(entries(&[1, 2])).0, [source]);
        assert_eq!(sources.sweep(entries(&[1, 2])).1, entries(&[1]));
    }
}
