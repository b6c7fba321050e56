//! Takes a router out of service without losing a message.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use ulnet::{RouterInfo, Routing, WorkerSet};

use super::Problem;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// For `set routing 0`. The limit leaves time for a drain to tell Lustre's servers.
const STOP_QUIET: Duration = Duration::from_millis(500);
const STOP_LIMIT: Duration = Duration::from_secs(7);
const LONGEST: Duration = Duration::from_secs(86_400);

/// A wait for a router's peers to move to other gateways.
#[derive(Debug)]
pub(crate) struct Drain {
    quiet: Duration,
    started: Instant,
    deadline: Instant,
    /// The messages handled when it started, and at the last poll.
    handled: (u64, u64),
    busy_at: Instant,
    /// Whether routing ends at the deadline too.
    is_stop: bool,
    pub(crate) due: Instant,
}

fn handled(router: &RouterInfo) -> u64 {
    router.messages_forwarded + router.messages_dropped
}

impl Drain {
    /// Tells the node's peers that it no longer routes.
    pub(crate) fn start(node: &mut WorkerSet, quiet: Duration, timeout: Duration) -> Self {
        let (router, now) = (node.router(), Instant::now());
        if router.routing == Routing::On {
            node.set_routing(Routing::Draining);
        }
        Self {
            quiet: quiet.min(LONGEST),
            started: now,
            deadline: now + timeout.min(LONGEST),
            handled: (handled(&router), handled(&router)),
            busy_at: now,
            is_stop: false,
            due: now,
        }
    }

    /// A short one, which turns routing off even if peers have not moved.
    pub(super) fn stop(node: &mut WorkerSet) -> Self {
        Self {
            is_stop: true,
            ..Self::start(node, STOP_QUIET, STOP_LIMIT)
        }
    }

    /// Its outcome, once it has one. Success turns routing off; a timeout leaves the node draining.
    pub(crate) fn poll(
        &mut self,
        node: &mut WorkerSet,
        now: Instant,
    ) -> Option<Result<(), Problem>> {
        let router = node.router();
        self.due = now + POLL_INTERVAL;
        if router.in_transit > 0 || router.servers_untold > 0 || handled(&router) != self.handled.1
        {
            (self.handled.1, self.busy_at) = (handled(&router), now);
        }
        if router.routing == Routing::On {
            let problem = Problem::new(Errno::CANCELED, "routing was turned on again");
            return Some(Err(problem));
        }
        if now >= self.busy_at + self.quiet || self.is_stop && now >= self.deadline {
            node.set_routing(Routing::Off);
            return Some(Ok(()));
        }
        (now >= self.deadline).then(|| Err(self.timed_out(node, &router, now)))
    }

    fn timed_out(&self, node: &WorkerSet, router: &RouterInfo, now: Instant) -> Problem {
        let interfaces = node.peers().into_iter().flat_map(|peer| peer.interfaces);
        let senders = interfaces.filter(|one| one.router_buffers > 0).take(4);
        let senders: Vec<_> = senders.map(|one| one.nid.to_string()).collect();
        let senders = if senders.is_empty() {
            String::new()
        } else {
            format!(" (senders include {})", senders.join(", "))
        };
        let text = format!(
            "not quiet after {:.1?}: {} messages have passed, the last {:.1?} ago, and {} are in \
             transit{senders}. The router is still draining: try again, or `set routing` to 0 or 1",
            now - self.started,
            self.handled.1 - self.handled.0,
            now - self.busy_at,
            router.in_transit,
        );
        Problem::new(Errno::TIMEDOUT, text)
    }
}
