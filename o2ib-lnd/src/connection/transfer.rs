//! The states of a rendezvous.
//!
//! ```text
//! PUT, source:  Offered --PUT_ACK--> Writing --DONE completes--> finished
//!                  `-----PUT_NAK------------------------------> finished
//! PUT, sink:    [Parked ->] Accepted --PUT_ACK sent--> Exposed --PUT_DONE--> Revoking -> finished
//! GET, sink:                           GET_REQ sent -> Exposed --GET_DONE--> Revoking -> finished
//! GET, source:  Writing --DONE completes--> finished
//! ```

use ulnet_core::{Error, MessageId, Time};

use super::sink::Sink;
use super::write::Writes;

#[derive(Debug)]
pub(super) struct Transfer {
    /// `None` once an offer is withdrawn: the peer still owes an answer, but the memory has gone.
    pub(super) message: Option<MessageId>,
    pub(super) state: State,
    /// When the peer's slowness closes the connection, or a parked offer is declined. `NEVER` while
    /// the message's own deadline rules, or the peer's.
    pub(super) deadline: Time,
}

#[derive(Debug)]
pub(super) enum State {
    Offered,
    Writing(Writes),
    Parked {
        source_cookie: u64,
    },
    Accepted {
        source_cookie: u64,
    },
    Exposed {
        sink: Sink,
        is_get: bool,
    },
    Revoking {
        sink: Sink,
        is_get: bool,
        /// Bytes that the peer says it wrote.
        result: Result<u32, Error>,
    },
}

impl Transfer {
    pub(super) fn new(message: MessageId, state: State, deadline: Time) -> Self {
        Self {
            message: Some(message),
            state,
            deadline,
        }
    }

    /// Only an offer can outlive its message.
    pub(super) fn message(&self) -> MessageId {
        self.message.expect("the transfer has its message")
    }
}

impl State {
    pub(super) fn awaits_done(&self, of_get: bool) -> bool {
        matches!(self, Self::Exposed { is_get, .. } if *is_get == of_get)
    }

    pub(super) fn waits_for(&self) -> &'static str {
        match self {
            Self::Offered => "an answer to a PUT_REQ",
            Self::Writing(_) => "an RDMA write to complete",
            Self::Exposed { .. } => "the data of a bulk transfer",
            Self::Parked { .. } | Self::Accepted { .. } | Self::Revoking { .. } => {
                "the send queue to move"
            }
        }
    }
}
