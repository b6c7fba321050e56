use std::fmt;
use std::str::FromStr;

use ulnet_core::{Error, MAX_FRAGMENTS, invalid};

use super::Progress;

/// What ulnet gathers unless it is told otherwise. A send queue entry that holds an inline message
/// has room for this many spans anyway; more would double every connection's queue.
pub(crate) const ULNET_GATHER: u32 = 16;

/// What a node runs, or whose way of writing a transfer is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// One piece to a work request, as up to Lustre 2.9.
    Lustre2_5,
    /// Gathers, and has 256 fragments.
    Lustre2_12,
    /// Has 257.
    Lustre2_15,
    /// The same.
    Lustre2_17,
    /// Posts a long transfer in batches, and so has no limit.
    Ulnet,
}

/// The numbers that decide whether a transfer fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The most work requests in one transfer.
    pub max_frags: Option<u32>,
    /// The most pieces in one work request, at least 1.
    pub wrq_sge: u32,
    /// The most fragments that one side can describe.
    pub longest_list: u32,
}

impl Release {
    /// Oldest first.
    pub const ALL: [Self; 5] = [
        Self::Lustre2_5,
        Self::Lustre2_12,
        Self::Lustre2_15,
        Self::Lustre2_17,
        Self::Ulnet,
    ];

    /// Its rule, with the settings that it has of those given. The others keep their defaults.
    pub fn rule(self, max_frags: Option<u32>, wrq_sge: Option<u32>) -> Rule {
        let longest_list = match self {
            Self::Lustre2_5 | Self::Lustre2_12 => 256,
            Self::Lustre2_15 | Self::Lustre2_17 | Self::Ulnet => 257,
        };
        Rule {
            max_frags: (self != Self::Ulnet).then(|| max_frags.unwrap_or(longest_list)),
            wrq_sge: match self {
                Self::Lustre2_5 => 1,
                Self::Ulnet => wrq_sge.unwrap_or(ULNET_GATHER).max(1),
                _ => wrq_sge.unwrap_or(2).max(1),
            },
            longest_list,
        }
    }
}

impl Rule {
    /// The work requests that these pieces need, and if they are too many, where the limit is hit.
    pub(crate) fn count(&self, pieces: impl Iterator<Item = Progress>) -> (u32, Option<Progress>) {
        let (mut requests, mut gathered) = (0, 0);
        let (mut last, mut stops_at) = (Progress::default(), None);
        for piece in pieces {
            if Some(requests) == self.max_frags {
                stops_at = Some(last);
            }
            gathered += 1;
            if gathered == self.wrq_sge || piece.sink > last.sink {
                (requests, gathered, last) = (requests + 1, 0, piece);
            }
        }
        (requests, stops_at)
    }

    /// The most pages in an RPC that fits however its two page lists are shifted against each other.
    /// `None` if any number does, since a larger RPC is cut into transfers of 256 pages.
    pub fn safe_pages(&self) -> Option<u32> {
        // n fragments a side make at most 2n - 1 pieces, and a sink page has at most two of them.
        let pages = match self.wrq_sge {
            1 => self.max_frags?.div_ceil(2),
            _ => self.max_frags?,
        };
        (pages < MAX_FRAGMENTS as u32).then_some(pages)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lustre2_5 => "2.5",
            Self::Lustre2_12 => "2.12",
            Self::Lustre2_15 => "2.15",
            Self::Lustre2_17 => "2.17",
            Self::Ulnet => "ulnet",
        })
    }
}

impl FromStr for Release {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = Self::ALL.into_iter().find(|one| one.to_string() == text);
        named.ok_or_else(|| invalid("the rules are 2.5, 2.12, 2.15, 2.17 and ulnet"))
    }
}
