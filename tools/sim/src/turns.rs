//! Whose turn it is, among nodes that need nothing but polling.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use ulnet::Node;
use ulnet::simulated;
use ulnet_fabric::sim::Network;

#[derive(Debug, Default)]
pub(crate) struct Turns {
    /// When each owner next needs one.
    alarms: Vec<Duration>,
    /// The same in order, with outdated entries.
    agenda: BinaryHeap<Reverse<(Duration, u32)>>,
    woken: Vec<u32>,
}

/// When a node that has just had its turn needs the next, unless an event comes first.
pub(crate) fn next_turn(node: &mut Node, now: Duration) -> Duration {
    if simulated::is_at_rest(node) {
        Duration::from_nanos(simulated::next_timer(node).0)
    } else {
        now
    }
}

impl Turns {
    /// Brings an owner's next turn forward.
    pub(crate) fn set_alarm(&mut self, owner: u32, due: Duration) {
        let place = owner as usize;
        if self.alarms.len() <= place {
            self.alarms.resize(place + 1, Duration::MAX);
        }
        if due < self.alarms[place] {
            self.alarms[place] = due;
            self.agenda.push(Reverse((due, owner)));
        }
    }

    /// Lets time pass until an owner has an event or an alarm, or else until `limit`.
    pub(crate) fn next(&mut self, network: &Network, limit: Duration) -> Option<u32> {
        loop {
            let first = self.agenda.peek().map_or(Duration::MAX, |first| first.0.0);
            let now = network.run_until(first.min(limit), &mut self.woken);
            if self.woken.is_empty() && first > now {
                return None;
            }
            while let Some(owner) = self.woken.pop() {
                self.set_alarm(owner, now);
            }
            let Reverse((due, owner)) = self.agenda.pop()?;
            if self.alarms[owner as usize] == due {
                self.alarms[owner as usize] = Duration::MAX;
                return Some(owner);
            }
        }
    }
}
