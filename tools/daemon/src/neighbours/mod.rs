//! Tells a router's former neighbours that it is back.
//!
//! A kernel looks at a gateway that is down only once a minute, but believes a push at once. So a
//! router keeps a list of its neighbours for the next process, which pings and pushes to them.

mod list;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ulnet::{Event, Handle, Nid, Node, Ping, PingInfo, Routing, WorkerSet};

use crate::RequestQueue;
use list::List;

/// Each ping may open a connection, so only this many start in each interval.
const BATCH: usize = 100;
const BATCH_INTERVAL: Duration = Duration::from_millis(100);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// The seconds before each further ping. When they have passed, a kernel has looked for itself.
const RETRY_PAUSES: [u64; 8] = [1, 1, 2, 4, 8, 16, 16, 16];

/// A former neighbour that has not answered yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Untold {
    nid: Nid,
    failures: usize,
}

#[derive(Debug)]
pub(crate) struct Neighbours {
    /// Until the node first routes. One that never does is left in peace.
    unused: Option<(List, RequestQueue)>,
    /// With the time of its next ping.
    waiting: BTreeSet<(Instant, Untold)>,
    pinged: HashMap<Handle, Untold>,
    next_batch: Instant,
}

fn is_routing(node: &Node) -> bool {
    node.router().routing == Routing::On
}

impl Neighbours {
    pub(crate) fn read(path: PathBuf, queue: RequestQueue) -> Self {
        let (list, now) = (List::read(path), Instant::now());
        let untold = |nid| (now, Untold { nid, failures: 0 });
        Self {
            waiting: list.nids().map(untold).collect(),
            unused: Some((list, queue)),
            pinged: HashMap::new(),
            next_batch: now,
        }
    }

    /// When [`tick`](Self::tick) is next due.
    pub(crate) fn next_timer(&self, node: &Node) -> Option<Instant> {
        let due = match self.unused {
            Some(_) => self.next_batch,
            None => self.next_batch.max(self.waiting.first()?.0),
        };
        is_routing(node).then_some(due)
    }

    pub(crate) fn tick(&mut self, node: &mut WorkerSet, now: Instant) {
        if self.next_batch <= now && is_routing(&node.workers()[0]) {
            if let Some((list, queue)) = self.unused.take() {
                list.follow(queue);
            }
            self.next_batch = now + BATCH_INTERVAL;
            self.start_pings(node, now);
        }
    }

    fn start_pings(&mut self, node: &mut WorkerSet, now: Instant) {
        for _ in 0..BATCH {
            let Some(&(due, untold)) = self.waiting.first().filter(|one| one.0 <= now) else {
                return;
            };
            self.waiting.remove(&(due, untold));
            match node.workers_mut()[0].start_ping(Ping::new(untold.nid, PING_TIMEOUT)) {
                Ok(handle) => _ = self.pinged.insert(handle, untold),
                Err(_) => self.retry(untold),
            }
        }
    }

    /// Takes an event of the first worker, or hands it back if it ends none of these pings.
    pub(crate) fn handle(&mut self, node: &mut WorkerSet, event: Event) -> Option<Event> {
        let Some(untold) = self.pinged.remove(&event.handle) else {
            return Some(event);
        };
        let told = PingInfo::from_reply(event).and_then(|info| node.learn(untold.nid, &info));
        if told.is_err() {
            self.retry(untold);
        }
        None
    }

    fn retry(&mut self, Untold { nid, failures }: Untold) {
        if let Some(&pause) = RETRY_PAUSES.get(failures) {
            let (due, failures) = (Instant::now() + Duration::from_secs(pause), failures + 1);
            self.waiting.insert((due, Untold { nid, failures }));
        }
    }
}
