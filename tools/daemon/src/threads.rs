//! The threads of the workers after the first.
//!
//! Each serves its own peers, and shares nothing with the others. For anything that concerns them
//! all, they pause and hand their nodes to the daemon's thread, which then needs no lock and sees
//! one consistent state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ulnet::{Event, Node, Waker};
use ulnet_selftest::Server;
use ulnet_types::Failure;

use crate::RequestQueue;
use crate::sampler::SampleRequest;

/// What a thread is to do with a worker.
enum Task {
    Serve,
    Finish(Instant),
}

/// One worker's thread.
#[derive(Debug)]
pub(crate) struct Thread {
    must_pause: Arc<AtomicBool>,
    waker: Waker,
    tasks: SyncSender<(Node, Server, Task)>,
    /// With the event that it could not handle alone, if that is why it paused.
    returns: Receiver<(Node, Server, Option<Event>)>,
    handle: JoinHandle<()>,
}

impl Thread {
    /// It may run on the CPUs that the caller may. It asks for a pause through `queue`.
    pub(crate) fn spawn(node: &Node, queue: RequestQueue) -> Result<Self, Failure> {
        let must_pause = Arc::new(AtomicBool::new(false));
        let ((tasks, task_receiver), (returning, returns)) = (sync_channel(1), sync_channel(1));
        let pause_flag = must_pause.clone();
        let sample = queue.sampler().request_of(node);
        let work = move || {
            let guard = WakeOnDrop(queue);
            for (mut node, mut server, task) in task_receiver {
                if let Task::Finish(deadline) = task {
                    return finish(&mut node, &mut server, deadline);
                }
                let event = serve(&mut node, &mut server, &pause_flag, &sample);
                event.iter().for_each(|_| guard.0.flag());
                let _ = returning.send((node, server, event));
            }
        };
        let name = format!("worker-{}", node.worker());
        let handle = thread::Builder::new().name(name).spawn(work);
        Ok(Self {
            must_pause,
            waker: node.waker(),
            tasks,
            returns,
            handle: handle
                .map_err(|cause| Failure::Run(format!("cannot start a worker: {cause}")))?,
        })
    }

    pub(crate) fn serve(&self, node: Node, server: Server) {
        self.must_pause.store(false, Ordering::Relaxed);
        let _ = self.tasks.send((node, server, Task::Serve));
    }

    pub(crate) fn request_pause(&self) {
        self.must_pause.store(true, Ordering::Relaxed);
        self.waker.wake();
    }

    /// Blocks until the worker has paused, and takes its node.
    pub(crate) fn await_pause(&self) -> (Node, Server, Option<Event>) {
        self.returns.recv().expect("a worker has panicked")
    }

    /// Has it drain and shut down.
    pub(crate) fn finish(self, node: Node, server: Server, deadline: Instant) -> JoinHandle<()> {
        let _ = self.tasks.send((node, server, Task::Finish(deadline)));
        self.handle
    }
}

/// Wakes the daemon if its thread panics, so that the daemon does not go on without it.
struct WakeOnDrop(RequestQueue);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.flag();
    }
}

/// It waits at least once, so that no stream of pauses starves the network. It takes no event after
/// one that must wait, which may be that of an entry whose bytes are yet to be read.
fn serve(
    node: &mut Node,
    server: &mut Server,
    must_pause: &AtomicBool,
    sample: &SampleRequest,
) -> Option<Event> {
    loop {
        sample.answer(node);
        let event = node.wait(Duration::MAX);
        let left = event.and_then(|event| server.handle_alone(node, event));
        if left.is_some() || must_pause.load(Ordering::Relaxed) {
            return left;
        }
    }
}

pub(crate) fn finish(node: &mut Node, server: &mut Server, deadline: Instant) {
    server.drain(node, deadline);
    node.shutdown(deadline.saturating_duration_since(Instant::now()));
}
