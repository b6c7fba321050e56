//! LNet without a transport: headers, portals, matching, credits, paths, deadlines and events.
//!
//! [`Core`] owns no clock, thread or socket. A node gives it the time and the user's requests, and
//! each [`Lnd`] takes work from it and brings it what arrives.

#![forbid(unsafe_code)]

mod announcer;
mod backlog;
mod backoff;
pub mod bounce;
mod clock;
mod connection_state;
mod connector;
mod core;
mod credits;
mod deadlines;
mod delegated;
mod directory;
mod discovery;
mod entry;
mod event;
mod event_queues;
mod fault;
#[cfg(test)]
mod fixture;
mod handoff;
pub mod header;
mod health;
mod health_error;
mod history;
mod hosts;
mod identity;
mod inbox;
mod inboxes;
pub mod incarnation;
mod interfaces;
mod journal;
mod lnd;
mod loopback;
mod matching;
mod md;
mod message;
mod operation;
mod own_pings;
pub mod parameters;
mod parked;
mod peer;
pub mod ping;
mod policy;
mod portal;
mod put_run;
mod refused;
mod request;
mod screen;
mod selection;
mod send_buffers;
mod silence;
mod snapshot;
mod sources;
mod stall;
mod stats;
mod table;
mod timer;
mod topology;
mod traffic;
pub mod tunable;
mod work;

pub use self::core::{Core, CoreSettings, LndContext, Taken};
pub use connector::Connector;
pub use delegated::Action;
pub use directory::{PeerInfo, PeerInterface};
pub use entry::Entry;
pub use event::{Event, EventKind, Handle};
pub use event_queues::{EventQueues, QueueId};
pub use fault::{Fault, FaultInfo, MessageType};
pub use handoff::{ConnectionRequest, Handoff, PeerOwners, Recipient, Relayed, RelayedPayload};
pub use health::{FULL_HEALTH, RecoveryInfo};
pub use health_error::{Failures, HealthError};
pub use identity::Identity;
pub use inbox::{Envelope, Messages};
pub use inboxes::Inboxes;
pub use journal::{Level, Topic};
pub use lnd::{
    Arrival, Counted, Eager, Lnd, Malformed, MessageId, NiId, PeerId, Sent, Shortcut, Verdict, Work,
};
pub use loopback::Loopback;
pub use peer::PlainPath;
pub use policy::Policy;
pub use put_run::{Matched, PutRun};
pub use refused::Refused;
pub use request::{Get, Put};
pub use selection::Way;
pub use snapshot::{InterfaceStats, PeerStats, Snapshot};
pub use stall::{Stall, Stalls};
pub use stats::{Connection, Stats, connection};
pub use table::Table;
pub use timer::{Timer, TimerId};
pub use traffic::{MessageCounts, Traffic};
pub use ulnet_router::{BufferPool, Class, Route, RouteInfo, RouterInfo, Routing};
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
/// The most policies, and the most fault rules. Each is tried on every message that it could concern.
const MAX_RULES: usize = 256;

#[cold]
fn no_such_portal(portal: u32) -> Error {
    invalid(format_args!(
        "portal {portal} cannot be used; choose one from 1 to 63"
    ))
}

/// Marks a branch as the rarer one. After several branches that it takes for even, the compiler
/// thinks the main path cold, and stops inlining there.
#[cold]
#[inline]
pub fn seldom() {}
