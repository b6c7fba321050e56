//! Lustre's LNet in userspace: one-sided PUT and GET with portal matching, over RDMA verbs, TCP or
//! shared memory, in the kernel's wire format.
//!
//! A [`Node`] [attaches](Node::attach) memory to a *portal* under some *match bits*. Peers
//! [`put`](Node::put) to it or [`get`](Node::get) from it, and both sides learn of that through
//! [`Event`]s.
//!
//! ```
//! use ulnet::{Entry, EventKind, Node, Put};
//!
//! # fn main() -> Result<(), ulnet::Error> {
//! let (mut server, mut client) = (Node::builder().build()?, Node::builder().build()?);
//! let inbox = server.buffer(5)?;
//! server.attach(Entry::for_put(9, 0xfeed), inbox)?;
//!
//! let mut note = client.buffer(5)?;
//! note.copy_from_slice(b"hello");
//! client.put(Put::new(server.id(), 9, 0xfeed), note)?;
//!
//! // A node moves only while it is polled, so one thread must poll both.
//! let event = loop {
//!     client.poll();
//!     if let Some(event) = server.poll() {
//!         break event;
//!     }
//! };
//! assert_eq!((event.kind, event.peer), (EventKind::Put, client.id()));
//! assert_eq!(*event.memory.unwrap().buffers()[0], *b"hello");
//! # Ok(())
//! # }
//! ```
//!
//! # Memory
//! An operation or entry *owns* the [`Buffer`]s it was given. It hands them back in exactly one
//! final event, whether it succeeds, fails, times out or is cancelled, and only once no peer or
//! device can reach them. One that cannot start hands them back in [`Refused`].
//!
//! # Threads
//! A node takes no lock per message. It starts threads only to listen for several workers and, on
//! verbs, for the calls that can block. It makes progress only inside
//! [`poll`](Node::poll), [`wait`](Node::wait) and the other methods that say they block. It can
//! move to another thread; for more cores, [build it as several workers](Builder::build_workers).
//!
//! In a forked child, inherited nodes only return errors and inherited buffers hold zeroes. The
//! child can drop them, and build nodes of its own.
//!
//! # Trust
//! LNet trusts its network: nothing is authenticated or encrypted. On shared memory, peers are
//! processes of the same user, and can read all of a node's buffers unless the kernel protects
//! the node's process from them.

#![forbid(unsafe_code)]

mod adopt;
mod builder;
#[doc(hidden)]
pub mod change;
mod clock;
mod discovery;
mod drivers;
mod event_loop;
mod fork;
mod interface;
mod layers;
mod manage;
mod node;
mod numa;
mod queue;
mod random;
mod routing;
#[doc(hidden)]
pub mod simulated;
mod sleep;
mod sweep;
mod transport;
mod tunables;
mod worker;
mod worker_set;
mod workers;
mod yielding;

pub use adopt::NotAdopted;
pub use builder::Builder;
pub use discovery::Ping;
pub use interface::{Interface, InterfaceInfo};
pub use node::Node;
pub use queue::EventQueue;
pub use sleep::Waker;
pub use tunables::{effective_settings, named as tunable, tunables};
pub use ulnet_core::bounce;
pub use ulnet_core::ping::{PingInfo, PingInterface};
pub use ulnet_core::tunable::{Setting, Tunable};
pub use ulnet_core::{
    BufferPool, Connection, Entry, Envelope, Error, ErrorKind, Event, EventKind, Failures, Fault,
    FaultInfo, Get, Handle, HealthError, InterfaceStats, MAX_FRAGMENTS, MAX_PAYLOAD, MAX_SHORT,
    MessageCounts, MessageType, Messages, Net, NetPattern, Nid, NidPattern, PORTALS, PeerInfo,
    PeerInterface, PeerStats, Policy, ProcessId, Put, QueueId, RecoveryInfo, Refused, Route,
    RouteInfo, RouterInfo, Routing, Snapshot, Stage, Stall, Stalls, Stats, Time, Timer, TimerId,
    Traffic, Way,
};
pub use ulnet_memory::{Buffer, Memory, Pool};
pub use ulnet_o2ib::fragments::{
    Approach, FragmentCounts, Fragmentation, Histogram, MappingCounts, PoolUse,
};
pub use worker_set::WorkerSet;
pub use workers::MAX_WORKERS;
