//! LNet without a transport: names, headers, portals, matching, credits, deadlines and events.
//!
//! [`Core`] owns no clock, thread or socket. A node gives it the time and the user's requests, and
//! each [`Lnd`] takes work from it and brings it what arrives.

#![forbid(unsafe_code)]

mod backoff;
pub mod bounce;
mod connector;
mod deadlines;
mod directory;
mod engine;
mod entry;
mod event;
mod fault;
pub mod header;
mod identity;
pub mod incarnation;
mod journal;
mod lnd;
mod loopback;
mod messages;
mod notice;
pub mod parameters;
mod peer;
pub mod ping;
mod policy;
mod portal;
mod queue;
mod refused;
mod request;
mod roster;
mod route;
mod router;
mod send_buffers;
mod snapshot;
mod stall;
mod stats;
mod table;
mod timer;
mod traffic;
pub mod tunable;

pub use connector::Connector;
pub use directory::{PeerInfo, PeerInterface};
pub use engine::{Core, CoreSettings, Delegation};
pub use entry::Entry;
pub use event::{Event, EventKind, Handle};
pub use fault::{Fault, FaultInfo, MessageType};
pub use identity::Identity;
pub use journal::{Level, Topic};
pub use lnd::{
    Arrival, Counted, Eager, Lnd, LndContext, Malformed, MessageId, NiId, PeerId, Sent, Shortcut,
    Verdict, Work,
};
pub use loopback::Loopback;
pub use messages::{Envelope, Messages};
pub use notice::{ConnectionRequest, Note, Notice};
pub use policy::Policy;
pub use queue::QueueId;
pub use refused::Refused;
pub use request::{Get, Put};
pub use roster::Roster;
pub use route::{FULL_HEALTH, Route, RouteInfo, Way};
pub use router::{BufferPool, RouterInfo, Routing};
pub use snapshot::{InterfaceStats, PeerStats, Snapshot};
pub use stall::{Stall, Stalls};
pub use stats::{Connection, Stats, connection};
pub use table::Table;
pub use timer::{Timer, TimerId};
pub use traffic::{MessageCounts, Traffic};
pub use ulnet_types::{
    Error, ErrorKind, Net, NetPattern, Nid, NidPattern, ProcessId, Stage, Time, error, invalid,
};

/// The most bytes in one PUT or GET: 1 MiB.
pub const MAX_PAYLOAD: usize = 1 << 20;
/// The most bytes in a short message, which travels with its header on every network.
pub const MAX_SHORT: usize = 3976;
/// The most buffers in one scatter list.
pub const MAX_FRAGMENTS: usize = 256;
/// Portals are numbered below this. Portal 0 is LNet's own.
pub const PORTALS: u32 = 64;

/// Marks a branch as the rarer one. After several branches that it takes for even, the compiler
/// thinks the main path cold, and stops inlining there.
#[cold]
#[inline]
pub fn seldom() {}
