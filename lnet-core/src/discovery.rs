//! When to ping a peer for its NIDs, and what each has been told of ours (Lustre: `lnet/lnet/peer.c`).
//!
//! A node with several NIDs pings each new peer and pushes to it, as a kernel does. So one with a
//! single NID has nothing to start: it only answers. No message is held for discovery; until a push
//! is acknowledged, they all leave by one interface.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use foldhash::fast::FixedState;

use crate::clock::Clock;
use crate::directory::Directory;
use crate::peer::{Path, Peers};
use crate::topology::Topology;
use crate::{ProcessId, Time};

/// The least and the most between looks at a path on which nothing has passed yet.
const CONNECTING_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_secs(2)];
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// A peer behind a router can restart unseen, so it is told again this often while in use...
const REFRESH: Duration = Duration::from_secs(300);
/// ...and forgotten after this long.
const LIFETIME: Duration = Duration::from_secs(900);
const MAX_NIDS: usize = 1 << 18;

/// How far discovery has come with one NID of a peer.
#[derive(Clone, Copy, Debug, Default)]
struct State {
    /// The sequence number of the last push that it acknowledged.
    acknowledged: u32,
    /// That of the last push sent to it.
    sent: u32,
    /// When it last pushed.
    pushed_at: Option<Time>,
    next_ping: Time,
    expires: Time,
}

#[derive(Debug)]
pub(crate) struct Discovery {
    /// Whether to learn peers' NIDs, and to ask them to learn ours.
    pub(crate) is_enabled: bool,
    states: HashMap<ProcessId, State, FixedState>,
    /// Paths whose peers are to be discovered once they are connected, and since when.
    connecting: BTreeMap<Path, Time>,
    /// Peers that are to be pinged now.
    due: Vec<ProcessId>,
    /// Those whose discovery failed, and when to try again.
    retries: VecDeque<(Time, ProcessId)>,
    /// The NIDs that peers have given up and that have been pinged since this time.
    former_checked: (Time, BTreeSet<ProcessId>),
    next_sweep: Time,
}

impl Discovery {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            is_enabled: true,
            states: HashMap::with_hasher(FixedState::with_seed(seed)),
            connecting: BTreeMap::new(),
            due: Vec::new(),
            retries: VecDeque::new(),
            former_checked: Default::default(),
            next_sweep: Time::NEVER,
        }
    }

    #[inline(always)]
    pub(crate) fn has_nids_to_tell(&self, topology: &Topology) -> bool {
        self.is_enabled && topology.interfaces.ids().len() > 1
    }

    /// Whether a neighbour may have NIDs that the node is about to ask for.
    #[inline(never)]
    pub(crate) fn has_yet_to_learn(&self, peer: ProcessId, topology: &Topology) -> bool {
        self.has_nids_to_tell(topology)
            && topology
                .directory
                .get(peer)
                .is_none_or(|one| !one.multi_rail)
            && self.states.get(&peer).is_none_or(|one| one.sent == 0)
    }

    /// The sequence number of the newest list of our NIDs that a peer is known to have.
    pub(crate) fn acknowledged(&self, peer: ProcessId, directory: &Directory) -> u32 {
        match directory.get(peer) {
            Some(record) if record.multi_rail && record.configured => u32::MAX,
            _ => self.states.get(&peer).map_or(0, |state| state.acknowledged),
        }
    }

    /// Changes what is known of a peer, under each of its NIDs.
    fn update(
        &mut self,
        peer: ProcessId,
        topology: &Topology,
        clock: &mut Clock,
        change: impl Fn(&mut State),
    ) {
        let mut state = self.states.get(&peer).copied().unwrap_or_default();
        state.expires = clock.now + LIFETIME;
        change(&mut state);
        for name in topology.directory.names(peer) {
            if self.states.len() < MAX_NIDS || self.states.contains_key(&name) {
                self.states.insert(name, state);
            }
        }
        self.next_sweep = self.next_sweep.min(state.expires);
        clock.wake_at(self.next_sweep);
    }

    /// A peer has said what its NIDs are.
    pub(crate) fn heard_from(&mut self, peer: ProcessId, topology: &Topology, clock: &mut Clock) {
        self.update(peer, topology, clock, |_| {});
    }

    pub(crate) fn push_received(
        &mut self,
        peer: ProcessId,
        topology: &Topology,
        clock: &mut Clock,
    ) {
        let now = clock.now;
        self.update(peer, topology, clock, |state| state.pushed_at = Some(now));
    }

    /// If so, the answer to a ping that was sent then may be older than what the peer has pushed.
    pub(crate) fn has_pushed_since(
        &self,
        peer: ProcessId,
        time: Time,
        directory: &Directory,
    ) -> bool {
        let peer = directory.successor(peer).unwrap_or(peer);
        (self.states.get(&peer)).is_some_and(|state| state.pushed_at >= Some(time))
    }

    /// By the time a peer is back, it may be another process, which has been told nothing.
    pub(crate) fn forget(&mut self, peer: ProcessId, directory: &Directory) {
        for name in directory.names(peer) {
            self.states.remove(&name);
        }
    }

    /// A peer that has lost one rail may have restarted, and its other connections only seem alive. So it
    /// is told again. All rails stay in use meanwhile.
    pub(crate) fn doubt(&mut self, peer: ProcessId, directory: &Directory) {
        for name in directory.names(peer) {
            if let Some(state) = self.states.get_mut(&name) {
                (state.next_ping, state.sent) = (Time::default(), 0);
            }
        }
    }

    /// A path has been made, or has lost its connection. Its peer is pinged once something has passed.
    pub(crate) fn expect(&mut self, path: Path, topology: &Topology, clock: &mut Clock) {
        if self.has_nids_to_tell(topology) {
            self.connecting.insert(path, clock.now);
            clock.wake_now();
        }
    }

    /// A message goes to or comes from a peer behind a router.
    pub(crate) fn meet_remote(&mut self, peer: ProcessId, topology: &Topology, clock: &mut Clock) {
        if topology.directory.successor(peer).is_some() {
            self.check_former(peer, clock);
        } else if self.has_nids_to_tell(topology) && self.queue_ping(peer, topology, clock) {
            clock.wake_now();
        }
    }

    /// A NID that a peer has given up is in use. It is pinged now and then, since another may have taken it.
    pub(crate) fn check_former(&mut self, former: ProcessId, clock: &mut Clock) {
        if clock.now >= self.former_checked.0 + RETRY_PAUSE {
            self.former_checked = (clock.now, BTreeSet::new());
        }
        if self.former_checked.1.insert(former) {
            self.due.push(former);
            clock.wake_now();
        }
    }

    /// Starts or stops discovery, and returns whether that is a change. Peers are then told anew.
    pub(crate) fn set_enabled(&mut self, is_enabled: bool) -> bool {
        let has_changed = std::mem::replace(&mut self.is_enabled, is_enabled) != is_enabled;
        if has_changed {
            self.states
                .values_mut()
                .for_each(|one| one.acknowledged = 0);
        }
        has_changed
    }

    /// Returns whether it was time to ping a peer. If so, it will not be again for a while.
    fn queue_ping(&mut self, peer: ProcessId, topology: &Topology, clock: &mut Clock) -> bool {
        let is_due = match self.states.get(&peer) {
            Some(state) => state.next_ping <= clock.now,
            None => self.states.len() < MAX_NIDS,
        };
        if is_due {
            let next = clock.now + REFRESH;
            self.update(peer, topology, clock, |state| {
                (state.next_ping, state.sent) = (next, 0)
            });
            self.due.push(peer);
        }
        is_due
    }

    /// The peers to ping now.
    pub(crate) fn take_due(
        &mut self,
        topology: &Topology,
        peers: &Peers,
        clock: &mut Clock,
    ) -> Vec<ProcessId> {
        while let Some(&(due, peer)) = self.retries.front()
            && clock.is_due(due)
        {
            self.retries.pop_front();
            if self.has_nids_to_tell(topology) && peers.has_path_to(peer, topology) {
                self.queue_ping(peer, topology, clock);
            }
        }
        for (path, since) in std::mem::take(&mut self.connecting) {
            match peers.find(path) {
                Some(peer) if peers[peer].is_proven() => {
                    self.queue_ping(path.hop, topology, clock);
                }
                Some(_) => {
                    let [least, most] = CONNECTING_PAUSES;
                    self.connecting.insert(path, since);
                    clock.wake_at(clock.now + (clock.now.since(since) / 4).clamp(least, most));
                }
                None => {}
            }
        }
        std::mem::take(&mut self.due)
    }

    /// Forgets the peers behind routers that have not been heard of for long.
    pub(crate) fn sweep(&mut self, topology: &mut Topology, peers: &Peers, clock: &mut Clock) {
        if !clock.is_due(self.next_sweep) {
            return;
        }
        let old = (self.states.iter()).filter(|(_, state)| state.expires <= clock.now);
        let gone = old
            .map(|(&id, _)| id)
            .filter(|&id| !peers.has_path_to(id, topology));
        for id in gone.collect::<Vec<_>>() {
            self.forget_gone(id, topology);
        }
        self.next_sweep = if self.states.is_empty() {
            Time::NEVER
        } else {
            clock.now + REFRESH
        };
        clock.wake_at(self.next_sweep);
    }

    /// The owner of a NID stays in the directory, as a kernel remembers it. `U` processes come and go.
    pub(crate) fn forget_gone(&mut self, id: ProcessId, topology: &mut Topology) {
        self.forget(id, &topology.directory);
        let id = topology.directory.successor(id).unwrap_or(id);
        topology.directory.forget_all_former(id);
        let is_transient = topology.is_transient(id);
        let record = topology.directory.get(id);
        if let Some(record) = record.filter(|record| is_transient && !record.configured) {
            let _ = topology.directory.remove(record.primary, &[]);
        }
    }

    /// A neighbour whose ping or push failed is tried again, for as long as it stays connected.
    pub(crate) fn failed(&mut self, peer: ProcessId, topology: &Topology, clock: &mut Clock) {
        if self.states.contains_key(&peer) {
            let next = clock.now + RETRY_PAUSE;
            self.update(peer, topology, clock, |state| {
                (state.next_ping, state.sent) = (next, 0)
            });
            self.retries.push_back((next, peer));
            clock.wake_at(next);
        }
    }

    /// Whether a peer that has answered a ping is owed a push of this `sequence`. A gateway always is, so
    /// that it will push in turn when it drains.
    pub(crate) fn owes_push(&self, peer: ProcessId, sequence: u32, topology: &Topology) -> bool {
        self.states.get(&peer).map_or(0, |state| state.sent) < sequence
            && (self.has_nids_to_tell(topology) || topology.gateway_named(peer).is_some())
    }

    pub(crate) fn push_sent(
        &mut self,
        peer: ProcessId,
        sequence: u32,
        topology: &Topology,
        clock: &mut Clock,
    ) {
        let next = clock.now + REFRESH;
        self.update(peer, topology, clock, |state| {
            (state.sent, state.next_ping) = (sequence, next)
        });
    }

    pub(crate) fn push_acknowledged(
        &mut self,
        peer: ProcessId,
        sequence: u32,
        topology: &Topology,
        clock: &mut Clock,
    ) {
        let record = topology.directory.get(peer);
        if self.is_enabled && record.is_some_and(|record| record.uses_discovery) {
            self.update(peer, topology, clock, |state| {
                state.acknowledged = state.acknowledged.max(sequence)
            });
        }
    }

    /// Each peer that accepts pushes and is in touch, under a NID that the node can address.
    pub(crate) fn push_targets(&self, topology: &Topology, peers: &Peers) -> Vec<ProcessId> {
        let records = topology.directory.iter().filter(|record| record.multi_rail);
        let names = records.map(|record| topology.name_of(record.primary));
        (names.filter(|&id| peers.has_path_to(id, topology) || self.states.contains_key(&id)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{clock, id, path, ping_info, topology};

    #[test]
    fn only_a_node_with_several_nids_pings_and_only_once_something_has_passed() {
        for (nids, pings) in [(&["1@tcp"][..], 0), (&["1@tcp", "2@tcp"], 1)] {
            let (mut discovery, mut clock, topology) = (Discovery::new(1), clock(), topology(nids));
            let mut peers = Peers::new(id("1@tcp"), 1);
            let peer = peers.insert(path(1, "7@tcp"), &topology.interfaces);
            discovery.expect(path(1, "7@tcp"), &topology, &mut clock);
            assert!(discovery.take_due(&topology, &peers, &mut clock).is_empty());
            peers[peer].traffic.sent.put = 1;
            assert_eq!(
                discovery.take_due(&topology, &peers, &mut clock).len(),
                pings
            );

            discovery.failed(id("7@tcp"), &topology, &mut clock);
            assert!(discovery.take_due(&topology, &peers, &mut clock).is_empty());
            clock.now = clock.now + RETRY_PAUSE;
            assert_eq!(
                discovery.take_due(&topology, &peers, &mut clock).len(),
                pings
            );
        }
    }

    #[test]
    fn a_push_counts_for_all_of_a_peers_nids_until_it_is_forgotten() {
        let (mut discovery, mut clock) = (Discovery::new(1), clock());
        let (mut topology, peers) = (topology(&["1@tcp", "2@tcp"]), Peers::new(id("1@tcp"), 1));
        let (first, second) = (id("7@o2ib"), id("8@o2ib"));
        (topology.directory).learn(first, &ping_info(&["7@o2ib", "8@o2ib"]), true);
        assert!(discovery.owes_push(first, 3, &topology));
        discovery.push_sent(first, 3, &topology, &mut clock);
        assert!(!discovery.owes_push(second, 3, &topology));
        assert_eq!(discovery.acknowledged(second, &topology.directory), 0);
        discovery.push_acknowledged(first, 3, &topology, &mut clock);
        assert_eq!(discovery.acknowledged(second, &topology.directory), 3);
        clock.now = clock.now + LIFETIME;
        discovery.sweep(&mut topology, &peers, &mut clock);
        assert_eq!(discovery.acknowledged(second, &topology.directory), 0);
    }
}
