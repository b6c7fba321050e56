//! A router's books: its buffer pools, and who holds how much of them.
//!
//! A message is taken in only when it has a buffer. Until then it stays with its sender, which is
//! the back-pressure. Each waits on the list of the one thing that it lacks, and is looked at again
//! when that thing comes back.

pub(crate) mod hops;
mod partners;
mod pool;

use std::collections::HashMap;

use foldhash::fast::FixedState;

pub(crate) use self::partners::Partners;
pub use self::pool::BufferPool;
pub(crate) use self::pool::{Class, Pool};
use crate::{PeerId, ProcessId, Time};
use ulnet_memory::List;

/// Whether a node forwards messages between its networks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routing {
    /// It drops them. Those that it has already taken in still go on.
    #[default]
    Off,
    /// It forwards them, and tells peers so.
    On,
    /// It forwards them, but tells peers that it does not, so that they move to other gateways.
    Draining,
}

/// What a node has forwarded, and the state of its buffers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouterInfo {
    /// Whether it forwards.
    pub routing: Routing,
    /// Messages that the next hop has taken.
    pub messages_forwarded: u64,
    /// Payload bytes in them.
    pub bytes_forwarded: u64,
    /// Messages that had no route, went round a loop, or that the next hop did not take.
    pub messages_dropped: u64,
    /// Messages that have a buffer or wait for one. Drained means 0, and staying so.
    pub in_transit: u64,
    /// Messages that waited because their sender had used its `peer_buffer_credits`.
    pub sender_waits: u64,
    /// Messages that waited because their destination had not taken the earlier ones.
    pub destination_waits: u64,
    /// The tiny, small and large pools.
    pub pools: [BufferPool; 3],
}

/// One buffer, lent for one message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loan {
    /// The last hop, on which the loan has a hold.
    pub(crate) sender: PeerId,
    pub(crate) target: ProcessId,
    pub(crate) class: Class,
    /// The ulnet routers that the message has passed before this one.
    pub(crate) hops: u32,
}

/// What a message lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lack {
    SenderCredit,
    /// Its destination has all the buffers that one may have.
    Share,
    /// It is bound for another router, and what is left is kept for last hops.
    Reserve,
    Buffer,
}

/// One destination's part of one pool.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    pub(crate) held: u32,
    pub(crate) waiting: List,
    /// Reviews since it last took a message.
    pub(crate) idle_reviews: u8,
}

#[derive(Debug)]
pub(crate) struct Router {
    pub(crate) routing: Routing,
    pub(crate) pools: [Pool; 3],
    /// Only those that hold or await a buffer.
    pub(crate) shares: HashMap<(ProcessId, Class), Share, FixedState>,
    /// When pools that were refused memory may ask again.
    pub(crate) regrow_at: Time,
    /// When to look for destinations that have stalled.
    pub(crate) review_at: Time,
    pub(crate) waiting: u64,
    pub(crate) forwarded: u64,
    pub(crate) bytes_forwarded: u64,
    pub(crate) dropped: u64,
    pub(crate) sender_waits: u64,
    pub(crate) destination_waits: u64,
}

impl Router {
    pub(crate) fn new(limits: [u32; 3], seed: u64) -> Self {
        Self {
            routing: Routing::Off,
            pools: Class::ALL.map(|class| Pool::new(class, limits[class as usize])),
            shares: HashMap::with_hasher(FixedState::with_seed(seed)),
            regrow_at: Time::NEVER,
            review_at: Time::NEVER,
            waiting: 0,
            forwarded: 0,
            bytes_forwarded: 0,
            dropped: 0,
            sender_waits: 0,
            destination_waits: 0,
        }
    }

    pub(crate) fn pool(&mut self, class: Class) -> &mut Pool {
        &mut self.pools[class as usize]
    }

    pub(crate) fn share(&self, target: ProcessId, class: Class) -> Share {
        let found = self.shares.get(&(target, class));
        found.copied().unwrap_or_default()
    }

    pub(crate) fn set_share(&mut self, target: ProcessId, class: Class, share: Share) {
        if share.held == 0 && share.waiting.first().is_none() {
            self.shares.remove(&(target, class))
        } else {
            self.shares.insert((target, class), share)
        };
    }

    pub(crate) fn info(&self) -> RouterInfo {
        let pools = self.pools.each_ref().map(Pool::info);
        let lent = pools.iter().map(|pool| u64::from(pool.in_use));
        RouterInfo {
            routing: self.routing,
            messages_forwarded: self.forwarded,
            bytes_forwarded: self.bytes_forwarded,
            messages_dropped: self.dropped,
            in_transit: self.waiting + lent.sum::<u64>(),
            sender_waits: self.sender_waits,
            destination_waits: self.destination_waits,
            pools,
        }
    }
}
