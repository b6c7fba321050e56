//! The objects that clients are in the middle of.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::directory::Draft;

/// Each has a descriptor, and the usual limit is 1024.
const MOST: usize = 512;
/// A session that is unused for this long has lost its client.
pub const IDLE_LIMIT: Duration = Duration::from_secs(300);

/// Reads and writes share its lock. A commit has it alone, so no late write can follow one.
pub type Session = Arc<RwLock<State>>;

#[derive(Debug)]
pub enum State {
    Reading(File),
    Writing(Draft),
    /// Kept, so that a commit whose reply was lost can be repeated.
    Committed,
    /// A second `fsync` may succeed although the first lost data, so there is no second try.
    Failed,
}

#[derive(Debug, Default)]
pub struct Sessions(Mutex<HashMap<u64, (Session, Instant)>>);

impl Sessions {
    fn table(&self) -> MutexGuard<'_, HashMap<u64, (Session, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A repeated request keeps the session that the first made.
    pub fn start(&self, id: u64, state: State) -> io::Result<Session> {
        let mut table = self.table();
        if table.len() >= MOST && !table.contains_key(&id) {
            let text = format!("{MOST} objects are open already; try again later");
            return Err(io::Error::new(ErrorKind::ResourceBusy, text));
        }
        let new = || (Arc::new(state.into()), Instant::now());
        Ok(table.entry(id).or_insert_with(new).0.clone())
    }

    pub fn get(&self, id: u64) -> io::Result<Session> {
        let mut table = self.table();
        let (session, used) = table.get_mut(&id).ok_or_else(stale)?;
        *used = Instant::now();
        Ok(session.clone())
    }

    pub fn end(&self, id: u64) {
        let _ended = self.table().remove(&id);
    }

    pub fn expire(&self, limit: Duration) {
        let is_idle = |_: &u64, (_, used): &mut (Session, Instant)| used.elapsed() >= limit;
        let _ended: Vec<_> = self.table().extract_if(is_idle).collect();
    }
}

pub fn stale() -> io::Error {
    let text = "the server has no such session: it has restarted, or waited too long; start again";
    io::Error::new(ErrorKind::StaleNetworkFileHandle, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sessions_are_limited_and_expire() {
        let sessions = Sessions::default();
        let start = |id| sessions.start(id, State::Committed).map_err(|e| e.kind());
        assert!((0..MOST as u64).chain([7]).all(|id| start(id).is_ok()));
        assert_eq!(start(1 << 20).unwrap_err(), ErrorKind::ResourceBusy);
        sessions.expire(IDLE_LIMIT);
        assert!(sessions.get(7).is_ok());
        sessions.expire(Duration::ZERO);
        assert!(sessions.get(7).is_err() && start(1 << 20).is_ok());
    }
}
