//! Several workers behind one NID. Each has a core of its own, and owns some of the node's peers.
//!
//! A core [hands off](ulnet_core::Handoff) whatever concerns another's peer. Its [`Member`] turns that into
//! [messages](message), and does what the others' messages ask.

mod carrier;
mod delegation;
mod delegator;
mod listener;
mod mailbox;
mod member;
mod message;
mod owners;
mod relay;

use std::sync::Arc;

use ulnet_core::{Error, ProcessId, invalid};

pub(crate) use self::listener::Listener;
use self::listener::Listeners;
use self::mailbox::Mailbox;
pub(crate) use self::member::{Member, Place};
use self::owners::OwnerTable;
use crate::{Builder, Node};

/// The most workers that one node has.
pub const MAX_WORKERS: usize = 64;

/// What the workers of one node share.
#[derive(Debug)]
pub(crate) struct Shared {
    owners: Arc<OwnerTable>,
    mailboxes: Arc<[Mailbox]>,
    pub(crate) listeners: Listeners,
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
    /// Limits and tunables apply to each worker. A [`WorkerSet`](crate::WorkerSet) makes a later
    /// change, such as a new interface or route, on each. With more than one worker, a thread listens
    /// on each address and type of network.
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
            return Err(invalid(text));
        }
        let mailboxes = (0..count).map(|_| Mailbox::new(count));
        let (mailboxes, inboxes): (Vec<_>, Vec<_>) = mailboxes.collect::<Result<_, Error>>()?;
        let shared = Arc::new(Shared {
            owners: Arc::new(OwnerTable::new(count)),
            mailboxes: mailboxes.into(),
            listeners: Listeners::default(),
        });
        let places = inboxes.into_iter().enumerate().map(|inbox| Place {
            shared: shared.clone(),
            inbox: Some(inbox),
        });
        let parts = places.zip(self.pools(count)?);
        parts
            .map(|(place, pool)| self.build_in(Some(place), pool))
            .collect()
    }
}

/// [Several workers](Builder::build_workers).
impl Node {
    /// This worker's place in what [`build_workers`](Builder::build_workers) returned; 0 for a node
    /// that is alone.
    pub fn worker(&self) -> usize {
        (self.worker.member.as_ref()).map_or(0, |member| member.number().into())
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
        (self.worker.core.owner_of(peer.into())).map_or(self.worker(), usize::from)
    }
}
