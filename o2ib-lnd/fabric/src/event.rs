use std::net::Ipv4Addr;

use crate::{FabricError, Qp, RequestId, SendSeq};

/// What [`Fabric::poll`](crate::Fabric::poll) reports. The events of one queue pair are in order.
#[derive(Debug)]
pub enum Event {
    /// A message arrived. Read it with [`message`](crate::Fabric::message), and call
    /// [`repost`](crate::Fabric::repost) before polling again.
    Received(Qp),
    /// All work posted on the queue pair up to and including this request has completed.
    Completed(Qp, SendSeq),
    /// [`room`](crate::Fabric::room) has grown after it refused a request.
    Room(Qp),
    /// A connection changed. Boxed because it is rare and the others are not.
    Link(Box<Link>),
}

/// A change in a connection's state. Private data may be longer than was sent, padded with zeros.
#[derive(Debug)]
pub enum Link {
    /// Someone wants to connect: answer with `accept` or `reject`.
    Request(ConnectRequest),
    /// Work may be posted. On both sides this precedes the first [`Event::Received`].
    Established {
        /// The connection.
        qp: Qp,
        /// What the acceptor gave to `accept`; empty on the acceptor's side.
        private_data: Vec<u8>,
    },
    /// The listener refused. The queue pair reports nothing more, and must be closed.
    Rejected {
        /// The connection.
        qp: Qp,
        /// What the listener gave to `reject`.
        private_data: Vec<u8>,
    },
    /// Connecting failed or the connection broke. Everything that arrived or completed before has
    /// been reported. The queue pair reports nothing more, and must be closed.
    Failed {
        /// The connection.
        qp: Qp,
        /// The cause.
        error: FabricError,
    },
    /// The port went down or came back, or the device is gone. If it is down, every connection's
    /// `Failed` follows.
    Port {
        /// Whether it can carry traffic.
        up: bool,
    },
}

/// Where a connection request came from, and what it says.
#[derive(Debug)]
pub struct ConnectRequest {
    /// Names it in the answer.
    pub id: RequestId,
    /// The address it came from.
    pub from: Ipv4Addr,
    /// Whether it came from a port below 1024, or from this user on shared memory.
    pub privileged: bool,
    /// What the requester gave to `connect`.
    pub private_data: Vec<u8>,
}

impl From<Link> for Event {
    fn from(link: Link) -> Self {
        Self::Link(Box::new(link))
    }
}
