//! What a user says to start a PUT or a GET.

use std::time::Duration;

use crate::header::Address;
use crate::{Nid, ProcessId, QueueId};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) target: ProcessId,
    pub(crate) via: Nid,
    pub(crate) address: Address,
    pub(crate) token: u64,
    pub(crate) timeout: Option<Duration>,
    pub(crate) queue: QueueId,
    pub(crate) exact: bool,
    pub(crate) is_to_ulnet: bool,
    /// It is never resent by another path.
    pub(crate) once: bool,
}

impl Request {
    #[inline]
    fn new(target: ProcessId, portal: u32, match_bits: u64) -> Self {
        Self {
            // In parts, or the compiler keeps it in memory and copies it for each use.
            target: ProcessId::new(target.nid(), target.pid()),
            via: Nid::ANY,
            address: Address {
                portal,
                match_bits,
                offset: 0,
            },
            token: 0,
            timeout: None,
            queue: QueueId::NODE,
            exact: false,
            is_to_ulnet: false,
            once: false,
        }
    }
}

/// Describes a PUT: all of some memory goes to an entry on a peer.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Put {
    pub(crate) request: Request,
    pub(crate) header_data: u64,
    pub(crate) ack: bool,
}

impl Put {
    /// A PUT to the first entry on the target's `portal` that fits `match_bits`.
    #[inline]
    pub fn new(target: impl Into<ProcessId>, portal: u32, match_bits: u64) -> Self {
        Self {
            request: Request::new(target.into(), portal, match_bits),
            header_data: 0,
            ack: false,
        }
    }

    /// Asks for an ACK, the only proof that an entry took the bytes. If none does, LNet says
    /// nothing, and the PUT times out.
    #[inline]
    pub fn ack(mut self) -> Self {
        self.ack = true;
        self
    }

    /// Eight bytes for the receiver's event.
    #[inline]
    pub fn header_data(mut self, data: u64) -> Self {
        self.header_data = data;
        self
    }

    pub(crate) fn once(mut self) -> Self {
        self.request.once = true;
        self
    }
}

/// Describes a GET: an entry on a peer fills some memory, from its start.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Get {
    pub(crate) request: Request,
}

impl Get {
    /// A GET from the first entry on the target's `portal` that fits `match_bits`.
    #[inline]
    pub fn new(target: impl Into<ProcessId>, portal: u32, match_bits: u64) -> Self {
        Self {
            request: Request::new(target.into(), portal, match_bits),
        }
    }

    /// Promises that the entry will fill all the memory, which saves a round trip to a kernel.
    ///
    /// If it has fewer bytes, a kernel may leave the last of them unwritten and not say so.
    #[inline]
    pub fn exact(mut self) -> Self {
        self.request.exact = true;
        self
    }
}

macro_rules! request_options {
    ($($name:ty),*) => {$(
        impl $name {
            /// Where in the entry to start, if it lets senders choose. A kernel does not check an
            /// offset, so anything but 0 to a kernel fails unsent.
            #[inline]
            pub fn offset(mut self, offset: u32) -> Self {
                self.request.address.offset = offset;
                self
            }

            /// Promises that the target is a ulnet node, so that an [offset](Self::offset) may be
            /// sent to it through a router even if it has the kernel's PID.
            #[inline]
            pub fn to_ulnet(mut self) -> Self {
                self.request.is_to_ulnet = true;
                self
            }

            /// The event queue that its events go to, instead of the node's own.
            #[inline]
            pub fn queue(mut self, queue: QueueId) -> Self {
                self.request.queue = queue;
                self
            }

            /// The local interface to leave by. A Multi-Rail peer gets the message by another if
            /// that path has failed.
            #[inline]
            pub fn via(mut self, nid: Nid) -> Self {
                self.request.via = nid;
                self
            }

            /// A number of yours, repeated in the events.
            #[inline]
            pub fn token(mut self, token: u64) -> Self {
                self.request.token = token;
                self
            }

            /// The time allowed for everything from connecting to the last event. The default is
            /// the node's `lnet_transaction_timeout`.
            #[inline]
            pub fn timeout(mut self, timeout: Duration) -> Self {
                self.request.timeout = Some(timeout);
                self
            }

            /// The peer that it goes to.
            #[inline]
            pub fn target(&self) -> ProcessId {
                self.request.target
            }

            /// Its [`timeout`](Self::timeout), if it has one.
            #[inline]
            pub fn time_allowed(&self) -> Option<Duration> {
                self.request.timeout
            }
        }
    )*};
}
request_options!(Put, Get);
