//! The health of paths, and when to ping those that are recovering (Lustre: `lnet_health_check`,
//! `lnet_recover_peer_nis`).
//!
//! A kernel charges a failure to the local interface, the peer's, or both, and often cannot know
//! which. Here it is charged to the pair, so a dead local port says nothing against a gateway that
//! another port still reaches. Only a fault rule or an admin can say that an interface itself is to
//! blame, and that health is kept on [its path to the node](Path::own).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ulnet_router::Reach;

use crate::clock::Clock;
use crate::interfaces::Interfaces;
use crate::parameters::Parameters;
use crate::peer::{Path, Peers};
use crate::topology::Topology;
use crate::{Error, ErrorKind, NiId, Nid, ProcessId, Time};

/// A path's health when nothing has gone wrong on it.
pub const FULL_HEALTH: u32 = 1000;

/// Between the pings on a path that works again, so that a flapping one is not trusted at once.
const MENDING_PAUSE: Duration = Duration::from_millis(100);
/// A path that was left for its silence is avoided for this long. It may answer pings, and still lose
/// longer messages.
const DISTRUST: Duration = Duration::from_secs(10);
/// Refused sends bring a recovery ping forward, to no sooner than this after the last.
const HURRIED_PAUSE: Duration = Duration::from_millis(250);
/// How long a path is pinged whose peer is reached by a router meanwhile, whether in use or not.
const DETOUR_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Working,
    /// Its connection broke. The next may well succeed.
    Broken,
    /// Nothing moves on it, and a ping has no answer yet.
    Silent,
    /// It cannot be connected, or does not answer.
    Down,
}

impl Condition {
    /// What an error shows of its path. `None` if it speaks only against its message.
    pub(crate) fn shown_by(cause: &Error) -> Option<Self> {
        use ErrorKind::{Disconnected, Rejected, TimedOut, Unavailable, Unreachable};
        match cause.kind() {
            Disconnected | TimedOut => Some(Self::Broken),
            Rejected | Unavailable | Unreachable => Some(Self::Down),
            _ => None,
        }
    }
}

/// Something that is being pinged until it has its full health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecoveryInfo {
    /// The local interface.
    pub via: Nid,
    /// The peer's NID, or `None` if it is the interface itself that recovers.
    pub peer: Option<Nid>,
    /// The pings that have been sent since the last answer.
    pub pings: u32,
    /// Until the next ping; zero while one is out.
    pub next_ping: Duration,
}

/// The state of a path that is being pinged until it has its full health.
#[derive(Debug)]
struct Recovery {
    condition: Condition,
    health: u32,
    /// `None` while it is working.
    cause: Option<Error>,
    /// One broken connection fails many messages, and is charged once.
    charged_at: Option<Time>,
    /// `NEVER` while a ping is out.
    next_ping: Time,
    last_ping: Time,
    since: Time,
    distrusted_until: Option<Time>,
    pause: Duration,
    /// Since the last answer.
    pings: u32,
    /// When there was last reason to think that it works.
    hoped_at: Time,
    /// Its health says nothing of its interface.
    is_peers_fault: bool,
}

impl Recovery {
    /// Whether it has failed for longer than `lnet_recovery_limit`. Routes depend on a gateway's pings.
    fn is_given_up(
        &self,
        path: Path,
        topology: &Topology,
        parameters: &Parameters,
        now: Time,
    ) -> bool {
        let limit = parameters.recovery_limit;
        !limit.is_zero()
            && now > self.hoped_at + limit
            && path != Path::own(path.ni)
            && topology.gateway_named(path.hop).is_none()
    }
}

/// A path that is not here works, and has its full health.
#[derive(Debug, Default)]
pub(crate) struct Health {
    paths: BTreeMap<Path, Recovery>,
    /// Each path that has no ping out, by its `next_ping`.
    pings: BTreeSet<(Time, Path)>,
}

/// What is known.
impl Health {
    pub(crate) fn recovering(&self) -> impl Iterator<Item = Path> {
        self.paths.keys().copied()
    }

    pub(crate) fn is_recovering(&self, path: Path) -> bool {
        self.paths.contains_key(&path)
    }

    /// Its condition and health, whatever the state of its link.
    pub(crate) fn state(&self, path: Path) -> (Condition, u32) {
        let state = self.paths.get(&path).map(|one| (one.condition, one.health));
        state.unwrap_or((Condition::Working, FULL_HEALTH))
    }

    pub(crate) fn is_distrusted(&self, path: Path) -> bool {
        (self.paths.get(&path)).is_some_and(|one| one.distrusted_until.is_some())
    }

    /// Why it last failed, until a ping gets through.
    pub(crate) fn failure(&self, path: Path) -> Option<&Error> {
        self.paths.get(&path)?.cause.as_ref()
    }

    /// The same, if it is down.
    pub(crate) fn outage(&self, path: Path) -> Option<&Error> {
        self.failure(path)
            .filter(|_| self.state(path).0 == Condition::Down)
    }

    pub(crate) fn is_working(&self, path: Path, interfaces: &Interfaces) -> bool {
        interfaces[path.ni].link.is_ok() && self.failure(path).is_none()
    }

    pub(crate) fn of_path(&self, path: Path, interfaces: &Interfaces) -> u32 {
        self.state(path).1 * u32::from(interfaces[path.ni].link.is_ok())
    }

    /// That of the best path to one NID of a peer, from the interfaces that are up.
    pub(crate) fn of_peer(&self, hop: ProcessId, interfaces: &Interfaces) -> u32 {
        if interfaces.has_name(hop) {
            return self.state(Path::new(NiId::LOOPBACK, hop)).1;
        }
        let up = (interfaces.reaching(hop.nid())).filter(|&ni| interfaces[ni].link.is_ok());
        let best = up.map(|ni| self.state(Path { ni, hop }).1).max();
        best.unwrap_or(FULL_HEALTH)
    }

    /// That of the best path through an interface, or its own if that is less.
    pub(crate) fn of_interface(&self, ni: NiId, peers: &Peers, interfaces: &Interfaces) -> u32 {
        let paths = self
            .known_paths(peers)
            .filter(|path| path.ni == ni && !path.is_own());
        let health = |path| {
            let telling = self.paths.get(&path).filter(|one| !one.is_peers_fault);
            telling.map_or(FULL_HEALTH, |one| one.health)
        };
        let best = paths.map(health).max().unwrap_or(FULL_HEALTH);
        best.min(health(Path::own(ni))) * u32::from(interfaces[ni].link.is_ok())
    }

    pub(crate) fn recoveries(
        &self,
        topology: &Topology,
        parameters: &Parameters,
        now: Time,
    ) -> Vec<RecoveryInfo> {
        let pinged = (self.paths.iter())
            .filter(|&(&path, one)| !one.is_given_up(path, topology, parameters, now));
        let describe = |(path, one): (&Path, &Recovery)| RecoveryInfo {
            via: topology.interfaces[path.ni].nid,
            peer: Some(path.hop.nid()).filter(|&nid| nid != Nid::LOOPBACK),
            pings: one.pings,
            next_ping: if one.next_ping == Time::NEVER {
                Duration::ZERO
            } else {
                one.next_ping.since(now)
            },
        };
        pinged.map(describe).collect()
    }

    /// Those that are in use or recovering.
    pub(crate) fn known_paths(&self, peers: &Peers) -> impl Iterator<Item = Path> {
        (peers.iter().map(|(_, peer)| peer.path())).chain(self.recovering())
    }

    /// Whether any path to a gateway is worth a try.
    pub(crate) fn reach(&self, gateway: ProcessId, topology: &Topology) -> Reach {
        let failures = (topology.paths_to(gateway))
            .map(|path| (topology.interfaces[path.ni].link.as_ref().err()).or(self.outage(path)));
        match failures.reduce(|first, next| next.and(first)) {
            None => Reach::NoInterface,
            Some(Some(cause)) => Reach::Down(cause.clone()),
            Some(None) => Reach::Possible,
        }
    }
}

/// Failures and pings.
impl Health {
    /// One that is new has its ping at once.
    fn recovery(&mut self, path: Path, clock: &mut Clock) -> &mut Recovery {
        self.paths.entry(path).or_insert_with(|| {
            clock.wake_now();
            self.pings.insert((clock.now, path));
            Recovery {
                condition: Condition::Working,
                health: FULL_HEALTH,
                cause: None,
                charged_at: None,
                next_ping: clock.now,
                last_ping: Time::default(),
                since: clock.now,
                distrusted_until: None,
                pause: Duration::ZERO,
                pings: 0,
                hoped_at: clock.now,
                is_peers_fault: false,
            }
        })
    }

    /// Has a path pinged soon, unless that is in hand.
    pub(crate) fn check(&mut self, path: Path, clock: &mut Clock) {
        self.recovery(path, clock);
    }

    /// There is reason to think that a path is back, or need to know.
    pub(crate) fn hurry(&mut self, path: Path, clock: &mut Clock) {
        let recovery = self.paths.get_mut(&path);
        if let Some(one) = recovery.filter(|one| one.next_ping != Time::NEVER) {
            one.hoped_at = clock.now;
            let due = one.next_ping.min(one.last_ping + HURRIED_PAUSE);
            self.plan_ping(path, due);
            clock.wake_at(due);
        }
    }

    fn plan_ping(&mut self, path: Path, due: Time) {
        let one = self.paths.get_mut(&path).expect("it is recovering");
        self.pings
            .remove(&(std::mem::replace(&mut one.next_ping, due), path));
        self.pings
            .extend((due != Time::NEVER).then_some((due, path)));
    }

    fn remove(&mut self, path: Path) {
        self.plan_ping(path, Time::NEVER);
        self.paths.remove(&path);
    }

    /// Something has come by a path. Returns whether it was down, and is now worth a try.
    #[inline]
    pub(crate) fn revive(&mut self, path: Path, clock: &mut Clock) -> bool {
        let Some(one) = (self.paths.get_mut(&path)).filter(|one| one.condition == Condition::Down)
        else {
            return false;
        };
        one.condition = Condition::Broken;
        self.hurry(path, clock);
        true
    }

    /// Recovery pings then raise it as usual. Full health ends a recovery.
    pub(crate) fn set(&mut self, path: Path, health: u32, clock: &mut Clock) {
        self.recovery(path, clock).health = health;
        if health == FULL_HEALTH {
            self.remove(path);
        } else {
            self.hurry(path, clock);
        }
    }

    /// What a path has lost is known to be its peer's doing.
    pub(crate) fn blame_peer(&mut self, path: Path) {
        if let Some(one) = self.paths.get_mut(&path) {
            one.is_peers_fault = true;
        }
    }

    /// A path is being left for its silence.
    pub(crate) fn distrust(&mut self, path: Path, clock: &mut Clock) {
        self.recovery(path, clock).distrusted_until = Some(clock.now + DISTRUST);
    }

    /// Charges a failure, and returns whether the path's condition has become worse.
    pub(crate) fn lower(
        &mut self,
        path: Path,
        (condition, cause): (Condition, &Error),
        parameters: &Parameters,
        clock: &mut Clock,
    ) -> bool {
        let one = self.recovery(path, clock);
        if one.charged_at.replace(clock.now) != Some(clock.now) {
            one.health = one.health.saturating_sub(parameters.sensitivity);
        }
        let is_worse = condition > one.condition;
        if is_worse {
            (one.condition, one.cause) = (condition, Some(cause.clone()));
        }
        is_worse
    }

    /// Takes the result of a ping. `drift` is the share of the pause to wait after a failure.
    pub(crate) fn pinged(
        &mut self,
        path: Path,
        (result, drift): (Result<(), &Error>, f64),
        parameters: &Parameters,
        clock: &mut Clock,
    ) {
        let one = self.recovery(path, clock);
        let most = parameters.max_recovery_interval;
        // No message waits for the node's pings to itself, so they keep a kernel's slower pace.
        let (least, mending) = match parameters.recovery_interval {
            interval if path.is_own() => (most.min(interval * 2), interval),
            interval => (interval, MENDING_PAUSE),
        };
        let pause = if let Err(cause) = result {
            (one.cause, one.pause) = (Some(cause.clone()), (one.pause * 2).clamp(least, most));
            one.pause.mul_f64(drift)
        } else {
            (one.condition, one.cause, one.pause) = (Condition::Working, None, Duration::ZERO);
            one.distrusted_until.take_if(|until| *until <= clock.now);
            let distrust = one.distrusted_until.unwrap_or_default().since(clock.now);
            one.health += parameters.sensitivity * u32::from(distrust.is_zero());
            (one.pings, one.hoped_at) = (0, clock.now);
            mending.max(distrust)
        };
        one.last_ping = clock.now;
        let is_uncounted = parameters.sensitivity == 0 && !path.is_own();
        if result.is_ok() && (one.health >= FULL_HEALTH || is_uncounted) {
            return self.remove(path);
        }
        self.plan_ping(path, clock.now + pause);
        clock.wake_at(clock.now + pause);
    }

    /// A ping could not be sent, which is nothing against the path.
    pub(crate) fn postpone(&mut self, path: Path, parameters: &Parameters, clock: &mut Clock) {
        let due = clock.now + parameters.recovery_interval;
        self.recovery(path, clock);
        self.plan_ping(path, due);
        clock.wake_at(due);
    }

    pub(crate) fn due(&self, now: Time) -> Vec<Path> {
        let due = self.pings.iter().take_while(|(due, _)| *due <= now);
        due.map(|&(_, path)| path).collect()
    }

    pub(crate) fn next_ping(&self) -> Time {
        self.pings.first().map_or(Time::NEVER, |&(due, _)| due)
    }

    /// Whether to ping a path that is [due](Self::due). A peer that has gone altogether is forgotten
    /// instead, and left in peace until it is wanted again.
    pub(crate) fn start_ping(
        &mut self,
        path: Path,
        (topology, peers): (&Topology, &Peers),
        parameters: &Parameters,
        now: Time,
    ) -> bool {
        let is_in_use = |other: Path| {
            // One that has only fallen silent still has its messages, which need another path.
            let is_unknown = |one: &Recovery| {
                one.next_ping == Time::NEVER
                    && one.cause.is_some()
                    && one.condition != Condition::Silent
            };
            peers.find(other).is_some() && !self.paths.get(&other).is_some_and(is_unknown)
        };
        let is_recent = now < self.paths[&path].since + DETOUR_PATIENCE;
        let is_wanted = path == Path::own(path.ni)
            || topology.interfaces.has_name(path.hop)
            || topology.interfaces[path.ni].reaches(path.hop.nid())
                && topology.directory.successor(path.hop).is_none()
                && (is_recent && topology.has_routed_path(path.hop)
                    || topology.gateway_named(path.hop).is_some()
                    || topology.paths_to(path.hop).any(is_in_use));
        let one = self.paths.get_mut(&path).expect("it is recovering");
        if !is_wanted {
            self.remove(path);
            false
        } else if one.is_given_up(path, topology, parameters, now) {
            // It keeps its health, and is looked at again in case its peer has gone.
            self.plan_ping(path, now + parameters.max_recovery_interval);
            false
        } else {
            one.pings += 1;
            self.plan_ping(path, Time::NEVER);
            true
        }
    }

    /// An interface has been removed, and another may get its number.
    pub(crate) fn forget(&mut self, ni: NiId) {
        self.paths.retain(|path, _| path.ni != ni);
        self.pings.retain(|(_, path)| path.ni != ni);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{add_route, clock, id, path, topology, unreachable};

    #[test]
    fn a_failure_costs_once_and_pings_restore_it() {
        let (mut health, mut clock, parameters) =
            (Health::default(), clock(), Parameters::default());
        let (path, cause) = (path(1, "7@tcp"), unreachable());
        let mut charge = |to| health.lower(path, (to, &cause), &parameters, &mut clock);
        let worsened = [Condition::Broken, Condition::Down, Condition::Broken].map(&mut charge);
        assert_eq!(worsened, [true, true, false]);
        assert_eq!(health.state(path), (Condition::Down, 900));

        let pauses = [(); 4].map(|()| {
            health.pinged(path, (Err(&cause), 1.0), &parameters, &mut clock);
            health.next_ping().since(clock.now).as_secs()
        });
        assert_eq!(pauses, [1, 2, 4, 4]);
        health.pinged(path, (Ok(()), 1.0), &parameters, &mut clock);
        assert!(!health.is_recovering(path));
    }

    #[test]
    fn a_gateway_is_pinged_for_ever_and_a_peer_that_has_gone_is_not() {
        let (mut health, mut clock, mut topology) =
            (Health::default(), clock(), topology(&["1@tcp"]));
        let peers = Peers::new(id("1@tcp"), 1);
        add_route(&mut topology, "o2ib", "9@tcp", 0);
        let paths = ["7@tcp", "9@tcp"].map(|hop| path(1, hop));
        paths
            .iter()
            .for_each(|&path| health.check(path, &mut clock));
        assert_eq!(health.due(clock.now), paths);
        let pinged = paths.map(|path| {
            health.start_ping(path, (&topology, &peers), &Parameters::default(), clock.now)
        });
        assert_eq!(pinged, [false, true]);
        assert!(health.recovering().eq([paths[1]]) && health.due(clock.now).is_empty());
    }

    #[test]
    fn a_gateway_is_down_only_when_every_path_to_it_is() {
        let (mut health, topology) = (Health::default(), topology(&["1@tcp", "2@tcp"]));
        for (ni, is_down) in [(1, false), (2, true)] {
            let failure = (Condition::Down, &unreachable());
            health.lower(
                path(ni, "9@tcp"),
                failure,
                &Parameters::default(),
                &mut clock(),
            );
            let reach = health.reach(id("9@tcp"), &topology);
            assert_eq!(matches!(reach, Reach::Down(_)), is_down);
        }
    }
}
