//! The bodies of a sweep's requests and replies, which postcard encodes.

use serde::{Deserialize, Serialize};
use ulnet::{FragmentCounts, Fragmentation};

use super::workload::ZFS_BLOCK;
use crate::Check;

const VERSION: u8 = 3;
/// Room for the longest command.
pub(super) const COMMAND_BYTES: usize = 80;

/// The tunables that both ends of a trial must share.
pub(super) const SHARED: [&str; 6] = [
    "fragment_rule",
    "map_on_demand",
    "wrq_sge",
    "sink_mapping",
    "expose_gaps",
    "peer_credits",
];

/// Those that the results are about, so the server must match even their defaults.
pub(super) const ALWAYS_SHARED: [&str; 2] = ["fragment_rule", "sink_mapping"];

/// The codes of replies. The body of each is the reason.
pub(super) mod code {
    pub(crate) const REFUSED: u32 = 1;
    pub(crate) const TRY_LATER: u32 = 2;
    pub(crate) const WRONG_DATA: u32 = 3;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Io {
    pub(super) zfs_offset: Option<usize>,
    pub(super) check: Check,
    pub(super) seed: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Command {
    /// Asks where to find a server with these values of [`SHARED`]. The reply is a port, or 0 for
    /// the same node.
    Open([Option<i64>; SHARED.len()]),
    Io(Io),
    /// Ends a trial. The reply is the server's [`Costs`].
    Close,
}

impl Command {
    pub(super) fn write(self, room: &mut [u8; COMMAND_BYTES]) -> &[u8] {
        postcard::to_slice(&(VERSION, self), room).expect("every command fits")
    }

    pub(super) fn read(body: &[u8]) -> Option<Self> {
        match postcard::from_bytes(body).ok()? {
            (_, Self::Io(io)) if io.zfs_offset >= Some(ZFS_BLOCK) => None,
            (VERSION, command) => Some(command),
            _ => None,
        }
    }
}

/// What one side's transfers took.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Costs {
    /// The most that one transfer needed, whether or not it was allowed them.
    pub(super) work_requests: u64,
    pub(super) bounce_bytes: u64,
}

impl Costs {
    pub(super) fn new(counts: &FragmentCounts, all: &Fragmentation) -> Self {
        let needed = counts.closest.map_or(0, |closest| closest.work_requests);
        Self {
            work_requests: needed.max(counts.work_requests.max).into(),
            bounce_bytes: if counts.mappings.bounce > 0 {
                all.bounce.peak
            } else {
                0
            },
        }
    }
}
