//! What this project's other crates need of a node. It is no part of the stable API.

use std::time::{Duration, Instant};

use ulnet_core::{Error, Event};
use ulnet_memory::{Buffer, Pool};

use crate::Node;
use crate::worker::reserve;

/// The node's memory.
pub fn pool(node: &Node) -> &Pool {
    node.worker.core.pool()
}

/// As [`Node::buffer`], but with the bytes that their last user left.
pub fn stale_buffer(node: &mut Node, len: usize) -> Result<Buffer, Error> {
    reserve(node.worker.core.pool(), &mut node.worker.drivers, len)
}

/// As [`Node::wait`], and adds to `spun` the processor time that went on looking in vain.
pub fn wait_timing_spin(node: &mut Node, timeout: Duration, spun: &mut Duration) -> Option<Event> {
    /// A longer turn that found nothing was asleep or preempted.
    const LONGEST_LOOK: Duration = Duration::from_micros(20);
    if !node.worker.core.has_event() {
        let mut last = Instant::now();
        node.worker.run_until(timeout, true, |worker| {
            let now = Instant::now();
            let took = now - std::mem::replace(&mut last, now);
            if !worker.found_work && took < LONGEST_LOOK {
                *spun += took;
            }
            worker.core.has_event().then_some(())
        })?;
    }
    node.poll()
}
