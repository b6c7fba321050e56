//! What a router knows of a message that is for another node.

use ulnet_types::ProcessId;

use crate::hops;
use crate::share::REVIEWS_TO_STALL;

/// A size of router buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// For a message with no payload. It has no memory.
    Tiny,
    /// 4 KiB.
    Small,
    /// 1 MiB.
    Large,
}

impl Class {
    /// From the smallest.
    pub const ALL: [Self; 3] = [Self::Tiny, Self::Small, Self::Large];

    /// The smallest that holds a payload.
    pub fn of(payload_len: u32) -> Self {
        let fits = |class: &Self| payload_len as usize <= class.bytes();
        Self::ALL.into_iter().find(fits).unwrap_or(Self::Large)
    }

    /// The size of its buffers.
    pub fn bytes(self) -> usize {
        match self {
            Self::Tiny => 0,
            Self::Small => 4096,
            Self::Large => 1 << 20,
        }
    }
}

/// A message on its way through the router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transit {
    /// The caller's number for the neighbour that brought it. Numbers are small, and may be reused.
    pub sender: u32,
    /// Its destination.
    pub target: ProcessId,
    /// The buffer that it needs.
    pub class: Class,
    /// The ulnet routers that it has passed before this one.
    pub hops: u32,
    /// Its buffer counts against its sender's credits.
    pub(crate) is_charged: bool,
    /// The reviews that its payload has taken to arrive, until it has.
    pub(crate) reviews_arriving: u8,
}

impl Transit {
    /// Of a message whose header has this target, which may hold a [hop count](hops).
    pub fn new(sender: u32, target: ProcessId, payload_len: u32) -> Self {
        let (target, hops) = hops::split(target);
        Self {
            sender,
            target,
            class: Class::of(payload_len),
            hops,
            is_charged: false,
            reviews_arriving: 0,
        }
    }

    /// Whether its sender is slow to fill its buffer.
    pub(crate) fn is_late(&self) -> bool {
        self.reviews_arriving >= REVIEWS_TO_STALL
    }
}

/// Who takes a message from this router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextHop {
    /// Its destination, which is on one of the router's networks.
    Destination,
    /// Another router.
    Router,
}

/// The limits on a message that follow from the router's interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// Its sender's `peer_buffer_credits`. `None` if the sender is another router: holding that back
    /// would hold back all its senders, so only a shortage of buffers does.
    pub sender_credits: Option<u32>,
    /// Who takes it.
    pub next_hop: NextHop,
    /// The `peer_credits` of the interface that it will leave by.
    pub next_hop_credits: u32,
}

impl Quota {
    /// How many buffers keep a destination busy.
    pub(crate) fn share(self, class: Class) -> u32 {
        match (self.next_hop, class) {
            // The next router may park these, each holding a peer credit that other traffic needs.
            (NextHop::Router, Class::Large) => self.next_hop_credits.div_ceil(2),
            _ => self.next_hop_credits.saturating_mul(2),
        }
    }
}
