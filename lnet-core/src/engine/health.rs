//! The health of paths, and the pings that restore it (Lustre: `lnet_health_check`,
//! `lnet_recover_peer_nis`).
//!
//! A kernel charges a failure to the local interface, the peer's, or both, and often cannot know
//! which. Here it is charged to the pair, so a dead local port says nothing against a gateway that
//! another port still reaches.

use std::time::Duration;

use super::Core;
use super::errands::Errand;
use crate::invalid;
use crate::{Error, ErrorKind, FULL_HEALTH, Level, NiId, Nid, PeerId, ProcessId, Time, Topic};

/// Between the pings on a path that works again, so that a flapping one is not trusted at once.
const MENDING_PAUSE: Duration = Duration::from_millis(100);
/// Refused sends bring a recovery ping forward, to no sooner than this after the last.
const HURRIED_PAUSE: Duration = Duration::from_millis(250);
/// How long a path is pinged whose peer is reached by a router meanwhile, whether in use or not.
const DETOUR_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Condition {
    Working,
    /// Its connection broke. The next may well succeed.
    Broken,
    /// It cannot be connected, or does not answer.
    Down,
}

/// A path that is being pinged until it has its full health.
#[derive(Debug)]
pub(super) struct Ailment {
    pub(super) condition: Condition,
    pub(super) health: u32,
    /// `None` while it is working.
    pub(super) cause: Option<Error>,
    /// One broken connection fails many messages, and is charged once.
    charged_at: Option<Time>,
    /// `NEVER` while a ping is out.
    next_ping: Time,
    last_ping: Time,
    since: Time,
    pause: Duration,
}

/// Whether an error speaks against the path, and not against the message.
pub(super) fn blames_path(cause: &Error) -> bool {
    use ErrorKind::{Disconnected, Rejected, TimedOut, Unavailable, Unreachable};
    matches!(
        cause.kind(),
        Disconnected | Rejected | TimedOut | Unavailable | Unreachable
    )
}

impl Core {
    /// A new ailment has its ping at once.
    fn ailment(&mut self, ni: NiId, hop: ProcessId) -> &mut Ailment {
        if !self.ailments.contains_key(&(ni, hop)) {
            self.wake_at(self.now);
        }
        self.ailments.entry((ni, hop)).or_insert(Ailment {
            condition: Condition::Working,
            health: FULL_HEALTH,
            cause: None,
            charged_at: None,
            next_ping: self.now,
            last_ping: Time::default(),
            since: self.now,
            pause: Duration::ZERO,
        })
    }

    /// Pings a path soon, unless that is in hand.
    pub(super) fn try_path(&mut self, ni: NiId, hop: ProcessId) {
        self.ailment(ni, hop);
    }

    /// There is reason to think that a path is back, or need to know.
    pub(super) fn hurry_path(&mut self, ni: NiId, hop: ProcessId) {
        let ailment = self.ailments.get_mut(&(ni, hop));
        if let Some(ailment) = ailment.filter(|ailment| ailment.next_ping != Time::NEVER) {
            ailment.next_ping = ailment.next_ping.min(ailment.last_ping + HURRIED_PAUSE);
            let due = ailment.next_ping;
            self.wake_at(due);
        }
    }

    /// Notes a failure on a path. Where there is no choice to make, there is no health to keep.
    #[cold]
    pub(super) fn charge(&mut self, peer: PeerId, cause: &Error) {
        let (ni, hop) = (self.peers[peer].ni, self.peers[peer].id);
        let matters = || !self.view(peer).is_sole || self.gateway_named(hop).is_some();
        if peer == self.own_peer || !blames_path(cause) || !matters() {
            return;
        }
        let condition = match cause.kind() {
            ErrorKind::Disconnected | ErrorKind::TimedOut => Condition::Broken,
            _ => Condition::Down,
        };
        self.worsen(ni, hop, condition, cause);
    }

    pub(super) fn worsen(&mut self, ni: NiId, hop: ProcessId, to: Condition, cause: &Error) {
        let (now, sensitivity) = (self.now, self.parameters.sensitivity);
        let ailment = self.ailment(ni, hop);
        if ailment.charged_at.replace(now) != Some(now) {
            ailment.health = ailment.health.saturating_sub(sensitivity);
        }
        if to > ailment.condition {
            (ailment.condition, ailment.cause) = (to, Some(cause.clone()));
            // A broken connection has had its line.
            if to == Condition::Down {
                let via = self.nis[ni.0 as usize].nid;
                let text = format_args!("the path from {via} to {hop} is down: {cause}");
                self.log_effect(Level::Warn, Topic::Health, cause, text);
            }
            self.review_routes();
        }
    }

    pub(super) fn path_pinged(&mut self, ni: NiId, hop: ProcessId, result: Result<(), &Error>) {
        // Its interface or route has gone meanwhile.
        if !self.ailments.contains_key(&(ni, hop)) {
            return;
        }
        if let Err(cause) = result {
            self.worsen(ni, hop, Condition::Down, cause);
        }
        if result.is_ok() && self.ailments[&(ni, hop)].condition == Condition::Down {
            let via = self.nis[ni.0 as usize].nid;
            let text = format_args!("the path from {via} to {hop} is up");
            self.log(Level::Info, Topic::Health, Some(hop), text);
        }
        let (now, parameters, drift) = (self.now, self.parameters, self.drift());
        let ailment = self.ailment(ni, hop);
        let pause = match result {
            Ok(()) => {
                (ailment.condition, ailment.cause) = (Condition::Working, None);
                ailment.health += parameters.sensitivity;
                ailment.pause = Duration::ZERO;
                MENDING_PAUSE
            }
            Err(cause) => {
                let (least, most) = (
                    parameters.recovery_interval,
                    parameters.max_recovery_interval,
                );
                ailment.cause = Some(cause.clone());
                ailment.pause = (ailment.pause * 2).clamp(least, most);
                ailment.pause.mul_f64(drift)
            }
        };
        (ailment.last_ping, ailment.next_ping) = (now, now + pause);
        if result.is_ok() && (ailment.health >= FULL_HEALTH || parameters.sensitivity == 0) {
            self.ailments.remove(&(ni, hop));
        }
        self.wake_at(now + pause);
        self.review_routes();
    }

    pub(super) fn postpone_ping(&mut self, ni: NiId, hop: ProcessId) {
        let due = self.now + self.parameters.recovery_interval;
        self.ailment(ni, hop).next_ping = due;
        self.wake_at(due);
    }

    pub(super) fn ping_ailing_paths(&mut self) {
        let due = (self.ailments.iter()).filter(|(_, ailment)| ailment.next_ping <= self.now);
        for (ni, hop) in due.map(|(path, _)| *path).collect::<Vec<_>>() {
            if !self.is_worth_reviving(ni, hop) {
                self.ailments.remove(&(ni, hop));
                continue;
            }
            self.ailment(ni, hop).next_ping = Time::NEVER;
            self.run_errand(Errand::Probe { ni, hop });
        }
        let next = self.ailments.values().map(|one| one.next_ping).min();
        self.wake_at(next.unwrap_or(Time::NEVER));
    }

    /// A peer that has gone altogether is left in peace until it is wanted again.
    fn is_worth_reviving(&self, ni: NiId, hop: ProcessId) -> bool {
        let is_in_use = |(ni, hop): (NiId, ProcessId)| {
            let ailment = self.ailments.get(&(ni, hop));
            self.peers.find(ni, hop).is_some()
                && ailment.is_none_or(|one| one.next_ping != Time::NEVER || one.cause.is_none())
        };
        let is_recent = self.now < self.ailments[&(ni, hop)].since + DETOUR_PATIENCE;
        self.nis[ni.0 as usize].reaches(hop.nid())
            && (is_recent && self.has_routed_way(hop)
                || self.gateway_named(hop).is_some()
                || self.paths_to(hop).any(is_in_use))
    }

    pub(super) fn is_working(&self, ni: NiId, hop: ProcessId) -> bool {
        let ailment = self.ailments.get(&(ni, hop));
        self.nis[ni.0 as usize].link.is_ok() && ailment.is_none_or(|one| one.cause.is_none())
    }

    pub(super) fn path_health(&self, ni: NiId, hop: ProcessId) -> u32 {
        match (&self.nis[ni.0 as usize].link, self.ailments.get(&(ni, hop))) {
            (Err(_), _) => 0,
            (Ok(()), ailment) => ailment.map_or(FULL_HEALTH, |ailment| ailment.health),
        }
    }

    /// The health of the best path to one NID of a peer, from the interfaces that are up.
    pub(super) fn peer_health(&self, id: ProcessId) -> u32 {
        let up = |ni: &NiId| self.nis[ni.0 as usize].link.is_ok();
        let paths = self.interfaces_to(id.nid()).filter(up);
        let healths = paths.map(|ni| self.path_health(ni, id));
        healths.max().unwrap_or(FULL_HEALTH)
    }

    /// The health of the best path through an interface.
    pub fn ni_health(&self, ni: NiId) -> u32 {
        let paths = self.known_paths().filter(|&(other, _)| other == ni);
        let best = paths.map(|(ni, hop)| self.path_health(ni, hop)).max();
        best.unwrap_or(FULL_HEALTH * u32::from(self.is_link_up(ni)))
    }

    fn known_paths(&self) -> impl Iterator<Item = (NiId, ProcessId)> {
        let in_use = self.peers.iter().map(|(_, path)| (path.ni, path.id));
        in_use.chain(self.ailments.keys().copied())
    }

    /// Sets the health of every path from or to `nid`. Recovery pings then raise it as usual.
    pub fn set_health(&mut self, nid: Nid, health: u32) -> Result<(), Error> {
        if health > FULL_HEALTH {
            return Err(invalid(format_args!("health is 0 to {FULL_HEALTH}")));
        }
        let has_end = |&(ni, hop): &(NiId, ProcessId)| {
            ni != NiId::LOOPBACK && (hop.nid() == nid || self.nis[ni.0 as usize].nid == nid)
        };
        for (ni, hop) in self.known_paths().filter(has_end).collect::<Vec<_>>() {
            self.ailment(ni, hop).health = health;
            self.hurry_path(ni, hop);
        }
        Ok(())
    }
}
