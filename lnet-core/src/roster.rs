//! Which of a node's workers owns which neighbour.
//!
//! Workers take its lock when a path is made or forgotten. Each path remembers the answer.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::OnceLock;
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use crate::{Net, ProcessId, Time};

/// How long a peer that has been given to a worker counts as its load without a path.
const RESERVATION: Duration = Duration::from_secs(5);
/// Past this many, the peers that are not in use are forgotten.
const REMEMBERED: usize = 1 << 16;
/// The rank of a gateway.
const PINNED: u64 = 0;

/// What the workers of one node share.
#[derive(Debug)]
pub struct Roster {
    /// What each worker puts in its handles.
    seeds: Box<[OnceLock<u64>]>,
    books: Mutex<Books>,
}

#[derive(Clone, Copy, Debug)]
struct Tenancy {
    worker: u16,
    /// When the NIDs of one peer turn out to have several owners, the lowest keeps them all.
    rank: u64,
    paths: u32,
    is_reserved: bool,
}

#[derive(Debug, Default)]
struct Books {
    tenancies: HashMap<ProcessId, Tenancy, FixedState>,
    /// Each worker's peers that are in use.
    loads: Vec<u32>,
    has_left: Vec<bool>,
    reservations: VecDeque<(Time, ProcessId)>,
    last_rank: u64,
    /// Where the search for the least load starts, so that equals take turns.
    turn: usize,
    purge_at: usize,
    heard: BTreeMap<Net, Time>,
    last_move: Time,
}

impl Roster {
    /// For this many workers, at least one.
    pub fn new(workers: u16) -> Self {
        let books = Books {
            loads: vec![0; workers.into()],
            has_left: vec![false; workers.into()],
            purge_at: REMEMBERED,
            ..Books::default()
        };
        Self {
            seeds: (0..workers).map(|_| OnceLock::new()).collect(),
            books: Mutex::new(books),
        }
    }

    pub(crate) fn workers(&self) -> u16 {
        self.seeds.len() as u16
    }

    pub(crate) fn enter(&self, worker: u16, seed: u64) {
        self.seeds[usize::from(worker)].get_or_init(|| seed);
    }

    pub(crate) fn worker_with_seed(&self, seed: u64) -> Option<u16> {
        let found = self.seeds.iter().position(|one| one.get() == Some(&seed));
        found.map(|worker| worker as u16)
    }

    /// A peer that has no owner goes to `taker`, or else to the worker that has fewest.
    pub(crate) fn owner(&self, id: ProcessId, taker: Option<u16>, now: Time) -> u16 {
        self.books.lock().owner(id, taker, now)
    }

    /// The same, for a path that has been made.
    pub(crate) fn hold(&self, id: ProcessId, taker: Option<u16>, now: Time) -> u16 {
        let mut books = self.books.lock();
        let worker = books.owner(id, taker, now);
        books.edit(id, |one| {
            (one.paths, one.is_reserved) = (one.paths + 1, false)
        });
        worker
    }

    pub(crate) fn release(&self, id: ProcessId) {
        self.books.lock().edit(id, |one| one.paths -= 1);
    }

    /// Gives all of one peer's NIDs one owner: the first worker if it is a gateway. Returns
    /// whether any NID has left another.
    pub(crate) fn unite(&self, ids: &[ProcessId], is_gateway: bool, now: Time) -> bool {
        let mut books = self.books.lock();
        let known = ids.iter().filter_map(|id| books.tenancies.get(id));
        let (rank, worker) = match known.map(|one| (one.rank, one.worker)).min() {
            _ if is_gateway => (PINNED, books.first_worker()),
            Some(eldest) => eldest,
            None => (books.last_rank + 1, books.owner(ids[0], None, now)),
        };
        let mut has_moved = false;
        for &id in ids {
            has_moved |= books.owner(id, Some(worker), now) != worker;
            books.edit(id, |one| (one.worker, one.rank) = (worker, rank));
        }
        if has_moved {
            books.last_move = books.last_move.max(now + RESERVATION);
        }
        has_moved
    }

    /// No peer has been heard by two workers since this time. It allows for a worker that is slow to
    /// let go.
    pub(crate) fn last_move(&self) -> Time {
        self.books.lock().last_move
    }

    /// Gives a worker's peers to the first that is left.
    pub(crate) fn leave(&self, worker: u16) {
        let mut books = self.books.lock();
        books.has_left[usize::from(worker)] = true;
        books.last_move = Time::NEVER;
        let heir = books.first_worker();
        let all = books.tenancies.values_mut();
        (all.filter(|one| one.worker == worker)).for_each(|one| one.worker = heir);
        books.loads[usize::from(heir)] += std::mem::take(&mut books.loads[usize::from(worker)]);
    }

    /// By worker, whether it has shut down.
    pub(crate) fn who_has_left(&self) -> Vec<bool> {
        self.books.lock().has_left.clone()
    }

    /// Takes when one worker last heard anything on a network, and returns when any did.
    pub(crate) fn heard(&self, net: Net, at: Time) -> Time {
        let mut books = self.books.lock();
        let latest = books.heard.entry(net).or_default();
        *latest = at.max(*latest);
        *latest
    }
}

impl Tenancy {
    fn load(&self) -> u32 {
        u32::from(self.paths > 0 || self.is_reserved)
    }
}

impl Books {
    fn owner(&mut self, id: ProcessId, taker: Option<u16>, now: Time) -> u16 {
        if let Some(known) = self.tenancies.get(&id) {
            return known.worker;
        }
        self.tidy(now);
        let taker = taker.filter(|&worker| !self.has_left[usize::from(worker)]);
        let worker = taker.unwrap_or_else(|| self.least_loaded());
        self.last_rank += 1;
        let tenancy = Tenancy {
            worker,
            rank: self.last_rank,
            paths: 0,
            is_reserved: true,
        };
        self.tenancies.insert(id, tenancy);
        self.loads[usize::from(worker)] += 1;
        self.reservations.push_back((now + RESERVATION, id));
        worker
    }

    fn edit(&mut self, id: ProcessId, change: impl FnOnce(&mut Tenancy)) {
        if let Some(tenancy) = self.tenancies.get_mut(&id) {
            self.loads[usize::from(tenancy.worker)] -= tenancy.load();
            change(tenancy);
            self.loads[usize::from(tenancy.worker)] += tenancy.load();
        }
    }

    fn tidy(&mut self, now: Time) {
        while let Some(&(_, id)) = self.reservations.front().filter(|(end, _)| *end <= now) {
            self.reservations.pop_front();
            self.edit(id, |one| one.is_reserved = false);
        }
        if self.tenancies.len() >= self.purge_at {
            (self.tenancies).retain(|_, one| one.load() > 0 || one.rank == PINNED);
            self.purge_at = REMEMBERED.max(2 * self.tenancies.len());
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
        crate::Nid::new(address, Net::O2IB).into()
    }

    #[test]
    fn peers_that_come_and_go_do_not_skew_those_that_stay() {
        let roster = Roster::new(3);
        let stay = [0, 1, 2].map(|number| {
            for passer in [10 + number, 20 + number] {
                roster.hold(id(passer), None, START);
                roster.release(id(passer));
            }
            roster.hold(id(number), None, START)
        });
        assert!([0, 1, 2].iter().all(|worker| stay.contains(worker)));
    }

    #[test]
    fn a_burst_is_spread_before_any_has_connected_and_a_promise_runs_out() {
        let roster = Roster::new(2);
        (0..2).for_each(|number| _ = roster.owner(id(number), Some(0), START));
        let burst = [2, 3, 4, 5].map(|number| roster.owner(id(number), None, START));
        assert_eq!(burst, [1, 1, 0, 1]);
        roster.hold(id(6), Some(1), START + RESERVATION);
        assert_eq!(roster.books.lock().loads, [0, 1]);
        assert_eq!(roster.owner(id(2), Some(0), START + RESERVATION), 1);
    }

    #[test]
    fn the_eldest_owner_gets_all_of_a_peers_nids_unless_it_is_a_gateway() {
        let roster = Roster::new(3);
        roster.hold(id(2), Some(2), START);
        roster.hold(id(1), Some(1), START);
        let all = [id(1), id(2), id(3)];
        let owners = || all.map(|id| roster.owner(id, None, START));
        assert!(roster.unite(&all, false, START) && !roster.unite(&all, false, START));
        assert_eq!(owners(), [2; 3]);
        assert!(roster.unite(&all[2..], true, START) && roster.unite(&all, false, START));
        assert_eq!(owners(), [0; 3]);
        roster.leave(0);
        assert_eq!(roster.owner(id(2), None, START), 1);
        assert_eq!(roster.books.lock().loads, [0, 3, 0]);
    }

    #[test]
    fn only_peers_in_use_are_remembered_without_limit() {
        let roster = Roster::new(2);
        roster.hold(id(0), Some(1), START);
        for number in 1..=REMEMBERED as u32 {
            roster.owner(id(number), None, START + RESERVATION * number);
        }
        assert_eq!(roster.books.lock().tenancies.len(), 2);
        assert_eq!(roster.owner(id(0), Some(0), START), 1);
    }
}
