//! The threads of the workers after the first, which hand their nodes to the daemon's for a meeting.
//!
//! Between meetings each serves its own peers, and shares nothing with the others. Whatever concerns
//! them all is done by one thread that has every node, so it needs no lock and sees one moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ulnet::{Event, Node, Waker};
use ulnet_selftest::{Failure, Server};

use crate::Inbox;

/// What a thread is to do with a worker.
enum Order {
    Serve,
    Finish(Instant),
}

/// One worker's thread.
#[derive(Debug)]
pub(crate) struct Thread {
    is_summoned: Arc<AtomicBool>,
    waker: Waker,
    orders: SyncSender<(Node, Server, Order)>,
    /// With the event that it could not handle alone, if that is why it came.
    returns: Receiver<(Node, Server, Option<Event>)>,
    handle: JoinHandle<()>,
}

impl Thread {
    /// It may run on the CPUs that the caller may. It calls a meeting through `inbox`.
    pub(crate) fn spawn(node: &Node, inbox: Inbox) -> Result<Self, Failure> {
        let is_summoned = Arc::new(AtomicBool::new(false));
        let ((orders, ordered), (returning, returns)) = (sync_channel(1), sync_channel(1));
        let summons = is_summoned.clone();
        let work = move || {
            let caller = Caller(inbox);
            for (mut node, mut server, order) in ordered {
                if let Order::Finish(deadline) = order {
                    return finish(&mut node, &mut server, deadline);
                }
                let event = serve(&mut node, &mut server, &summons);
                event.iter().for_each(|_| caller.0.flag());
                let _ = returning.send((node, server, event));
            }
        };
        let name = format!("worker-{}", node.worker());
        let handle = thread::Builder::new().name(name).spawn(work);
        Ok(Self {
            is_summoned,
            waker: node.waker(),
            orders,
            returns,
            handle: handle
                .map_err(|cause| Failure::Run(format!("cannot start a worker: {cause}")))?,
        })
    }

    pub(crate) fn serve(&self, node: Node, server: Server) {
        self.is_summoned.store(false, Ordering::Relaxed);
        let _ = self.orders.send((node, server, Order::Serve));
    }

    pub(crate) fn summon(&self) {
        self.is_summoned.store(true, Ordering::Relaxed);
        self.waker.wake();
    }

    /// Blocks for a worker that has been summoned.
    pub(crate) fn await_return(&self) -> (Node, Server, Option<Event>) {
        self.returns.recv().expect("a worker has panicked")
    }

    /// Has it drain and shut down.
    pub(crate) fn finish(self, node: Node, server: Server, deadline: Instant) -> JoinHandle<()> {
        let _ = self.orders.send((node, server, Order::Finish(deadline)));
        self.handle
    }
}

/// Calls a meeting if its thread panics, so that the daemon does not go on without it.
struct Caller(Inbox);

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.flag();
    }
}

/// It waits at least once, so that no stream of meetings starves the network. It takes no event after
/// one that must wait, which may be that of an entry whose bytes are yet to be read.
fn serve(node: &mut Node, server: &mut Server, is_summoned: &AtomicBool) -> Option<Event> {
    loop {
        let event = node.wait(Duration::MAX);
        let left = event.and_then(|event| server.handle_alone(node, event));
        if left.is_some() || is_summoned.load(Ordering::Relaxed) {
            return left;
        }
    }
}

pub(crate) fn finish(node: &mut Node, server: &mut Server, deadline: Instant) {
    server.drain(node, deadline);
    node.shutdown(deadline.saturating_duration_since(Instant::now()));
}
