//! Who loads whom in a round that tests a gateway, a host or a link between groups.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::bottleneck::Division;
use super::evidence::Evidence;
use super::gateways::Router;
use super::groups::Cut;
use super::pairings::Pairings;
use super::samples::{Direction, End};
use crate::plan::{Pattern, Round, Schedule};
use crate::results::{Load, Purpose, Role};

/// Of one pattern, for each role that sends.
pub(super) const MOST_ROUNDS: usize = 16;
/// For an end that is faster than any one partner.
const MOST_PARTNERS: usize = 8;
/// For a group that has more hosts than the other.
const MOST_TURNS: usize = 4;

/// One round to run.
#[derive(Clone, Debug)]
pub(crate) struct Trial {
    pub purpose: Purpose,
    /// Its test, size and concurrency.
    pub load: Load,
    pub round: Round,
    /// The NIDs to prefer.
    pub via: Vec<String>,
}

pub(super) struct Rounds<'a> {
    pub evidence: &'a Evidence<'a>,
    pub pairings: &'a Pairings,
    /// The NIDs that every round prefers, unless it tests a gateway.
    pub via: Vec<String>,
}

impl Rounds<'_> {
    fn has_test(&self, test: &str) -> bool {
        self.evidence
            .planned()
            .any(|own| own.step.load.test == test)
    }

    /// All `flows`, as sender and receiver, go between the same two roles.
    pub fn trial(&self, purpose: Purpose, flows: &[(u32, u32)]) -> Option<Trial> {
        let are_reads = match self.evidence.role(flows.first()?.0) {
            Role::Both => self.has_test("read") && !self.has_test("write"),
            role => role == Role::Server,
        };
        let mut round = BTreeMap::<u32, Vec<u32>>::new();
        for &(from, to) in flows {
            let (client, server) = if are_reads { (to, from) } else { (from, to) };
            round.entry(client).or_default().push(server);
        }
        let test = if self.evidence.load.has_payload() {
            ["write", "read"][usize::from(are_reads)]
        } else {
            "ping"
        };
        let mut via = self.via.clone();
        if let Purpose::Rail(nid) = &purpose {
            via.push(nid.clone());
        }
        Some(Trial {
            purpose,
            load: Load {
                test: test.into(),
                ..self.evidence.load.clone()
            },
            round: round.into_iter().collect(),
            via,
        })
    }

    /// For each role that sends, the flows of some rounds of a pattern among the hosts that `is_fit`.
    pub fn of_pattern(
        &self,
        pattern: Pattern,
        is_fit: impl Fn(u32) -> bool,
    ) -> Vec<Vec<Vec<(u32, u32)>>> {
        let senders = self
            .evidence
            .hosts(Direction::Send)
            .filter(|&host| is_fit(host))
            .into_group_map_by(|&host| self.evidence.role(host));
        let of_role = |(role, senders): (Role, Vec<u32>)| {
            let receivers = self
                .evidence
                .hosts(Direction::Receive)
                .filter(|&host| is_fit(host) && self.evidence.can_meet(senders[0], host));
            let receivers = if role == Role::Both {
                senders.clone()
            } else {
                receivers.collect()
            };
            let schedule = Schedule::new(pattern, senders, receivers);
            let stride = schedule.rounds().div_ceil(MOST_ROUNDS).max(1);
            let flows = |number| {
                let round = schedule.round(number).into_iter();
                round
                    .flat_map(|(from, all)| all.into_iter().map(move |to| (from, to)))
                    .collect()
            };
            (0..schedule.rounds()).step_by(stride).map(flows).collect()
        };
        BTreeMap::from_iter(senders)
            .into_iter()
            .map(of_role)
            .collect()
    }

    pub fn through(&self, routers: impl Iterator<Item = Router>) -> Vec<Trial> {
        let rounds = self.of_pattern(Pattern::Bisection, |_| true).concat();
        let trial = |(router, flows): (Router, &Vec<_>)| {
            let trial = self.trial(Purpose::Gateway(router.nids[0].clone()), flows)?;
            Some(Trial {
                via: router.nids,
                ..trial
            })
        };
        let routers = Vec::from_iter(routers).into_iter();
        routers
            .cartesian_product(&rounds)
            .filter_map(trial)
            .collect()
    }

    /// With as many partners as it takes to carry `pace`.
    pub fn alone(&self, purpose: Purpose, end: End, pace: f64) -> Option<Trial> {
        self.alone_among(purpose, end, pace, |_| true)
    }

    pub fn alone_among(
        &self,
        purpose: Purpose,
        end: End,
        pace: f64,
        is_fit: impl Fn(u32) -> bool,
    ) -> Option<Trial> {
        let (way, best) = (end.1.opposite(), &self.evidence.best);
        let partners = self
            .pairings
            .partners(self.evidence, end)
            .filter(|&other| is_fit(other));
        let mut offered = 0.0;
        let partners = partners.take(MOST_PARTNERS).take_while_inclusive(|&other| {
            offered += best[&(other, way)];
            offered < 0.9 * pace
        });
        let flow = |other| match end.1 {
            Direction::Send => (end.0, other),
            Direction::Receive => (other, end.0),
        };
        self.trial(purpose, &Vec::from_iter(partners.map(flow)))
    }

    /// The senders and receivers of the two roles that can put most flows across at once.
    fn sides(&self, cut: &Cut, is_fit: impl Fn(u32) -> bool) -> [Vec<u32>; 2] {
        let side = |hosts: &[u32], direction, role| {
            let has_end = |&host: &u32| self.evidence.best.contains_key(&(host, direction));
            let fits = |&host: &u32| is_fit(host) && self.evidence.role(host) == role;
            Vec::from_iter(hosts.iter().copied().filter(has_end).filter(fits))
        };
        let roles = [
            (Role::Both, Role::Both),
            (Role::Server, Role::Client),
            (Role::Client, Role::Server),
        ];
        let sides = roles.map(|(a, b)| {
            [
                side(&cut.from, Direction::Send, a),
                side(&cut.to, Direction::Receive, b),
            ]
        });
        sides.into_iter().max_by_key(lengths).unwrap_or_default()
    }

    /// As many flows at once as the two groups have hosts for, from among those that `is_fit`.
    /// In later rounds, the other hosts of the larger group have their turn.
    pub fn across(&self, cut: &Cut, is_fit: impl Fn(u32) -> bool) -> Vec<Trial> {
        let sides = self.sides(cut, is_fit);
        let (fewer, more) = lengths(&sides);
        let number = if fewer == 1 { more.min(4) } else { fewer };
        let round = |turn: usize| {
            // Far apart, so that a larger group's flows leave by several of its switches.
            let host = |hosts: &Vec<u32>, at: usize| {
                hosts[(at * hosts.len() / number + turn) % hosts.len()]
            };
            let flow = |at| sides.each_ref().map(|hosts| host(hosts, at)).into();
            let Cut { from, to } = cut.clone();
            self.trial(
                Purpose::Across { from, to },
                &Vec::from_iter((0..number).map(flow)),
            )
        };
        let turns = if number > 1 { more.div_ceil(number) } else { 0 };
        (0..turns.min(MOST_TURNS)).filter_map(round).collect()
    }

    /// A round in which several flows cross, and the other hosts load each other to fill other divisions as well.
    pub fn filling(&self, division: Division) -> Option<Trial> {
        let all = division.concat();
        let sides = Cut::both_ways(division).map(|cut| self.sides(&cut, |_| true));
        let [from, to] = sides.into_iter().max_by_key(lengths)?;
        let mut flows = Vec::from_iter(from.into_iter().zip(to));
        let &[(first, _), _, ..] = &flows[..] else {
            return None;
        };
        let has_end = |host, direction| self.evidence.best.contains_key(&(host, direction));
        for (&from, &to) in all.iter().cartesian_product(all.iter().rev()) {
            if self.evidence.role(from) == self.evidence.role(first)
                && self.evidence.can_meet(from, to)
                && has_end(from, Direction::Send)
                && has_end(to, Direction::Receive)
                && flows.iter().all(|flow| flow.0 != from && flow.1 != to)
            {
                flows.push((from, to));
            }
        }
        self.trial(Purpose::Partners, &flows)
    }
}

/// Of the smaller side, and of the larger.
fn lengths([from, to]: &[Vec<u32>; 2]) -> (usize, usize) {
    (from.len().min(to.len()), from.len().max(to.len()))
}
