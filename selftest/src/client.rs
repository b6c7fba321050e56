//! What the loop that runs a test needs from a client.

use std::hash::{BuildHasher, RandomState};

use ulnet::{Event, Node};

use crate::report::Tally;

/// The client of one test, to any number of servers. No method blocks.
///
/// The order is `open`, any number of `start`s, then `close`. After each, feed it events and ticks
/// until it [`is_idle`](Self::is_idle). Failures go to the tally.
pub(crate) trait Client {
    /// Prepares the servers.
    fn open(&mut self, _node: &mut Node, _tally: &mut Tally) {}

    /// Starts load, which goes on while the tally [is running](Tally::is_running).
    fn start(&mut self, node: &mut Node, tally: &mut Tally);

    /// Takes an event whose token is in the client's space.
    fn handle(&mut self, node: &mut Node, event: Event, tally: &mut Tally);

    /// Looks at the time in the tally. Due a few times a second.
    fn tick(&mut self, _node: &mut Node, _tally: &mut Tally) {}

    /// Releases the servers.
    fn close(&mut self, _node: &mut Node) {}

    /// Whether all that was started has ended.
    fn is_idle(&self) -> bool;
}

/// Where to count match bits and seeds from, so that no two clients use the same.
pub(crate) fn first_id() -> u64 {
    RandomState::new().hash_one(0) >> 2 | 1 << 62
}
