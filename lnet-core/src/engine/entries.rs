//! Attaches entries, matches messages to them, and parks what a lazy portal cannot match yet.

use ulnet_memory::{Key, Memory, RawBytes};

use super::Core;
use super::receive::demand_of;
use super::records::{Descriptor, Message, Place, Purpose, Role};
use super::send::no_such_portal;
use crate::entry::{Attached, Demand, Extent};
use crate::error::invalid;
use crate::header::{Header, Kind};
use crate::{Arrival, Entry, Error, Handle, MessageId, Nid, PORTALS, PeerId, Refused, Work};

/// The most PUTs that wait on lazy portals. On o2ib their copies take at most 256 MiB.
const MAX_PARKED: u64 = 1 << 16;

pub(super) enum Match {
    /// The descriptor in this slot has given the message these bytes.
    Taken(u32, Extent),
    Refused(&'static str),
    Park,
}

impl Core {
    /// Lets peers reach `memory`.
    #[inline]
    pub fn attach(&mut self, entry: Entry, memory: Memory) -> Result<Handle, Refused> {
        let (len, source) = match self.admit_entry(&entry, &memory) {
            Ok(admitted) => admitted,
            Err(error) => return Err(Refused { error, memory }),
        };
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
    fn admit_entry(
        &mut self,
        entry: &Entry,
        memory: &Memory,
    ) -> Result<(u32, Option<PeerId>), Error> {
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
        let source = entry
            .fail_with_source
            .then(|| self.peer_for(entry.source, Nid::ANY));
        Ok((len, source.transpose()?))
    }

    #[inline]
    pub(super) fn list(&mut self, rules: Entry, len: u32, memory: Memory) -> Key {
        let attached = Attached {
            rules,
            len,
            next_offset: 0,
            listed: true,
            unlinked: false,
        };
        let descriptor = Descriptor::new(memory, Purpose::Entry(attached));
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
        }
    }

    #[inline(always)]
    pub(super) fn match_entry(&mut self, demand: &Demand) -> Match {
        match self.find_entry(demand) {
            Some(slot) => self.take_entry(slot, demand),
            None => self.match_unusual(demand),
        }
    }

    #[inline(always)]
    fn find_entry(&self, demand: &Demand) -> Option<u32> {
        let fits = |slot| self.descriptors[slot].entry().fits(demand);
        self.portals.find(demand, fits)
    }

    /// The same demand from each of its sender's other NIDs.
    fn under_aliases(&self, demand: Demand) -> impl Iterator<Item = Demand> + use<> {
        let aliases = self.directory.aliases(demand.sender).into_iter();
        aliases.map(move |sender| Demand { sender, ..demand })
    }

    #[cold]
    fn match_unusual(&mut self, demand: &Demand) -> Match {
        let mut aliases = self.under_aliases(*demand);
        if let Some(slot) = aliases.find_map(|alias| self.find_entry(&alias)) {
            return self.take_entry(slot, demand);
        }
        let portal = self.portals.get_mut(demand.address.portal);
        match demand.is_put && portal.is_some_and(|portal| portal.lazy) {
            false => Match::Refused("no entry matches"),
            true if self.stats.parked >= MAX_PARKED => Match::Refused("too many PUTs are parked"),
            true => Match::Park,
        }
    }

    #[inline(always)]
    fn take_entry(&mut self, slot: u32, demand: &Demand) -> Match {
        let entry = self.descriptors[slot].entry_mut();
        let Some(extent) = entry.take(demand) else {
            return Match::Refused("it does not fit its entry");
        };
        if entry.is_exhausted() {
            entry.unlinked = entry.rules.auto_unlink;
            self.delist(slot);
        }
        Match::Taken(slot, extent)
    }

    /// Makes unmatched PUTs wait for an entry; or stops that, and drops those that wait.
    pub fn set_lazy(&mut self, index: u32, lazy: bool) -> Result<(), Error> {
        let portal = self.portals.get_mut(index).filter(|_| index != 0);
        let portal = portal.ok_or_else(|| no_such_portal(index))?;
        portal.lazy = lazy;
        if !lazy {
            let parked: Vec<_> = self.message_links.iter(portal.parked).collect();
            for slot in parked {
                self.resume(slot, Match::Refused("its portal stopped being lazy"));
            }
        }
        Ok(())
    }

    #[cold]
    pub(super) fn park(
        &mut self,
        arrival: Arrival,
        header: &Header,
        payload: Option<RawBytes<'_>>,
    ) -> MessageId {
        let key = self.remember(Message {
            header: *header,
            role: Role::Parked {
                token: arrival.token,
                payload: payload.map(RawBytes::to_vec),
            },
            place: Place::Parked,
            peer: arrival.peer,
            descriptor: None,
            extent: Extent::default(),
        });
        let portal = self.portals.get_mut(portal_of(header));
        let parked = &mut portal.expect("a lazy portal exists").parked;
        self.message_links.push_back(parked, key.slot());
        self.stats.parked += 1;
        MessageId(key)
    }

    pub(super) fn unpark(&mut self, slot: u32, header: &Header) {
        let portal = self.portals.get_mut(portal_of(header));
        let parked = &mut portal.expect("a lazy portal exists").parked;
        self.message_links.remove(parked, slot);
        self.stats.parked -= 1;
    }

    /// Gives a new entry the parked PUTs that fit it, oldest first.
    #[cold]
    fn offer_parked(&mut self, portal: u32, entry: u32) {
        let mut next = (self.portals.get_mut(portal)).and_then(|portal| portal.parked.first());
        while let Some(slot) = next.filter(|_| self.descriptors[entry].entry().listed) {
            next = self.message_links.after(slot);
            let demand = demand_of(&self.messages[slot].header);
            let fits = |demand: Demand| self.descriptors[entry].entry().fits(&demand);
            if fits(demand) || self.under_aliases(demand).any(fits) {
                let decision = self.take_entry(entry, &demand);
                self.resume(slot, decision);
            }
        }
    }

    fn resume(&mut self, slot: u32, decision: Match) {
        let key = self.messages.key_of(slot);
        let message = &mut self.messages[slot];
        let (header, peer) = (message.header, message.peer);
        let Role::Parked { token, payload } = std::mem::replace(&mut message.role, Role::Incoming)
        else {
            unreachable!("a parked list holds parked messages");
        };
        self.unpark(slot, &header);

        let mut accept = false;
        match (decision, &payload) {
            (Match::Taken(entry, extent), None) if extent.len > 0 => {
                let message = &mut self.messages[slot];
                (message.place, message.descriptor) = (Place::Serving, Some(entry));
                message.extent = extent;
                self.descriptors[entry].busy += 1;
                accept = true;
            }
            (Match::Taken(entry, extent), _) => {
                let bytes = payload.as_deref().unwrap_or_default();
                self.store_put(peer, &header, entry, extent, bytes.into());
            }
            (Match::Refused(why), _) => self.drop_message(peer, &header, why),
            (Match::Park, _) => unreachable!("a message is parked once"),
        }
        let ni = self.peers[peer].ni;
        self.give_work(
            ni,
            Work::Resume {
                token,
                offer: payload.is_none().then_some(MessageId(key)),
                accept,
            },
        );
        if !accept {
            self.messages.remove(key);
            self.release_peer(peer);
        }
    }
}

fn portal_of(header: &Header) -> u32 {
    match header.kind {
        Kind::Put { address, .. } => address.portal,
        _ => unreachable!("only PUTs are parked"),
    }
}
