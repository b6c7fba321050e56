//! Which of a node's workers owns which neighbour.
//!
//! Workers take its lock when a path is made or forgotten. Each path remembers the answer.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use ulnet_core::{Inboxes, Net, PeerOwners, ProcessId, Time};

/// How long a peer that has been given to a worker counts as its load without a path.
const RESERVATION: Duration = Duration::from_secs(5);
/// Past this many, the peers that are not in use are forgotten.
const REMEMBERED: usize = 1 << 16;
/// The rank of a gateway.
const PINNED: u64 = 0;

#[derive(Debug)]
pub(super) struct OwnerTable {
    /// What each worker puts in its handles.
    seeds: Box<[OnceLock<u64>]>,
    state: Mutex<State>,
    inboxes: Inboxes,
}

#[derive(Clone, Copy, Debug)]
struct Ownership {
    worker: u16,
    /// When the NIDs of one peer turn out to have several owners, the lowest keeps them all.
    rank: u64,
    paths: u32,
    is_reserved: bool,
    has_moved: bool,
}

#[derive(Debug, Default)]
struct State {
    peers: HashMap<ProcessId, Ownership, FixedState>,
    /// Each worker's peers that are in use.
    loads: Vec<u32>,
    has_left: Vec<bool>,
    reservations: VecDeque<(Time, ProcessId)>,
    last_rank: u64,
    /// Where the search for the least load starts, so that equals take turns.
    turn: usize,
    purge_at: usize,
    heard: BTreeMap<Net, Option<Time>>,
}

impl OwnerTable {
    pub(super) fn new(workers: usize) -> Self {
        let state = State {
            loads: vec![0; workers],
            has_left: vec![false; workers],
            purge_at: REMEMBERED,
            ..State::default()
        };
        Self {
            seeds: (0..workers).map(|_| OnceLock::new()).collect(),
            state: Mutex::new(state),
            inboxes: Inboxes::default(),
        }
    }

    /// The table as a worker sees it, whose handles have this seed, or as a listener does.
    pub(super) fn enter(self: &Arc<Self>, worker: Option<u16>, seed: u64) -> OwnView {
        worker.inspect(|&worker| _ = self.seeds[usize::from(worker)].set(seed));
        OwnView(self.clone(), worker)
    }

    /// A peer that has no owner goes to `taker`, or else to the worker that has fewest.
    pub(super) fn owner(&self, id: ProcessId, taker: Option<u16>, now: Time) -> u16 {
        self.state.lock().owner(id, taker, now)
    }

    /// The same, for a path that has been made.
    pub(super) fn hold(&self, id: ProcessId, taker: Option<u16>, now: Time) -> u16 {
        let mut state = self.state.lock();
        let worker = state.owner(id, taker, now);
        state.edit(id, |one| {
            (one.paths, one.is_reserved) = (one.paths + 1, false)
        });
        worker
    }

    pub(super) fn release(&self, id: ProcessId) {
        self.state.lock().edit(id, |one| one.paths -= 1);
    }

    /// Gives all of one peer's NIDs one owner: the first worker if it is a gateway. Returns
    /// whether any NID has left another.
    pub(super) fn unite(&self, ids: &[ProcessId], is_gateway: bool, now: Time) -> bool {
        let mut state = self.state.lock();
        let known = ids.iter().filter_map(|id| state.peers.get(id));
        let (rank, worker) = match known.map(|one| (one.rank, one.worker)).min() {
            _ if is_gateway => (PINNED, state.first_worker()),
            Some(eldest) => eldest,
            None => (state.last_rank + 1, state.owner(ids[0], None, now)),
        };
        let mut has_moved = false;
        for &id in ids {
            has_moved |= state.owner(id, Some(worker), now) != worker;
            state.edit(id, |one| {
                one.has_moved |= one.worker != worker;
                (one.worker, one.rank) = (worker, rank);
            });
        }
        has_moved
    }

    /// Gives a worker's peers to the first that is left.
    pub(super) fn leave(&self, worker: u16) {
        let mut state = self.state.lock();
        state.has_left[usize::from(worker)] = true;
        let successor = state.first_worker();
        let all = state.peers.values_mut();
        (all.filter(|one| one.worker == worker)).for_each(|one| one.worker = successor);
        state.loads[usize::from(successor)] +=
            std::mem::take(&mut state.loads[usize::from(worker)]);
    }

    /// Those that [`unite`](Self::unite) has taken from a worker.
    pub(super) fn moved_peers(&self) -> Vec<ProcessId> {
        let state = self.state.lock();
        let moved = state.peers.iter().filter(|(_, one)| one.has_moved);
        moved.map(|(&id, _)| id).collect()
    }

    /// By worker, whether it has shut down.
    pub(super) fn who_has_left(&self) -> Vec<bool> {
        self.state.lock().has_left.clone()
    }
}

/// The table, and the worker that asks it.
#[derive(Debug)]
pub(super) struct OwnView(Arc<OwnerTable>, Option<u16>);

impl OwnView {
    fn other(&self, worker: u16) -> Option<u16> {
        Some(worker).filter(|_| Some(worker) != self.1)
    }
}

impl PeerOwners for OwnView {
    fn owner(&self, id: ProcessId, claims: bool, now: Time) -> Option<u16> {
        self.other(self.0.owner(id, self.1.filter(|_| claims), now))
    }

    fn hold(&self, id: ProcessId, now: Time) -> Option<u16> {
        self.other(self.0.hold(id, self.1, now))
    }

    fn release(&self, id: ProcessId) {
        self.0.release(id);
    }

    fn unite(&self, ids: &[ProcessId], is_gateway: bool, now: Time) -> bool {
        self.0.unite(ids, is_gateway, now)
    }

    fn inboxes(&self) -> Inboxes {
        self.0.inboxes.clone()
    }

    fn heard(&self, net: Net, at: Option<Time>) -> Option<Time> {
        let mut state = self.0.state.lock();
        let latest = state.heard.entry(net).or_default();
        *latest = at.max(*latest);
        *latest
    }

    fn worker_with_seed(&self, seed: u64) -> Option<u16> {
        let mut seeds = self.0.seeds.iter();
        self.other(seeds.position(|one| one.get() == Some(&seed))? as u16)
    }
}

impl Ownership {
    fn load(&self) -> u32 {
        u32::from(self.paths > 0 || self.is_reserved)
    }
}

impl State {
    fn owner(&mut self, id: ProcessId, taker: Option<u16>, now: Time) -> u16 {
        if let Some(known) = self.peers.get(&id) {
            return known.worker;
        }
        self.tidy(now);
        let taker = taker.filter(|&worker| !self.has_left[usize::from(worker)]);
        let worker = taker.unwrap_or_else(|| self.least_loaded());
        self.last_rank += 1;
        let ownership = Ownership {
            worker,
            rank: self.last_rank,
            paths: 0,
            is_reserved: true,
            has_moved: false,
        };
        self.peers.insert(id, ownership);
        self.loads[usize::from(worker)] += 1;
        self.reservations.push_back((now + RESERVATION, id));
        worker
    }

    fn edit(&mut self, id: ProcessId, change: impl FnOnce(&mut Ownership)) {
        if let Some(ownership) = self.peers.get_mut(&id) {
            self.loads[usize::from(ownership.worker)] -= ownership.load();
            change(ownership);
            self.loads[usize::from(ownership.worker)] += ownership.load();
        }
    }

    fn tidy(&mut self, now: Time) {
        while let Some(&(_, id)) = self.reservations.front().filter(|(end, _)| *end <= now) {
            self.reservations.pop_front();
            self.edit(id, |one| one.is_reserved = false);
        }
        if self.peers.len() >= self.purge_at {
            (self.peers).retain(|_, one| one.load() > 0 || one.rank == PINNED);
            self.purge_at = REMEMBERED.max(2 * self.peers.len());
        }
    }

    fn least_loaded(&mut self) -> u16 {
        let count = self.loads.len();
        let in_turn = (self.turn..self.turn + count).map(|worker| worker % count);
        let least = in_turn.min_by_key(|&worker| (self.has_left[worker], self.loads[worker]));
        let least = least.expect("there is a worker");
        self.turn = least + 1;
        least as u16
    }

    fn first_worker(&self) -> u16 {
        self.has_left.iter().position(|left| !left).unwrap_or(0) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = Time(0);

    fn id(number: u32) -> ProcessId {
        let address = std::net::Ipv4Addr::from_bits(0x7f00_0000 + number);
        ulnet_core::Nid::new(address, Net::O2IB).into()
    }

    #[test]
    fn peers_that_come_and_go_do_not_skew_those_that_stay() {
        let table = OwnerTable::new(3);
        let stay = [0, 1, 2].map(|number| {
            for passer in [10 + number, 20 + number] {
                table.hold(id(passer), None, START);
                table.release(id(passer));
            }
            table.hold(id(number), None, START)
        });
        assert!([0, 1, 2].iter().all(|worker| stay.contains(worker)));
    }

    #[test]
    fn a_burst_is_spread_before_any_has_connected_and_a_promise_runs_out() {
        let table = OwnerTable::new(2);
        (0..2).for_each(|number| _ = table.owner(id(number), Some(0), START));
        let burst = [2, 3, 4, 5].map(|number| table.owner(id(number), None, START));
        assert_eq!(burst, [1, 1, 0, 1]);
        table.hold(id(6), Some(1), START + RESERVATION);
        assert_eq!(table.state.lock().loads, [0, 1]);
        assert_eq!(table.owner(id(2), Some(0), START + RESERVATION), 1);
    }

    #[test]
    fn the_eldest_owner_gets_all_of_a_peers_nids_unless_it_is_a_gateway() {
        let table = OwnerTable::new(3);
        table.hold(id(2), Some(2), START);
        table.hold(id(1), Some(1), START);
        let all = [id(1), id(2), id(3)];
        let owners = || all.map(|id| table.owner(id, None, START));
        assert!(table.unite(&all, false, START) && !table.unite(&all, false, START));
        assert_eq!(owners(), [2; 3]);
        assert!(table.unite(&all[2..], true, START) && table.unite(&all, false, START));
        assert_eq!(owners(), [0; 3]);
        table.leave(0);
        assert_eq!(table.owner(id(2), None, START), 1);
        assert_eq!(table.state.lock().loads, [0, 3, 0]);
    }

    #[test]
    fn only_peers_in_use_are_remembered_without_limit() {
        let table = OwnerTable::new(2);
        table.hold(id(0), Some(1), START);
        for number in 1..=REMEMBERED as u32 {
            table.owner(id(number), None, START + RESERVATION * number);
        }
        assert_eq!(table.state.lock().peers.len(), 2);
        assert_eq!(table.owner(id(0), Some(0), START), 1);
    }
}
