//! Holds back messages that have arrived and cannot be taken yet.
//!
//! A parked message keeps its sender's credit, and an offered payload stays with its sender.

use ulnet_memory::{Key, RawBytes};

use super::Core;
use super::receive::Fate;
use super::records::{Message, Outcome, Place, Role};
use crate::entry::Extent;
use crate::header::{Header, Kind};
use crate::router::{Class, Lack, hops};
use crate::{Arrival, Error, MessageId, NiId, PeerId, Time, Work};
use ulnet_memory::{Links, List};

/// The most PUTs of one neighbour that wait on lazy portals: a quarter of the node's.
const MAX_PARKED_PER_PEER: u32 = 1 << 14;

/// What a parked message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// An entry on its lazy portal.
    Entry,
    /// The end of a fault's delay.
    Time(Time),
    /// The end of the transfer that it repeats, which is broken off at that time.
    Transfer(Key, Time),
    Router(Lack),
}

impl Core {
    pub(super) fn has_parked_its_share(&self, peer: PeerId) -> bool {
        self.peers[peer].parked >= MAX_PARKED_PER_PEER && peer != self.own_peer
    }

    /// The payloads of a neighbour's PUTs that wait on lazy portals, wherever they are held.
    pub fn parked_bytes(&self, peer: PeerId) -> u64 {
        self.peers[peer].parked_bytes
    }

    #[cold]
    pub(super) fn park(
        &mut self,
        arrival: Arrival,
        header: &Header,
        payload: Option<RawBytes<'_>>,
        wait: Wait,
    ) -> MessageId {
        let role = Role::Parked {
            token: arrival.token,
            payload: payload.map(RawBytes::to_vec),
            wait,
        };
        let message = Message::new(*header, role, Place::Parked, arrival.peer);
        let key = self.remember(message);
        if let Wait::Router(lack) = wait {
            self.count_wait(arrival.peer, header, lack);
        }
        self.enlist(key.slot(), wait);
        MessageId(key)
    }

    fn enlist(&mut self, slot: u32, wait: Wait) {
        self.edit_list(slot, wait, |links, list| links.push_back(list, slot));
        match wait {
            Wait::Entry => {
                let message = &self.messages[slot];
                let peer = &mut self.peers[message.peer];
                peer.parked += 1;
                peer.parked_bytes += u64::from(message.header.payload_len);
                self.stats.parked += 1;
            }
            Wait::Time(due) | Wait::Transfer(_, due) => self.wake_at(due),
            Wait::Router(lack) => {
                self.router.waiting += 1;
                self.review_stalls_soon();
                self.needs_memory |= lack == Lack::Buffer;
            }
        }
    }

    pub(super) fn unpark(&mut self, slot: u32, wait: Wait) {
        self.edit_list(slot, wait, |links, list| links.remove(list, slot));
        if wait == Wait::Entry {
            let message = &self.messages[slot];
            let peer = &mut self.peers[message.peer];
            peer.parked -= 1;
            peer.parked_bytes -= u64::from(message.header.payload_len);
            self.stats.parked -= 1;
        }
        self.router.waiting -= u64::from(matches!(wait, Wait::Router(_)));
    }

    fn edit_list(&mut self, slot: u32, wait: Wait, edit: impl FnOnce(&mut Links, &mut List)) {
        let Message { header, peer, .. } = self.messages[slot];
        let class = Class::of(header.payload_len);
        let list = match (wait, header.kind) {
            (Wait::Entry, Kind::Put { address, .. }) => {
                let portal = self.portals.get_mut(address.portal);
                &mut portal.expect("a lazy portal exists").parked
            }
            (Wait::Entry, _) => unreachable!("only PUTs wait for entries"),
            (Wait::Time(_), _) => &mut self.delayed,
            (Wait::Transfer(..), _) => &mut self.repeats,
            (Wait::Router(Lack::SenderCredit), _) => &mut self.peers[peer].awaiting_loan,
            (Wait::Router(Lack::Buffer), _) => &mut self.router.pool(class).waiting,
            (Wait::Router(Lack::Reserve), _) => &mut self.router.pool(class).waiting_for_reserve,
            (Wait::Router(Lack::Share), _) => {
                let (target, _) = hops::split(header.target);
                let mut share = self.router.share(target, class);
                edit(&mut self.message_links, &mut share.waiting);
                return self.router.set_share(target, class, share);
            }
        };
        edit(&mut self.message_links, list);
    }

    /// Treats a parked message as if it had just arrived.
    pub(super) fn readmit(&mut self, slot: u32) {
        self.decide_parked(slot, |core, (peer, header), payload| {
            core.admit_message(peer, &header, payload)
        });
    }

    /// Drops a parked message that is on its way to another node.
    pub(super) fn turn_away(&mut self, slot: u32, why: &str) {
        self.decide_parked(slot, |core, (peer, header), _| {
            core.drop_in_transit(peer, &header, why);
            Fate::Done
        });
    }

    fn decide_parked(
        &mut self,
        slot: u32,
        decide: impl FnOnce(&mut Self, (PeerId, Header), Option<RawBytes<'_>>) -> Fate,
    ) {
        let key = self.messages.key_of(slot);
        let message = &mut self.messages[slot];
        let (header, peer) = (message.header, message.peer);
        let Role::Parked {
            token,
            payload,
            wait,
        } = std::mem::replace(&mut message.role, Role::Ack)
        else {
            unreachable!("a parked list holds parked messages");
        };
        self.unpark(slot, wait);
        let offer = payload.is_none().then_some(MessageId(key));
        let bytes = payload.as_deref().map(RawBytes::from);
        let accept = match decide(self, (peer, header), bytes) {
            Fate::Wait(next) => {
                // Waiting for a buffer to be allocated was not counted.
                if let (Wait::Router(Lack::Buffer), Wait::Router(lack)) = (wait, next) {
                    self.count_wait(peer, &header, lack);
                }
                let wait = next;
                self.messages[slot].role = Role::Parked {
                    token,
                    payload,
                    wait,
                };
                return self.enlist(slot, wait);
            }
            Fate::Fetch(role, descriptor, extent) => {
                self.begin_fetch(key, role, descriptor, extent);
                true
            }
            Fate::Done => false,
        };
        let resume = Work::Resume {
            token,
            offer,
            accept,
        };
        self.give_work(self.peers[peer].ni, resume);
        if !accept {
            self.messages.remove(key);
            self.release_peer(peer);
        }
    }

    /// Gives a message the memory that its payload is to be fetched into.
    pub(super) fn begin_fetch(&mut self, key: Key, role: Role, descriptor: u32, extent: Extent) {
        if matches!(role, Role::Incoming) {
            self.message_links.push_back(&mut self.fetching, key.slot());
        }
        let message = &mut self.messages[key.slot()];
        let is_reply = matches!(
            (&role, message.header.kind),
            (Role::Incoming, Kind::Reply { .. })
        );
        (message.role, message.place) = (role, Place::Serving);
        (message.descriptor, message.extent) = (Some(descriptor), extent);
        let descriptor = &mut self.descriptors[descriptor];
        descriptor.busy += 1;
        if is_reply {
            descriptor.operation_mut().outcome = Outcome::Arriving(key);
        }
    }

    /// Gives up what is parked on one interface, or on all.
    pub(super) fn drop_parked(&mut self, ni: Option<NiId>, cause: &Error) {
        let parked = self.messages.iter().filter(|(_, message)| {
            message.place == Place::Parked && ni.is_none_or(|ni| ni == self.peers[message.peer].ni)
        });
        for key in parked.map(|(key, _)| key).collect::<Vec<_>>() {
            self.finish(MessageId(key), Err(cause.clone()));
        }
    }

    fn waits_on(&self, list: List) -> Vec<(Key, Wait)> {
        let wait = |slot| match self.messages[slot].role {
            Role::Parked { wait, .. } => (self.messages.key_of(slot), wait),
            _ => unreachable!("a parked list holds parked messages"),
        };
        self.message_links.iter(list).map(wait).collect()
    }

    pub(super) fn release_delayed(&mut self) {
        for (key, wait) in self.waits_on(self.delayed) {
            match wait {
                Wait::Time(due) if due > self.now => self.wake_at(due),
                _ => self.readmit(key.slot()),
            }
        }
        for (_, wait) in self.waits_on(self.repeats) {
            match wait {
                Wait::Transfer(old, due) if due <= self.now => self.supersede(old),
                Wait::Transfer(_, due) => self.wake_at(due),
                _ => unreachable!("only repeats are on that list"),
            }
        }
    }

    /// A transfer has ended: whatever repeats it can have its turn.
    #[cold]
    pub(super) fn release_repeats(&mut self, ended: Key) {
        for (key, wait) in self.waits_on(self.repeats) {
            if matches!(wait, Wait::Transfer(old, _) if old == ended) {
                self.readmit(key.slot());
            }
        }
    }
}
