//! User-defined selection policies (Lustre: `lnet/lnet/udsp.c`).

use crate::{NetPattern, Nid};

/// A preference among the paths to a peer. It decides only among those that are equally healthy.
///
/// Where several policies give one NID a priority, the first counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// Prefers some local interfaces. 0 is the best priority, and having none is the worst.
    Source {
        /// The interfaces.
        source: NetPattern,
        /// Their priority.
        priority: u32,
    },
    /// Prefers some of peers' NIDs.
    Destination {
        /// The NIDs.
        destination: NetPattern,
        /// Their priority.
        priority: u32,
    },
    /// Prefers to reach some NIDs from some local interfaces.
    Pair {
        /// The interfaces.
        source: NetPattern,
        /// The NIDs.
        destination: NetPattern,
    },
    /// Prefers to reach some NIDs through some gateways, whatever their routes' priorities.
    Gateway {
        /// The NIDs.
        destination: NetPattern,
        /// The gateways.
        gateway: NetPattern,
    },
}

/// What the policies make of one path. Less is better in each field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Preference {
    pub(crate) source: u32,
    pub(crate) destination: u32,
    pub(crate) unpaired: bool,
    pub(crate) other_gateway: bool,
}

pub(crate) fn preference(policies: &[Policy], via: Nid, hop: Nid, target: Nid) -> Preference {
    let mut found = Preference {
        source: u32::MAX,
        destination: u32::MAX,
        unpaired: true,
        other_gateway: true,
    };
    let is_far_end = |pattern: &NetPattern| pattern.matches(target) || pattern.matches(hop);
    for policy in policies.iter().rev() {
        match policy {
            Policy::Source { source, priority } if source.matches(via) => found.source = *priority,
            Policy::Destination {
                destination,
                priority,
            } if is_far_end(destination) => found.destination = *priority,
            Policy::Pair {
                source,
                destination,
            } if source.matches(via) && is_far_end(destination) => found.unpaired = false,
            Policy::Gateway {
                destination,
                gateway,
            } if destination.matches(target) && gateway.matches(hop) => found.other_gateway = false,
            _ => {}
        }
    }
    found
}
