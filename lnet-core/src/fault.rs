//! Rules that drop or delay arriving messages, or fail sends, to rehearse failures (Lustre: `net_fault.c`).

use std::time::Duration;

use crate::header::{Header, Kind};
use crate::invalid;
use crate::{Error, HealthError, NetPattern, Nid, PORTALS, Time};

const MAX_DELAY: Duration = Duration::from_secs(3600);

/// One of LNet's four types of message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum MessageType {
    Put,
    Get,
    Reply,
    Ack,
}

/// Drops or delays some of the messages that arrive at a node, or pass through it. With
/// [`health_errors`](Self::health_errors), it fails some of those that the node sends instead.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Fault {
    /// Compared with the original sender.
    pub source: NetPattern,
    /// Compared with the final receiver.
    pub destination: NetPattern,
    /// How long a message is held; `None` drops it.
    pub delay: Option<Duration>,
    /// One matching message of each so many is hit, at random.
    pub rate: u32,
    /// If set, one message in each such period is hit instead.
    pub interval: Option<Duration>,
    /// With any, only PUTs and GETs to these portals match.
    pub portals: Vec<u32>,
    /// With any, only these match.
    pub types: Vec<MessageType>,
    /// If set, only messages that use such an interface of this node match.
    pub local: Option<NetPattern>,
    /// If set, each matching message has an even chance of being hit instead.
    pub random: bool,
    /// With any, a send that is hit fails with one of them, chosen at random. `rate` then hits the
    /// first of each so many, so that a resend can be counted on.
    pub health_errors: Vec<HealthError>,
}

impl Fault {
    /// Drops every message from `source` to `destination`. Set the other fields to do less.
    pub fn new(source: NetPattern, destination: NetPattern) -> Self {
        Self {
            source,
            destination,
            delay: None,
            rate: 1,
            interval: None,
            portals: Vec::new(),
            types: Vec::new(),
            local: None,
            random: false,
            health_errors: Vec::new(),
        }
    }

    pub(crate) fn matches(&self, header: &Header, via: Nid) -> bool {
        let (of_type, portal) = match header.kind {
            Kind::Put { address, .. } => (MessageType::Put, Some(address.portal)),
            Kind::Get { address, .. } => (MessageType::Get, Some(address.portal)),
            Kind::Reply { .. } => (MessageType::Reply, None),
            Kind::Ack { .. } => (MessageType::Ack, None),
        };
        self.source.matches(header.source.nid())
            && self.destination.matches(header.target.nid())
            && self.local.as_ref().is_none_or(|local| local.matches(via))
            && (self.types.is_empty() || self.types.contains(&of_type))
            && (self.portals.is_empty() || portal.is_some_and(|one| self.portals.contains(&one)))
    }
}

/// A rule and what it has done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FaultInfo {
    /// As it was added.
    pub fault: Fault,
    /// Messages that it matched.
    pub matched: u64,
    /// Those that it dropped, delayed or failed.
    pub hit: u64,
}

#[derive(Debug)]
pub(crate) struct ArmedFault {
    pub(crate) info: FaultInfo,
    random: fastrand::Rng,
    /// Which message of the current `rate` is hit.
    victim: u64,
    next_hit: Time,
}

impl ArmedFault {
    pub(crate) fn new(fault: Fault, seed: u64) -> Result<Self, Error> {
        if fault.rate == 0 || fault.interval == Some(Duration::ZERO) {
            return Err(invalid("a fault's rate and interval cannot be 0"));
        }
        if fault.delay.is_some_and(|delay| delay > MAX_DELAY) {
            return Err(invalid(format_args!("a delay is at most {MAX_DELAY:?}")));
        }
        if fault.delay.is_some() && !fault.health_errors.is_empty() {
            return Err(invalid("a fault that delays cannot have health errors"));
        }
        if let Some(portal) = fault.portals.iter().find(|&&portal| portal >= PORTALS) {
            return Err(invalid(format_args!("portal {portal} is not 0 to 63")));
        }
        Ok(Self {
            info: FaultInfo {
                fault,
                matched: 0,
                hit: 0,
            },
            random: fastrand::Rng::with_seed(seed),
            victim: 0,
            next_hit: Time::default(),
        })
    }

    /// The error of a send, if the rule fails it.
    pub(crate) fn fails(&mut self, header: &Header, via: Nid, now: Time) -> Option<HealthError> {
        let count = self.info.fault.health_errors.len();
        (count > 0 && self.hits(header, via, now))
            .then(|| self.info.fault.health_errors[self.random.usize(..count)])
    }

    /// If the rule hits an arriving message, its delay, or `None` for a drop.
    pub(crate) fn stops(
        &mut self,
        header: &Header,
        via: Nid,
        now: Time,
    ) -> Option<Option<Duration>> {
        (self.info.fault.health_errors.is_empty() && self.hits(header, via, now))
            .then_some(self.info.fault.delay)
    }

    fn hits(&mut self, header: &Header, via: Nid, now: Time) -> bool {
        let FaultInfo { fault, matched, .. } = &mut self.info;
        if !fault.matches(header, via) {
            return false;
        }
        let position = *matched % u64::from(fault.rate);
        *matched += 1;
        if position == 0 && fault.health_errors.is_empty() {
            self.victim = self.random.u64(..u64::from(fault.rate));
        }
        let is_hit = match fault.interval {
            _ if fault.random => self.random.bool(),
            None => position == self.victim,
            Some(_) if now < self.next_hit => false,
            Some(interval) => {
                self.next_hit = now + interval;
                true
            }
        };
        self.info.hit += u64::from(is_hit);
        is_hit
    }
}
