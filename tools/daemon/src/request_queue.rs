//! How other threads reach the daemon's, and how it answers them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use parking_lot::Mutex;
use serde::Serialize;
use ulnet::{Node, Waker};

use crate::Request;
use crate::control::wire;
use crate::sampler::Sampler;

/// An answer that is yet to be encoded, which is left to its client's thread.
pub(crate) type Answer = Box<dyn FnOnce() -> Vec<u8> + Send>;

/// Sends one client its answer. It may be kept until the answer is known.
///
/// Dropping it tells the client that the daemon is stopping.
#[derive(Debug)]
pub(crate) struct Responder(Sender<Answer>);

impl Responder {
    /// Never blocks. A client that has left is no error.
    pub(crate) fn send(self, answer: impl Serialize + Send + 'static) {
        let _ = self.0.send(Box::new(move || wire::reply(Ok(answer))));
    }
}

/// A daemon's queue of requests. Clones share it.
#[derive(Clone, Debug)]
pub struct RequestQueue(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// All that the daemon looks at between events. The waker alone would go unnoticed while
    /// events keep coming.
    flagged: AtomicBool,
    waker: Waker,
    /// `None` once the daemon is told to stop. Each client has one request at most.
    queue: Mutex<Option<Vec<(Request, Responder)>>>,
    sampler: Sampler,
}

impl RequestQueue {
    pub(crate) fn new(workers: &[Node]) -> Self {
        Self(Arc::new(Shared {
            flagged: AtomicBool::new(false),
            waker: workers[0].waker(),
            sampler: Sampler::new(workers),
            queue: Mutex::new(Some(Vec::new())),
        }))
    }

    /// Makes the daemon drain and return.
    pub fn stop(&self) {
        *self.0.queue.lock() = None;
        self.flag();
    }

    /// Counters are read apart from the requests, which pause the workers.
    pub(crate) fn sampler(&self) -> &Sampler {
        &self.0.sampler
    }

    pub(crate) fn post(&self, request: Request) -> Receiver<Answer> {
        let (sender, receiver) = mpsc::channel();
        if let Some(queue) = &mut *self.0.queue.lock() {
            queue.push((request, Responder(sender)));
        }
        self.flag();
        receiver
    }

    /// Makes the daemon stop polling its own worker, and pause the others.
    pub(crate) fn flag(&self) {
        self.0.flagged.store(true, Ordering::SeqCst);
        self.0.waker.wake();
    }

    #[inline]
    pub(crate) fn is_flagged(&self) -> bool {
        self.0.flagged.load(Ordering::Relaxed)
    }

    /// The requests that wait, or `None` if it is time to stop.
    pub(crate) fn take(&self) -> Option<Vec<(Request, Responder)>> {
        self.0.flagged.store(false, Ordering::SeqCst);
        self.0.queue.lock().as_mut().map(std::mem::take)
    }
}
