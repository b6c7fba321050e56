use ulnet_memory::{Key, Memory};

use crate::{Error, Nid, ProcessId};

/// Names one operation or entry of one node. It means nothing after the final event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub(crate) Key);

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum EventKind {
    /// Our PUT has left, or failed to. No proof that an entry took it.
    Send,
    /// Our PUT was stored, or its ACK did not come. Follows a successful `Send`.
    Ack,
    /// Our GET has ended. A GET has this one event.
    Reply,
    /// A peer's PUT was stored in our entry, or failed on the way.
    Put,
    /// A peer's GET was answered from our entry, or failed on the way.
    Get,
    /// Our idle entry was unlinked; or it timed out or lost its peer, if the status is an error.
    Unlink,
    /// A timer has gone off. The event has its token, and nothing else.
    Timer,
    /// Another event queue has news, such as an RPC client's or server's. The event has that
    /// queue's token, and nothing else.
    Ready,
}

/// Something that happened to an operation or an entry.
///
/// Each has exactly one *final* event, its last, which hands back its [`memory`](Self::memory).
#[derive(Debug)]
#[non_exhaustive]
// Over 128 bytes are moved by a call to `memcpy`. `Option` has its tag in `kind`, which cuts the move into two that are
// shorter, and the second of them starts at a whole word.
#[repr(C)]
pub struct Event {
    /// Whether it went well. After a failed `Put` or `Reply` the bytes are unspecified.
    pub status: Result<(), Error>,
    /// The operation or entry.
    pub handle: Handle,
    /// The number that the operation or entry was given, or 0.
    pub token: u64,
    /// The other side; for `Unlink`, the entry's source. A sender with several NIDs is named by the
    /// first that this node could address, whichever it used.
    pub peer: ProcessId,
    /// The message's match bits; for `Unlink`, the entry's.
    pub match_bits: u64,
    /// A PUT's header data, else 0.
    pub header_data: u64,
    /// For `Put` and `Get`, where in the entry the bytes start; else 0.
    pub offset: usize,
    /// Bytes moved, after truncation; 0 on failure. For `Send`, bytes offered.
    pub length: usize,
    /// Bytes that the PUT offered or the GET asked for.
    pub requested: usize,
    /// The local interface that the message passed through; for `Unlink`, [`Nid::ANY`]. An answer
    /// should go [`via`](crate::Put::via) it.
    pub via: Nid,
    /// The portal.
    pub portal: u32,
    /// The memory is added when the event is taken, so that earlier events can still `peek`.
    pub(crate) is_final: bool,
    /// What happened.
    pub kind: EventKind,
    /// The memory, in the final event only. No peer or device can reach it any more.
    ///
    /// If a device refuses to let go of it, it is leaked and this is empty.
    pub memory: Option<Memory>,
}

impl Event {
    /// One that no message has a part in.
    pub(crate) fn bare(kind: EventKind, handle: Handle, token: u64) -> Self {
        Self {
            kind,
            status: Ok(()),
            handle,
            token,
            peer: ProcessId::ANY,
            via: Nid::ANY,
            portal: 0,
            match_bits: 0,
            header_data: 0,
            offset: 0,
            length: 0,
            requested: 0,
            memory: None,
            is_final: false,
        }
    }
}

const _: () = {
    let second = std::mem::offset_of!(Event, kind) + size_of::<EventKind>();
    assert!(
        second <= 128 && second.is_multiple_of(8) && size_of::<Option<Event>>() - second <= 128
    );
};
