//! Several workers behind one NID: what they share, and a worker's part in it.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use ulnet_core::{Core, Error, ErrorKind, Notice, ProcessId, Roster, error};
use ulnet_memory::{Memory, Pool};

use crate::interface::Driver;
use crate::listener::Listeners;
use crate::post::{Mailbox, Post};
use crate::worker::{Worker, allocate};
use crate::{Builder, Node, Waker};

/// The most workers that one node has.
pub const MAX_WORKERS: usize = 64;
/// Notices handled before the interfaces have their turn again.
const BATCH: usize = 32;

#[derive(Debug)]
pub(crate) struct Crew {
    roster: Arc<Roster>,
    mailboxes: Arc<[Mailbox]>,
    pub(crate) listeners: Listeners,
}

/// A worker's place, or a listener's.
#[derive(Debug)]
pub(crate) struct Seat {
    pub(crate) crew: Arc<Crew>,
    worker: Option<u16>,
    pub(crate) post: Post,
}

impl Seat {
    /// With no inbox it is a listener's.
    pub(crate) fn new(crew: &Arc<Crew>, inbox: Option<(usize, Receiver<Notice>)>) -> Self {
        Self {
            crew: crew.clone(),
            worker: inbox.as_ref().map(|(index, _)| *index as u16),
            post: Post::new(crew.mailboxes.clone(), inbox),
        }
    }

    pub(crate) fn join(&self, core: &mut Core) {
        core.join(self.crew.roster.clone(), self.worker);
    }

    /// What the others rouse it by.
    pub(crate) fn waker(&self) -> Option<Waker> {
        Some(self.crew.mailboxes[usize::from(self.worker?)].waker.clone())
    }
}

impl Builder {
    /// Builds one node as 1 to 64 workers, to be moved to threads of their own.
    ///
    /// Each is a [`Node`] with its own pool, entries and events, and peers see one process. Every peer
    /// belongs to [one worker](Node::worker_of), its owner, where all that it sends arrives. So a
    /// service attaches its request buffers on every worker, and answers where it was asked.
    ///
    /// Any worker takes any worker's buffers, and can PUT to any peer, GET from it, or attach an entry
    /// with it as the [`source`](crate::Entry::source). The owner then does the work on the same
    /// memory, in the order of the calls, and the events come to the worker that asked. That needs
    /// the owner to be polled. If it is not, what it has not begun still ends at its deadline, and
    /// the rest ends when it is polled again. An entry with no exact source takes messages only from
    /// its own worker's peers.
    ///
    /// Limits and tunables apply to each worker. Make every later change, such as a new interface or
    /// route, on each. With more than one worker, each interface has a thread that only listens.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn main() -> Result<(), ulnet::Error> {
    /// let workers = ulnet::Node::builder().build_workers(2)?;
    /// let (id, mut client) = (workers[0].id(), ulnet::Node::builder().build()?);
    /// let wakers: Vec<_> = workers.iter().map(ulnet::Node::waker).collect();
    /// std::thread::scope(|scope| {
    ///     for mut worker in workers {
    ///         scope.spawn(move || while let Some(_event) = worker.wait(Duration::MAX) {});
    ///     }
    ///     let answer = client.ping(id, Duration::from_secs(30));
    ///     wakers.iter().for_each(ulnet::Waker::wake);
    ///     answer.map(drop)
    /// })
    /// # }
    /// ```
    pub fn build_workers(self, count: usize) -> Result<Vec<Node>, Error> {
        if count == 1 {
            return Ok(vec![self.build()?]);
        }
        if !(1..=MAX_WORKERS).contains(&count) {
            let text = format_args!("a node has 1 to {MAX_WORKERS} workers, not {count}");
            return Err(error(ErrorKind::InvalidInput, text));
        }
        let mailboxes = (0..count).map(|_| Mailbox::new(count));
        let (mailboxes, inboxes): (Vec<_>, Vec<_>) = mailboxes.collect::<Result<_, Error>>()?;
        let crew = Arc::new(Crew {
            roster: Arc::new(Roster::new(count as u16)),
            mailboxes: mailboxes.into(),
            listeners: Listeners::default(),
        });
        let seats = (inboxes.into_iter().enumerate()).map(|inbox| Seat::new(&crew, Some(inbox)));
        let places = seats.zip(self.pools(count)?);
        (places.map(|(seat, pool)| self.build_in(Some(seat), pool))).collect()
    }
}

/// [Several workers](Builder::build_workers).
impl Node {
    /// This worker's place in what [`build_workers`](Builder::build_workers) returned; 0 for a node
    /// that is alone.
    pub fn worker(&self) -> usize {
        self.worker.core.worker().into()
    }

    /// The worker that `peer` belongs to. All workers give the same answer.
    ///
    /// A peer that belongs to none is given the one that has fewest, here or when it connects. A
    /// worker that addresses it before that gets it. Gateways, and so all peers behind routers,
    /// belong to worker 0.
    ///
    /// A peer moves when it becomes a gateway, when its worker shuts down, or when it turns out to be
    /// another NID of a peer that was known earlier. Its connections then close, and the operations
    /// and entries for it fail.
    pub fn worker_of(&self, peer: impl Into<ProcessId>) -> usize {
        self.worker.core.worker_of(peer.into()).into()
    }
}

impl Worker {
    /// Handles a batch of what the others have said, and returns whether there was any.
    #[inline(never)]
    pub(crate) fn collect_notices(&mut self) -> bool {
        for count in 0..BATCH {
            match self.seat.as_mut().and_then(|seat| seat.post.receive()) {
                None => return count > 0,
                Some(Notice::Core(note)) => {
                    let drivers = &mut self.drivers;
                    (self.core).hear(note, |pool, len| allocate(pool, drivers, len));
                }
                Some(Notice::Delegation(delegation)) => {
                    let (pool, drivers) = (self.core.pool().clone(), &mut self.drivers);
                    (self.core).carry(delegation, |memory| register(&pool, drivers, memory));
                }
                Some(Notice::Caller(nid, caller)) => {
                    if let Some(driver) = self.drivers.iter_mut().find(|one| one.nid == nid) {
                        driver.lnd.take_connection(&mut self.core, caller);
                    }
                }
            }
        }
        true
    }

    /// Lets go of the peers that have moved, and sends what the core has to say.
    #[inline(never)]
    pub(crate) fn send_notices(&mut self) {
        while let Some((ni, peer)) = self.core.next_eviction() {
            let id = self.core.peer_id(peer);
            let text =
                format_args!("closed the connection to {id}: it has moved to another worker");
            let cause = error(ErrorKind::Disconnected, text);
            if let Some(driver) = self.drivers.iter_mut().find(|one| one.ni == ni) {
                driver.lnd.disconnect(&mut self.core, peer, &cause);
            }
            self.core.release_peer(peer);
            self.give_out_work();
        }
        if let Some(Seat { post, .. }) = &mut self.seat {
            std::iter::from_fn(|| self.core.next_notice()).for_each(|notice| post.send(notice));
            post.flush();
        }
    }

    /// Makes the buffers that other workers made usable by this one's interfaces.
    #[inline]
    pub(crate) fn register_siblings(&mut self, memory: &Memory) -> Result<(), Error> {
        let pool = self.core.pool();
        if memory.buffers().iter().all(|buffer| pool.owns(buffer)) || pool.is_inherited() {
            return Ok(());
        }
        register(pool, &mut self.drivers, memory)
    }

    /// Cancels what other workers do for this one, and waits for its memory.
    pub(crate) fn recall_delegated(&mut self, timeout: Duration) {
        if self.core.has_delegated() {
            self.request(Core::unlink_all_delegated);
            let is_back = |worker: &mut Self| (!worker.core.has_delegated()).then_some(());
            self.run_until(timeout, false, is_back);
        }
    }

    /// Its connections are closed, and the others go on without it.
    pub(crate) fn leave_crew(&mut self) {
        self.core.leave();
        self.send_notices();
        self.seat.iter_mut().for_each(|seat| seat.post.close());
    }
}

/// Registers the regions in which other workers made `memory`, unless that has been done.
#[inline(never)]
fn register(pool: &Pool, drivers: &mut [Driver], memory: &Memory) -> Result<(), Error> {
    (pool.siblings_regions(memory))
        .try_for_each(|region| (drivers.iter_mut()).try_for_each(|one| one.lnd.register(region)))
}
