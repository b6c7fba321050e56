//! The counts of the paths that are no longer in use, so that they outlast a lost connection or a failed attempt.

use std::collections::BTreeMap;

use crate::peer::Path;
use crate::{NiId, Traffic};

/// Every run of a client is a new process id, so a server must let the oldest go.
const MOST_PATHS: usize = 16_384;

#[derive(Debug, Default)]
pub(crate) struct History {
    /// Each with its key in `oldest_first`.
    paths: BTreeMap<Path, (u64, Box<Traffic>)>,
    oldest_first: BTreeMap<u64, Path>,
}

impl History {
    pub(crate) fn get(&self, path: Path) -> Option<&Traffic> {
        Some(&self.paths.get(&path)?.1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Path, &Traffic)> {
        self.paths.iter().map(|(&path, one)| (path, &*one.1))
    }

    /// The paths on which a transfer has failed.
    pub(crate) fn failed(&self) -> impl Iterator<Item = Path> {
        (self.iter()).filter_map(|(path, past)| (past.failed > 0).then_some(path))
    }

    /// The paths through one interface.
    pub(crate) fn through(&self, ni: NiId) -> Vec<Path> {
        Vec::from_iter(self.paths.keys().copied().filter(|path| path.ni == ni))
    }

    /// Takes a path that it does not have. Returns the one that has made room for it.
    pub(crate) fn insert(&mut self, path: Path, traffic: Box<Traffic>) -> Option<(Path, Traffic)> {
        let last = self.oldest_first.last_key_value();
        let turn = last.map_or(0, |(turn, _)| turn + 1);
        self.oldest_first.insert(turn, path);
        self.paths.insert(path, (turn, traffic));
        let (_, &oldest) =
            (self.oldest_first.first_key_value()).filter(|_| self.paths.len() > MOST_PATHS)?;
        Some((oldest, *self.remove(oldest)?))
    }

    pub(crate) fn remove(&mut self, path: Path) -> Option<Box<Traffic>> {
        let (turn, traffic) = self.paths.remove(&path)?;
        self.oldest_first.remove(&turn);
        Some(traffic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Nid, ProcessId};

    #[test]
    fn the_path_that_has_been_out_of_use_longest_makes_room() {
        let path = |pid| Path::new(NiId::LOOPBACK, ProcessId::new(Nid::LOOPBACK, pid));
        let traffic = |failed| Traffic {
            failed,
            ..Traffic::default()
        };
        let mut history = History::default();
        for pid in 0..MOST_PATHS as u32 {
            assert_eq!(history.insert(path(pid), traffic(pid.into()).into()), None);
        }
        let used_again = history.remove(path(0)).unwrap();
        assert_eq!(history.insert(path(0), used_again), None);
        let oldest = history.insert(path(u32::MAX), Box::default());
        assert_eq!(oldest, Some((path(1), traffic(1))));
        assert_eq!(history.iter().count(), MOST_PATHS);
    }
}
