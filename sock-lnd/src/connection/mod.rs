//! One established TCP connection.

mod park;
mod receive;
mod send;

use ulnet_core::{Error, Identity, LndContext, MessageId, PeerId, ProcessId, incarnation};

pub(crate) use self::park::Token;
use self::receive::Inbound;
use self::send::Outbound;
use crate::parked_payloads::ParkedPayloads;
use crate::socket::Socket;
use crate::timers::Timers;
use crate::tunables::Tunables;
use crate::wire::{ConnType, Hello, Order};

/// The longest payload that is copied on its way in or out, to save system calls.
const SMALL_PAYLOAD: usize = 4096;

/// What an interface's connections share.
#[derive(Debug)]
pub(crate) struct Io {
    pub(crate) identity: Identity,
    pub(crate) tunables: Tunables,
    pub(crate) timers: Timers,
    pub(crate) parked_payloads: ParkedPayloads,
    pub(crate) scratch: Vec<u8>,
}

impl Io {
    pub(crate) fn hello(
        &self,
        target: ProcessId,
        target_incarnation: u64,
        conn_type: Option<ConnType>,
    ) -> Hello {
        Hello {
            order: Order::Little,
            source: self.identity.id,
            target,
            incarnation: self.identity.incarnation,
            target_incarnation,
            conn_type,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) socket: Socket,
    pub(crate) peer: PeerId,
    /// The peer's.
    pub(crate) hello: Hello,
    pub(crate) conn_type: ConnType,
    /// Tells it from earlier connections that had its fd.
    serial: u32,
    pub(crate) inbound: Inbound,
    pub(crate) outbound: Outbound,
    /// Whether it is in the interface's list of sockets to serve.
    pub(crate) is_listed: bool,
}

impl Connection {
    pub(crate) fn new(
        socket: Socket,
        peer: PeerId,
        hello: Hello,
        conn_type: ConnType,
        serial: u32,
    ) -> Self {
        Self {
            socket,
            peer,
            hello,
            conn_type,
            serial,
            inbound: Inbound::new(),
            outbound: Outbound::new(),
            is_listed: false,
        }
    }

    #[inline]
    pub(crate) fn peer_is_ulnet(&self) -> bool {
        incarnation::is_ulnet(self.hello.incarnation)
    }

    /// Whether its headers have large NIDs.
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        self.hello.source.nid().is_large()
    }

    /// Whether a message's frame is partly written, or partly read into its memory.
    pub(crate) fn has_begun(&self, message: MessageId) -> bool {
        self.outbound.has_begun(message) || self.inbound.is_filling(message)
    }

    /// Lets go of a message's memory, and returns whether the message was here. A frame cannot be
    /// cut short, so the rest of one that has begun is copied or discarded.
    pub(crate) fn cancel(
        &mut self,
        io: &mut Io,
        core: &mut LndContext,
        message: MessageId,
    ) -> bool {
        self.outbound.cancel(core, message) || self.cancel_arrival(io, core, message)
    }

    /// Closes it, and ends its messages.
    pub(crate) fn fail(self, io: &mut Io, core: &mut LndContext, cause: &Error) {
        drop(self.socket);
        self.inbound.fail(io, core, cause);
        self.outbound.fail(core, cause);
    }
}
