//! The bodies of a sweep's requests and replies: little-endian words of 64 bits.

use ulnet::{FragmentCounts, Fragmentation};

use super::workload::ZFS_BLOCK;
use crate::Check;

const VERSION: u64 = 2;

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

#[derive(Clone, Copy, Debug)]
pub(super) struct Io {
    pub(super) zfs_offset: Option<usize>,
    pub(super) check: Check,
    pub(super) seed: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Command {
    /// Asks where to find a server with these values of [`SHARED`]. The reply is a port, or 0 for
    /// the same node.
    Open([Option<i64>; SHARED.len()]),
    Io(Io),
    /// Ends a trial. The reply is the server's [`Costs`].
    Close,
}

const NONE: u64 = 1 << 63;

pub(super) fn to_bytes<const N: usize>(words: [u64; N]) -> [[u8; 8]; N] {
    words.map(u64::to_le_bytes)
}

pub(super) fn from_bytes<const N: usize>(body: &[u8]) -> Option<[u64; N]> {
    let (words, []) = body.as_chunks() else {
        return None;
    };
    Some(
        <[[u8; 8]; N]>::try_from(words)
            .ok()?
            .map(u64::from_le_bytes),
    )
}

impl Command {
    pub(super) fn write(self) -> [[u8; 8]; 8] {
        to_bytes(match self {
            Self::Open(values) => {
                let [a, b, c, d, e, f] =
                    values.map(|value| value.map_or(NONE, |value| value as u64));
                [VERSION, 0, a, b, c, d, e, f]
            }
            Self::Io(io) => {
                let zfs_offset = io.zfs_offset.map_or(NONE, |offset| offset as u64);
                [VERSION, 1, zfs_offset, io.check as u64, io.seed, 0, 0, 0]
            }
            Self::Close => [VERSION, 2, 0, 0, 0, 0, 0, 0],
        })
    }

    pub(super) fn read(body: &[u8]) -> Option<Self> {
        let given = |word| (word != NONE).then_some(word);
        match from_bytes::<8>(body)? {
            [VERSION, 0, values @ ..] => {
                Some(Self::Open(values.map(|word| Some(given(word)? as i64))))
            }
            [VERSION, 1, offset, check, seed, ..]
                if offset == NONE || offset < ZFS_BLOCK as u64 =>
            {
                Some(Self::Io(Io {
                    zfs_offset: given(offset).map(|offset| offset as usize),
                    check: Check::from_wire(check.try_into().ok()?)?,
                    seed,
                }))
            }
            [VERSION, 2, ..] => Some(Self::Close),
            _ => None,
        }
    }
}

/// What one side's transfers took.
#[derive(Clone, Copy, Debug, Default)]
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
