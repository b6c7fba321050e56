//! The kernel selftest's framework RPCs, by which a console controls nodes (Lustre: `rpc.h`).

mod calls;
mod counters;
mod destinations;
mod latency;
mod reply;
mod request;
mod server;
mod test_params;

use std::time::SystemTime;

use ulnet::{Nid, Node, ProcessId};

pub(crate) use calls::{Answer, Calls};
pub use counters::Counters;
pub(crate) use counters::RpcCounters;
pub(crate) use destinations::{IDS_PER_PAGE, decode_list, list_bytes};
pub use latency::Latencies;
pub(crate) use reply::{Detail, Reply};
pub(crate) use request::{Body, Incoming, Operation, Request, Service};
pub(crate) use server::{FrameworkServer, OWN_STEP, Received};
pub use test_params::Brw;
pub(crate) use test_params::{TestParams, TestService};

use crate::Destination;
use crate::message::{Reader, Writer};

pub(crate) const PORTAL: u32 = 51;
/// The longest name of a session, group or batch, in bytes.
pub const MAX_NAME: usize = 31;

/// Names a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sid {
    pub(crate) console: Nid,
    pub(crate) stamp: i64,
}

impl Default for Sid {
    fn default() -> Self {
        Self::NONE
    }
}

impl Sid {
    pub(crate) const NONE: Self = Self {
        console: Nid::ANY,
        stamp: -1,
    };

    /// Stamped in microseconds, since several consoles can share a NID.
    pub(crate) fn new(node: &Node) -> Self {
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // The protocol has no room for a large NID.
        let nids = node.interfaces().into_iter().map(|one| one.nid);
        let mut short = nids.filter(|&nid| nid != Nid::LOOPBACK && !nid.is_large());
        Self {
            console: short.next().unwrap_or(Nid::LOOPBACK),
            stamp: unix_time.as_micros() as i64,
        }
    }

    pub(crate) fn is_none(self) -> bool {
        self.console == Nid::ANY
    }

    fn write(self, writer: &mut Writer<'_>, at: usize) {
        writer.u64(at, self.console.to_wire());
        writer.u64(at + 8, self.stamp as u64);
    }

    fn read(reader: &Reader<'_>, at: usize) -> Self {
        Self {
            console: Nid::from_wire(reader.u64(at)),
            stamp: reader.u64(at + 8) as i64,
        }
    }
}

fn write_name(writer: &mut Writer<'_>, at: usize, name: &str) {
    writer.bytes(at, &name.as_bytes()[..name.len().min(MAX_NAME)]);
}

/// A peer wrote this and a terminal will show it, so control characters are replaced.
fn read_name(reader: &Reader<'_>, at: usize) -> String {
    let bytes = reader.bytes(at, MAX_NAME).split(|&byte| byte == 0).next();
    let name = String::from_utf8_lossy(bytes.unwrap_or_default());
    let is_unprintable = |c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER;
    name.replace(is_unprintable, "?")
}

/// The processes that are known, at one moment, to be ulnet nodes. All others count as kernels.
#[derive(Debug)]
pub struct UlnetPeers(std::collections::HashSet<ProcessId>);

impl UlnetPeers {
    /// Only a connection tells what a PID 12345 is, so one behind a router counts as a kernel.
    pub fn contains(&self, id: &ProcessId) -> bool {
        id.user_port().is_some() || self.0.contains(id)
    }

    pub(crate) fn destination(&self, id: ProcessId) -> Destination {
        let is_ulnet = self.contains(&id);
        Destination { id, is_ulnet }
    }
}

/// The ulnet peers of all of a node's workers.
pub fn ulnet_peers(workers: &[Node]) -> UlnetPeers {
    let (connections, node) = (workers.iter().flat_map(Node::connections), &workers[0]);
    let others = connections.filter_map(|known| known.peer_is_ulnet.then_some(known.peer));
    let (interfaces, pid) = (node.interfaces().into_iter(), node.id().pid());
    UlnetPeers((others.chain(interfaces.map(|own| ProcessId::new(own.nid, pid)))).collect())
}

/// What the kernel's `lst` prints for a status.
pub(crate) fn status_text(status: u32) -> String {
    let text = std::io::Error::from_raw_os_error(status as i32).to_string();
    text.split(" (os error").next().unwrap_or_default().into()
}
