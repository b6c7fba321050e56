//! Which of several ways is the best (Lustre: `lnet_select_pathway`).

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::Core;
use super::health::Condition;
use super::ways::{Candidate, Wish};
use crate::policy::preference;
use crate::{FULL_HEALTH, Nid};

/// The least wins, and each field only breaks ties in those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    condition: Condition,
    /// The peer was named by a NID behind a router, and this way to it has yet to prove itself.
    doubtful: bool,
    routed: bool,
    reported_down: bool,
    other_interface: bool,
    other_nid: bool,
    other_gateway: bool,
    route_priority: u32,
    route_hops: u8,
    health: Reverse<u32>,
    /// 0 if the peer knows that the interface is ours, else its place by age. A peer would take a
    /// NID that it does not know for a stranger.
    unannounced: usize,
    /// Nothing has passed yet, so it may be a pair of addresses that no cable joins.
    untried: bool,
    destination_priority: u32,
    source_priority: u32,
    unpaired: bool,
    distance: u32,
    interface_load: i64,
    path_load: i64,
    last_turn: u64,
    /// Spreads messages over the NIDs of a peer behind one gateway.
    lot: u64,
}

impl Core {
    pub(super) fn rank(&self, wish: &Wish, way: &Candidate, told: u32) -> Rank {
        let ni = &self.nis[way.ni.0 as usize];
        let path = self.peers.find(way.ni, way.hop).map(|id| &self.peers[id]);
        let ailment = self.ailments.get(&(way.ni, way.hop));
        let route = way.route.map(|index| &self.routes[index].route);
        let liked = preference(&self.policies, ni.nid, way.hop.nid(), way.target.nid());
        let has_via = wish.via != Nid::ANY;
        let age = || self.ni_order.iter().position(|&other| other == way.ni);
        let untried = !path.is_some_and(|path| path.is_proven());
        let lot = || FixedState::default().hash_one((self.turns, way.target));
        Rank {
            condition: ailment.map_or(Condition::Working, |ailment| ailment.condition),
            doubtful: untried && route.is_none() && !self.is_local_net(wish.target.nid().net()),
            routed: route.is_some(),
            reported_down: route.is_some() && self.directory.is_reported_down(way.target),
            other_interface: has_via && wish.via != ni.nid,
            // Not for `via`: answers go to the one NID that events name, and would share its rail.
            other_nid: (wish.keep_target || wish.strict) && way.target != wish.target,
            other_gateway: route.is_some() && liked.other_gateway,
            route_priority: route.map_or(0, |route| route.priority),
            route_hops: route.and_then(|route| route.hops).unwrap_or(1),
            health: Reverse(ailment.map_or(FULL_HEALTH, |ailment| ailment.health)),
            unannounced: if ni.announced_in <= told {
                0
            } else {
                1 + age().unwrap_or(0)
            },
            untried,
            destination_priority: liked.destination,
            source_priority: liked.source,
            unpaired: liked.unpaired,
            distance: ni.distance.max(self.parameters.numa_range),
            interface_load: i64::from(ni.sending) - i64::from(ni.credits),
            path_load: i64::from(path.map_or(0, |path| path.demand)) - i64::from(ni.peer_credits),
            last_turn: path.map_or(0, |path| path.last_turn),
            lot: route.map_or(0, |_| lot()),
        }
    }

    /// A forwarded message keeps its own source, whichever interface it leaves by.
    pub(super) fn told_for(&self, wish: &Wish) -> u32 {
        match wish.came_from {
            Some(_) => u32::MAX,
            None => self.told(wish.target),
        }
    }

    /// The best way, and the one that would be the best if it had been tried.
    pub(super) fn best_ways(&self, wish: &Wish) -> Option<(Candidate, Candidate)> {
        let told = self.told_for(wish);
        let usable = |way: &Candidate| self.obstacle(way).is_none() && self.suits(wish, way);
        let mut ranked = (self.candidates(wish.target).filter(usable)).map(|way| {
            let rank = self.rank(wish, &way, told);
            let (untried, doubtful) = (false, false);
            (
                (rank, way),
                (
                    Rank {
                        untried,
                        doubtful,
                        ..rank
                    },
                    way,
                ),
            )
        });
        let (mut best, mut hope) = ranked.next()?;
        for (actual, if_tried) in ranked {
            best = if actual.0 < best.0 { actual } else { best };
            hope = if if_tried.0 < hope.0 { if_tried } else { hope };
        }
        Some((best.1, hope.1))
    }
}
