//! The thread that listens on an address for several workers.
//!
//! It runs the same LND as they do, on a core that owns no peer. So it reads who wants to connect, and
//! hands every request to a worker, at the pace at which they take them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use ulnet_core::{Error, ErrorKind, Nid, ProcessId, Stats, Time, error};
use ulnet_memory::Pool;
use ulnet_o2ib::fabric_error;

use super::mailbox::Mailbox;
use super::{Place, Shared};
use crate::Waker;
use crate::interface::{Interface, Port, Site};
use crate::worker::Worker;

/// For the answers to pings that every core keeps.
const POOL_BYTES: usize = 1 << 20;

/// Those of one node.
#[derive(Debug, Default)]
pub(crate) struct Listeners {
    open: Mutex<BTreeMap<Nid, Weak<Listener>>>,
    /// Requests that never said who they were.
    rejected: AtomicU64,
    malformed: AtomicU64,
}

/// It stops when the last worker lets go of the last interface on its address.
#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) id: ProcessId,
    pub(crate) incarnation: u64,
    runner: Runner,
}

/// Who gives a listener its turns.
enum Runner {
    Thread(Waker, Option<JoinHandle<()>>),
    /// With what it has counted, and the tick of its next timer.
    Simulator(Box<Mutex<(Worker, Stats, Time)>>),
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").finish_non_exhaustive()
    }
}

impl Listeners {
    pub(crate) fn count_into(&self, stats: &mut Stats) {
        stats.connections_rejected += self.rejected.load(Ordering::Relaxed);
        stats.malformed += self.malformed.load(Ordering::Relaxed);
    }

    /// Adds what one listener has counted since `before`.
    fn add(&self, before: Stats, now: Stats) {
        let rejected = now.connections_rejected - before.connections_rejected;
        self.rejected.fetch_add(rejected, Ordering::Relaxed);
        self.malformed
            .fetch_add(now.malformed - before.malformed, Ordering::Relaxed);
    }
}

impl Listener {
    /// The interface's listener. The first worker to ask starts it.
    pub(crate) fn of(
        shared: &Arc<Shared>,
        interface: &Interface,
        site: Site<'_>,
        port: Port,
    ) -> Result<Arc<Self>, Error> {
        let nid = interface.nid()?;
        let mut open = shared.listeners.open.lock();
        open.retain(|_, listener| listener.strong_count() > 0);
        let known = open.iter().find(|known| known.0.shares_address(nid));
        if let Some(listener) = known.and_then(|known| known.1.upgrade()) {
            return Ok(listener);
        }
        let listener = Arc::new(Self::start(shared, interface, site, port)?);
        open.insert(nid, Arc::downgrade(&listener));
        Ok(listener)
    }

    fn start(
        shared: &Arc<Shared>,
        interface: &Interface,
        site: Site<'_>,
        port: Port,
    ) -> Result<Self, Error> {
        let pool = Pool::new(POOL_BYTES).map_err(|cause| fabric_error(cause.into()))?;
        let alone = Site {
            workers: None,
            older: &[],
            only_listens: true,
            ..site
        };
        let listening = interface.listen(alone, &pool, port)?;
        let (id, incarnation) = (listening.id, listening.incarnation);
        let mut core = site.core(id, pool)?;
        let driver = listening.start(site.allow, &mut core);
        let place = Some(Place {
            shared: shared.clone(),
            inbox: None,
        });
        let mut worker = Worker::new(core, vec![driver], site.host.clone(), place)?;
        if site.host.0.is_some() {
            let state = Mutex::new((worker, Stats::default(), Time::default()));
            return Ok(Self {
                id,
                incarnation,
                runner: Runner::Simulator(Box::new(state)),
            });
        }
        let (stop, shared) = (worker.waker.clone(), shared.clone());
        let thread = thread::Builder::new().name("ulnet-listener".into());
        let thread = thread.spawn(move || {
            let mut counted = Stats::default();
            worker.run_until(Duration::MAX, true, |worker| {
                let now = worker.core.stats();
                shared
                    .listeners
                    .add(std::mem::replace(&mut counted, now), now);
                shared.mailboxes.iter().for_each(Mailbox::await_room);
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
            runner: Runner::Thread(stop, Some(thread)),
        })
    }

    /// Does what its thread would before it sleeps, and returns the tick at which that would wake.
    pub(crate) fn simulate(&self) -> Option<Time> {
        let Runner::Simulator(state) = &self.runner else {
            return None;
        };
        let (worker, counted, alarm) = &mut *state.lock();
        while *alarm <= worker.clock.now() || !worker.is_at_rest() {
            worker.turn();
            *alarm = worker.next_timer();
            let (now, shared) = (worker.core.stats(), &worker.member.as_ref()?.shared);
            shared.listeners.add(std::mem::replace(counted, now), now);
        }
        Some(*alarm)
    }
}

impl Drop for Listener {
    /// The port is free when this returns.
    fn drop(&mut self) {
        if let Runner::Thread(stop, thread) = &mut self.runner {
            stop.wake();
            let _ = thread.take().map(JoinHandle::join);
        }
    }
}
