//! The thread that listens on an interface for several workers.
//!
//! It runs the same LND as they do, on a core that owns no peer. So it reads who is calling, and
//! hands every caller to a worker, however busy any of them is.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ulnet_core::{Error, ErrorKind, Nid, ProcessId, Stats, error};
use ulnet_memory::Pool;
use ulnet_o2ib::fabric_error;

use crate::Waker;
use crate::crew::{Crew, Seat};
use crate::interface::{Interface, Port, Site};
use crate::worker::Worker;

/// For the answers to pings that every core keeps.
const POOL_BYTES: usize = 1 << 20;

/// Those of one node.
#[derive(Debug, Default)]
pub(crate) struct Listeners {
    open: Mutex<BTreeMap<Nid, Weak<Listener>>>,
    /// Callers that never said who they were.
    rejected: AtomicU64,
    malformed: AtomicU64,
}

/// It stops when the last worker lets go of the interface.
#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) id: ProcessId,
    pub(crate) incarnation: u64,
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Listeners {
    pub(crate) fn count_into(&self, stats: &mut Stats) {
        stats.connections_rejected += self.rejected.load(Ordering::Relaxed);
        stats.malformed += self.malformed.load(Ordering::Relaxed);
    }

    fn take_counts(&self, stats: &mut Stats) {
        let Stats {
            connections_rejected,
            malformed,
            ..
        } = std::mem::take(stats);
        self.rejected
            .fetch_add(connections_rejected, Ordering::Relaxed);
        self.malformed.fetch_add(malformed, Ordering::Relaxed);
    }
}

impl Listener {
    /// The interface's listener. The first worker to ask starts it.
    pub(crate) fn of(
        crew: &Arc<Crew>,
        interface: &Interface,
        site: Site<'_>,
        port: Port,
    ) -> Result<Arc<Self>, Error> {
        let nid = interface.nid()?;
        let mut open = (crew.listeners.open.lock()).unwrap_or_else(PoisonError::into_inner);
        open.retain(|_, listener| listener.strong_count() > 0);
        if let Some(listener) = open.get(&nid).and_then(Weak::upgrade) {
            return Ok(listener);
        }
        let listener = Arc::new(Self::start(crew, interface, site, port)?);
        open.insert(nid, Arc::downgrade(&listener));
        Ok(listener)
    }

    fn start(
        crew: &Arc<Crew>,
        interface: &Interface,
        site: Site<'_>,
        port: Port,
    ) -> Result<Self, Error> {
        let pool = Pool::new(POOL_BYTES).map_err(|cause| fabric_error(cause.into()))?;
        let alone = Site { crew: None, ..site };
        let listening = interface.listen(alone, &pool, port)?;
        let (id, incarnation) = (listening.id, listening.incarnation);
        let mut core = site.core(id, pool)?;
        let driver = listening.start(site.allow, &mut core);
        let seat = Some(Seat::new(crew, None));
        let mut worker = Worker::new(core, vec![driver], site.host.clone(), seat)?;
        let (stop, crew) = (worker.waker.clone(), crew.clone());
        let thread = thread::Builder::new().name("ulnet-listener".into());
        let thread = thread.spawn(move || {
            worker.run_until(Duration::MAX, true, |worker| {
                crew.listeners.take_counts(worker.core.counters());
                None::<()>
            });
        });
        let thread = thread.map_err(|cause| {
            let text = format_args!("cannot start a thread to listen on {id}: {cause}");
            error(ErrorKind::Exhausted, text)
        })?;
        Ok(Self {
            id,
            incarnation,
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for Listener {
    /// The port is free when this returns.
    fn drop(&mut self) {
        self.stop.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
