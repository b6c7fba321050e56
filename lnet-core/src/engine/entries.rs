//! Attaches entries, and matches messages to them.

use ulnet_memory::{Key, Memory};

use super::Core;
use super::delegation::Action;
use super::records::{Descriptor, Message, Purpose};
use super::send::no_such_portal;
use crate::entry::{Attached, Demand, Extent};
use crate::invalid;
use crate::{Entry, Error, Handle, Nid, PORTALS, ProcessId, Refused};

/// The most PUTs that wait on lazy portals. On o2ib their copies take at most 256 MiB.
const MAX_PARKED: u64 = 1 << 16;

pub(super) enum Match {
    /// The descriptor in this slot has given the message these bytes.
    Taken(u32, Extent),
    Nothing,
    Refused(&'static str),
    Park,
}

impl Core {
    /// Lets peers reach `memory`.
    #[inline]
    pub fn attach(&mut self, entry: Entry, memory: Memory) -> Result<Handle, Refused> {
        let len = match self.admit_entry(&entry, &memory) {
            Ok(len) => len,
            Err(error) => return Err(Refused { error, memory }),
        };
        if let Some(owner) = self.owner_of_source(entry.source) {
            return self.delegate(owner, Action::Attach(entry), memory);
        }
        let source = (entry.fail_with_source).then(|| self.path_to_watch(entry.source));
        let source = match source.transpose() {
            Ok(source) => source,
            Err(error) => return Err(Refused { error, memory }),
        };
        let (entry, len) = entry.as_attached(len);
        let key = self.list(entry, len, memory);
        self.stats.handles += 1;
        if let Some(timeout) = entry.timeout {
            (self.descriptor_deadlines).set(key.slot(), self.deadline(timeout));
        }
        if let Some(peer) = source {
            self.depend(key.slot(), peer);
        }
        if self.stats.parked > 0 {
            self.offer_parked(entry.portal, key.slot());
        }
        Ok(Handle(key))
    }

    #[inline]
    fn admit_entry(&self, entry: &Entry, memory: &Memory) -> Result<u32, Error> {
        let len = self.admit(memory, u32::MAX as usize, "an entry")?;
        if !(1..PORTALS).contains(&entry.portal) {
            return Err(no_such_portal(entry.portal));
        }
        if entry.threshold == Some(0) {
            return Err(invalid("an entry with threshold 0 could take no message"));
        }
        if let Some(max) = entry.max_size.filter(|&max| max > len) {
            return Err(invalid(format_args!(
                "max_size is {max}, more than the entry's {len} bytes"
            )));
        }
        self.check_queue(entry.queue)?;
        if entry.is_inbox {
            self.check_inbox(entry.queue, len)?;
        }
        Ok(len)
    }

    #[inline]
    pub(super) fn list(&mut self, rules: Entry, len: u32, memory: Memory) -> Key {
        let attached = Attached {
            rules,
            len,
            next_offset: 0,
            listed: true,
            unlinked: false,
            withdrawn: false,
        };
        let descriptor = Descriptor {
            queue: rules.queue,
            ..Descriptor::new(memory, Purpose::Entry(attached))
        };
        let key = self.descriptors.insert(descriptor);
        self.portals.insert(&rules, key.slot());
        key
    }

    /// Hides an entry from new messages.
    #[inline]
    pub(super) fn delist(&mut self, slot: u32) {
        let entry = self.descriptors[slot].entry_mut();
        if std::mem::take(&mut entry.listed) {
            self.portals.remove(&entry.rules, slot);
            if entry.rules.is_inbox {
                let now = self.now + self.settings.clock_step;
                self.vacancies.begin(entry.rules.portal, now);
            }
        }
    }

    /// The common case of [`match_entry`](Self::match_entry). If it finds nothing, it has changed
    /// nothing.
    #[inline(always)]
    pub(super) fn take_first_entry(&mut self, demand: &Demand) -> Option<(u32, Extent)> {
        let fits = |slot: u32, demand: &Demand| self.descriptors[slot].entry().fits(demand);
        let slot = self.portals.find_again(demand, fits)?;
        Some((slot, self.take_entry(slot, demand)?))
    }

    pub(super) fn match_entry(&mut self, demand: &Demand) -> Match {
        if let Some(slot) = self.look_up(demand) {
            return match self.take_entry(slot, demand) {
                Some(extent) => Match::Taken(slot, extent),
                None => Match::Refused("it does not fit its entry"),
            };
        }
        let portal = self.portals.get_mut(demand.address.portal);
        match demand.is_put && portal.is_some_and(|portal| portal.lazy) {
            false => Match::Nothing,
            true if self.stats.parked >= MAX_PARKED => Match::Refused("too many PUTs are parked"),
            true => Match::Park,
        }
    }

    #[inline]
    pub(super) fn look_up(&self, demand: &Demand) -> Option<u32> {
        (self.find_entry(demand))
            .or_else(|| (self.under_aliases(*demand)).find_map(|alias| self.find_named(&alias)))
    }

    #[inline(always)]
    fn find_entry(&self, demand: &Demand) -> Option<u32> {
        let fits = |slot| self.descriptors[slot].entry().fits(demand);
        self.portals.find(demand, fits)
    }

    /// An alias counts only for an entry that names it: `0@lo` has the kernel's pid, whatever ours is.
    fn find_named(&self, alias: &Demand) -> Option<u32> {
        self.portals.find(alias, |slot| {
            let entry = self.descriptors[slot].entry();
            entry.rules.source.nid() != Nid::ANY && entry.fits(alias)
        })
    }

    /// The same demand from each of its sender's NIDs.
    fn under_aliases(&self, demand: Demand) -> impl Iterator<Item = Demand> {
        let pid = demand.sender.pid();
        let own = self.has_name(demand.sender).then(|| {
            let names = self.nids().map(move |nid| ProcessId::new(nid, pid));
            names.chain([Nid::LOOPBACK.into()])
        });
        let names = self.directory.names(demand.sender);
        (names.chain(own.into_iter().flatten())).map(move |sender| Demand { sender, ..demand })
    }

    #[inline(always)]
    fn take_entry(&mut self, slot: u32, demand: &Demand) -> Option<Extent> {
        let entry = self.descriptors[slot].entry_mut();
        let extent = entry.take(demand)?;
        if entry.is_exhausted() {
            entry.unlinked = entry.rules.auto_unlink;
            self.delist(slot);
        }
        Some(extent)
    }

    /// Makes an entry ready again for a PUT that broke off, and returns whether it could.
    #[cold]
    pub(super) fn give_back(&mut self, slot: u32, extent: Extent) -> bool {
        let entry = self.descriptors[slot].entry_mut();
        if !entry.give_back(extent) {
            return false;
        }
        let rules = entry.rules;
        if !std::mem::replace(&mut entry.listed, true) {
            self.portals.insert(&rules.at_head(), slot);
        }
        self.offer_parked(rules.portal, slot);
        true
    }

    /// Makes unmatched PUTs wait for an entry; or stops that, and drops those that wait.
    pub fn set_lazy(&mut self, index: u32, lazy: bool) -> Result<(), Error> {
        let portal = self.portals.get_mut(index).filter(|_| index != 0);
        let portal = portal.ok_or_else(|| no_such_portal(index))?;
        portal.lazy = lazy;
        if !lazy {
            let parked: Vec<_> = self.message_links.iter(portal.parked).collect();
            parked.into_iter().for_each(|slot| self.readmit(slot));
        }
        Ok(())
    }

    /// Gives a new entry the parked PUTs that fit it, oldest first.
    #[cold]
    fn offer_parked(&mut self, portal: u32, entry: u32) {
        let mut next = (self.portals.get_mut(portal)).and_then(|portal| portal.parked.first());
        while let Some(slot) = next.filter(|_| self.descriptors[entry].entry().listed) {
            next = self.message_links.after(slot);
            let Message { header, peer, .. } = self.messages[slot];
            let fits = |demand: Demand| self.descriptors[entry].entry().fits(&demand);
            if self.under_aliases(self.demand_of(peer, &header)).any(fits) {
                self.readmit(slot);
            }
        }
    }
}
