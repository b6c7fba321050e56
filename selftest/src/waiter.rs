//! Waits for events and timers, without reading the clock for each message.

use std::time::{Duration, Instant};

use ulnet::{Event, Node};

/// A node that always has an event waiting still looks at the clock this often.
const EVENTS_PER_READING: u32 = 1024;

/// The wait in a loop that has timers.
#[derive(Debug, Default)]
pub struct Waiter {
    events: u32,
}

impl Waiter {
    /// Blocks for an event, but not past `due`. Once that has come, it calls `tick` instead.
    #[inline(always)]
    pub fn wait(
        &mut self,
        node: &mut Node,
        due: Option<Instant>,
        tick: impl FnOnce(&mut Node, Instant),
    ) -> Option<Event> {
        let Some(due) = due else {
            return node.wait(Duration::MAX);
        };
        self.events = (self.events + 1) % EVENTS_PER_READING;
        if self.events > 0
            && let Some(event) = node.poll()
        {
            return Some(event);
        }
        let now = Instant::now();
        if now < due {
            return node.wait(due - now);
        }
        tick(node, now);
        None
    }
}
