//! Finds the entries that a message might match, in the order they are tried.

use std::collections::HashMap;
use std::collections::hash_map::Entry as MapEntry;

use foldhash::fast::FixedState;

use crate::entry::MatchInfo;
use crate::{Entry, PORTALS, ProcessId};
use ulnet_memory::{Links, List};

#[derive(Clone, Copy, Debug, Default)]
struct Portal {
    /// Entries with ignore bits, which no hash can find.
    masked: List,
    /// How many entries each table has for this portal, so that an empty one is not searched.
    bound: u32,
    open: u32,
}

/// Keys hash only what this node chose, so a peer cannot make them collide.
type Table<K> = HashMap<K, List, FixedState>;

/// A table that is over half full grows at a moment that depends on its keys, long after a load has
/// become steady. This is over twice what a default load attaches.
const FIRST_BOUND: usize = 56;

#[derive(Debug)]
pub(crate) struct Portals {
    portals: [Portal; PORTALS as usize],
    /// Entries for exactly one sender.
    bound: Table<(u32, u64, ProcessId)>,
    /// Entries whose source has a wildcard.
    open: Table<(u32, u64)>,
    links: Links,
    /// The latest answer, while no entry has come or gone.
    last_found: (Question, u32),
}

/// All of a message that decides which entry it gets.
type Question = (u64, u32, ProcessId);

/// No message asks it.
const NOTHING_FOUND: (Question, u32) = ((0, u32::MAX, ProcessId::ANY), 0);

#[inline(always)]
fn question(info: &MatchInfo) -> Question {
    let portal = info.address.portal.min(PORTALS) << 1 | u32::from(info.is_put);
    (info.address.match_bits, portal, info.sender)
}

impl Portals {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            portals: [Portal::default(); PORTALS as usize],
            bound: Table::with_capacity_and_hasher(FIRST_BOUND, FixedState::with_seed(seed)),
            open: Table::with_hasher(FixedState::with_seed(seed)),
            links: Links::default(),
            last_found: NOTHING_FOUND,
        }
    }

    #[inline]
    pub(crate) fn insert(&mut self, entry: &Entry, slot: u32) {
        self.last_found = NOTHING_FOUND;
        let portal = &mut self.portals[entry.portal as usize];
        let list = if entry.ignore_bits != 0 {
            &mut portal.masked
        } else if entry.source.is_exact() {
            portal.bound += 1;
            let key = (entry.portal, entry.match_bits, entry.source);
            self.bound.entry(key).or_default()
        } else {
            portal.open += 1;
            let key = (entry.portal, entry.match_bits);
            self.open.entry(key).or_default()
        };
        if entry.at_head {
            self.links.push_front(list, slot)
        } else {
            self.links.push_back(list, slot)
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, entry: &Entry, slot: u32) {
        self.last_found = NOTHING_FOUND;
        let portal = &mut self.portals[entry.portal as usize];
        if entry.ignore_bits != 0 {
            self.links.remove(&mut portal.masked, slot);
        } else if entry.source.is_exact() {
            portal.bound -= 1;
            let key = (entry.portal, entry.match_bits, entry.source);
            unhash(&mut self.links, self.bound.entry(key), slot);
        } else {
            portal.open -= 1;
            let key = (entry.portal, entry.match_bits);
            unhash(&mut self.links, self.open.entry(key), slot);
        }
    }

    /// The same as [`find`](Self::find), quicker for a run of messages to one entry. `fits` may
    /// depend only on the [`Question`].
    #[inline(always)]
    pub(crate) fn find_again(
        &mut self,
        info: &MatchInfo,
        fits: impl Fn(u32, &MatchInfo) -> bool,
    ) -> Option<u32> {
        let (asked, slot) = self.last_found;
        if asked == question(info) {
            return Some(slot);
        }
        self.find_and_note(*info, fits)
    }

    #[inline(never)]
    fn find_and_note(
        &mut self,
        info: MatchInfo,
        fits: impl Fn(u32, &MatchInfo) -> bool,
    ) -> Option<u32> {
        let slot = self.find(&info, |slot| fits(slot, &info))?;
        self.last_found = (question(&info), slot);
        Some(slot)
    }

    /// The first entry on the message's portal for which `fits` holds.
    #[inline(always)]
    pub(crate) fn find(&self, info: &MatchInfo, fits: impl Fn(u32) -> bool) -> Option<u32> {
        let (index, bits) = (info.address.portal, info.address.match_bits);
        let portal = self.portals.get(index as usize)?;
        let search = |list: &List| self.links.find(*list, &fits);
        let mut found = portal.masked.first().and_then(|_| search(&portal.masked));
        if found.is_none() && portal.bound > 0 {
            let key = (index, bits, info.sender);
            found = self.bound.get(&key).and_then(search);
        }
        if found.is_none() && portal.open > 0 {
            found = self.open.get(&(index, bits)).and_then(search);
        }
        found
    }
}

#[inline]
fn unhash<K>(links: &mut Links, place: MapEntry<'_, K, List>, slot: u32) {
    let MapEntry::Occupied(mut place) = place else {
        unreachable!("a listed entry is in its table");
    };
    links.remove(place.get_mut(), slot);
    if place.get().first().is_none() {
        place.remove();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::header::Address;

    #[test]
    fn a_remembered_answer_lasts_only_while_it_is_right() {
        let sender = "192.0.2.1@o2ib".parse().unwrap();
        let info = |match_bits, is_put| MatchInfo {
            sender,
            address: Address {
                portal: 5,
                match_bits,
                offset: 0,
            },
            len: 0,
            is_put,
        };
        let (mut portals, entry) = (Portals::new(1), Entry::for_put(5, 7));
        let fits = |_, info: &MatchInfo| info.is_put;
        portals.insert(&entry, 1);
        assert_eq!(portals.find_again(&info(7, true), fits), Some(1));
        assert_eq!(portals.find_again(&info(7, false), fits), None);
        assert_eq!(portals.find_again(&info(8, true), fits), None);
        portals.insert(&entry.at_head(), 2);
        assert_eq!(portals.find_again(&info(7, true), fits), Some(2));
        portals.remove(&entry, 2);
        assert_eq!(portals.find_again(&info(7, true), fits), Some(1));
    }

    #[test]
    fn one_entry_of_100_000_is_examined() {
        let nid = "192.0.2.1@o2ib".parse().unwrap();
        let sender = |number: u32| ProcessId::new(nid, number);
        let layouts: [fn(u32, ProcessId) -> Entry; 3] = [
            |number, _| Entry::for_put(5, number.into()),
            |number, from| Entry::for_put(5, number.into()).source(from),
            |_, from| Entry::for_put(5, 7).source(from),
        ];
        for layout in layouts {
            let mut portals = Portals::new(1);
            (0..100_000).for_each(|slot| portals.insert(&layout(slot, sender(slot)), slot));
            for wanted in [0, 54_321, 99_999] {
                let info = MatchInfo {
                    sender: sender(wanted),
                    address: Address {
                        portal: 5,
                        match_bits: layout(wanted, sender(wanted)).match_bits,
                        offset: 0,
                    },
                    len: 0,
                    is_put: true,
                };
                let examined = Cell::new(0);
                let found = portals.find(&info, |slot| {
                    examined.set(examined.get() + 1);
                    slot == wanted
                });
                assert_eq!((found, examined.get()), (Some(wanted), 1));
            }
            (0..100_000).for_each(|slot| portals.remove(&layout(slot, sender(slot)), slot));
            assert!(portals.open.is_empty() && portals.bound.is_empty());
        }
    }
}
