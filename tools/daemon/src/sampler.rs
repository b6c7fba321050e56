//! Reads a node's counters while it runs.
//!
//! Each worker copies its own between two events, and waits for no other. The thread that asked adds
//! them up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use ulnet::{Node, Snapshot, Waker};

/// For the workers' answers.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A copy costs more with more peers. However many ask, a worker is then left alone for this many
/// times as long, up to [`LONGEST_REST`].
const REST_FACTOR: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(2);

/// Where one worker is asked for its counters.
#[derive(Debug)]
pub(crate) struct SampleRequest {
    is_waiting: AtomicBool,
    /// Takes the snapshot, and the processor time that it cost.
    asker: Mutex<Option<Sender<(Snapshot, Duration)>>>,
    waker: Waker,
}

impl SampleRequest {
    /// Due before each wait of the worker.
    #[inline]
    pub(crate) fn answer(&self, node: &Node) {
        if self.is_waiting.load(Ordering::Relaxed) {
            self.answer_now(node);
        }
    }

    #[cold]
    fn answer_now(&self, node: &Node) {
        self.is_waiting.store(false, Ordering::SeqCst);
        let Some(asker) = self.asker.lock().take() else {
            return;
        };
        let began = read(ClockId::ThreadCPUTime);
        let snapshot = node.snapshot();
        // An asker that has left is no error.
        let _ = asker.send((snapshot, read(ClockId::ThreadCPUTime) - began));
    }
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The sum of all workers' counters.
#[derive(Debug)]
pub(crate) struct Reading {
    pub(crate) snapshot: Snapshot,
    /// When the workers were asked, on the host's monotonic clock.
    pub(crate) asked_at: Duration,
    rest_until: Instant,
}

#[derive(Debug)]
pub(crate) struct Sampler {
    requests: Vec<Arc<SampleRequest>>,
    latest: Mutex<Option<Arc<Reading>>>,
}

impl Sampler {
    pub(crate) fn new(workers: &[Node]) -> Self {
        let request = |worker: &Node| SampleRequest {
            is_waiting: AtomicBool::new(false),
            asker: Mutex::default(),
            waker: worker.waker(),
        };
        Self {
            requests: workers.iter().map(request).map(Arc::new).collect(),
            latest: Mutex::default(),
        }
    }

    pub(crate) fn request_of(&self, worker: &Node) -> Arc<SampleRequest> {
        self.requests[worker.worker()].clone()
    }

    /// Blocks for counters that are newer than this call. Callers that wait together share them.
    pub(crate) fn read(&self) -> Result<Arc<Reading>, &'static str> {
        let called_at = read(ClockId::Monotonic);
        let mut latest = self.latest.lock();
        match &*latest {
            Some(reading) if reading.asked_at > called_at => return Ok(reading.clone()),
            Some(reading) => thread::sleep(reading.rest_until - Instant::now()),
            None => {}
        }
        let reading = (self.ask()).ok_or("the node is stopping, or does not answer")?;
        Ok(latest.insert(reading.into()).clone())
    }

    fn ask(&self) -> Option<Reading> {
        let (asked_at, deadline) = (read(ClockId::Monotonic), Instant::now() + TIMEOUT);
        let ask = |request: &Arc<SampleRequest>| {
            let (asker, answer) = mpsc::channel();
            *request.asker.lock() = Some(asker);
            request.is_waiting.store(true, Ordering::SeqCst);
            request.waker.wake();
            answer
        };
        let answers = Vec::from_iter(self.requests.iter().map(ask));
        let mut parts =
            (answers.iter()).map(|one| one.recv_timeout(deadline - Instant::now()).ok());
        let (mut snapshot, mut cost) = parts.next()??;
        for part in parts {
            let (more, its_cost) = part?;
            snapshot += &more;
            cost = cost.max(its_cost);
        }
        Some(Reading {
            snapshot,
            asked_at,
            rest_until: Instant::now() + LONGEST_REST.min(cost * REST_FACTOR),
        })
    }
}
