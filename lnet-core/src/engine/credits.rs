//! Peer and NI credits (Lustre: `lnet_post_send_locked`, `lnet_return_tx_credits_locked`).
//!
//! A send takes a peer credit and then an NI credit, waiting its turn for each. So one peer never
//! has more than its own credits' worth in the NI's queue, and cannot starve another. Small messages
//! pass bulk while they wait for a peer credit.
//!
//! Stopped peers can still hold every NI credit until their deadlines. So a peer with no send in
//! progress overdraws the NI, which a kernel does not allow.

use super::Core;
use super::records::{Place, Role};
use crate::{MessageId, PeerId, Stall, Work};

impl Core {
    #[inline]
    pub(super) fn take_credits(&mut self, slot: u32) {
        let peer = &mut self.peers[self.messages[slot].peer];
        peer.demand += 1;
        peer.traffic.peak_demand = peer.traffic.peak_demand.max(peer.demand);
        if peer.credits.available == 0 {
            self.stats.credit_waits += 1;
            let waiting = peer.credits.list_for(self.messages[slot].extent.len);
            self.message_links.push_back(waiting, slot);
            return self.stall(self.messages[slot].peer, Stall::PeerCredit);
        }
        peer.credits.available -= 1;
        if !self.take_ni_credit(slot) {
            self.stats.credit_waits += 1;
        }
    }

    #[inline]
    fn take_ni_credit(&mut self, slot: u32) -> bool {
        let peer = &mut self.peers[self.messages[slot].peer];
        let ni = &mut self.nis[peer.ni.0 as usize];
        if ni.has_credit() || peer.sending == 0 {
            self.hand_to_lnd(slot);
            return true;
        }
        self.messages[slot].place = Place::NiQueue;
        self.message_links.push_back(&mut ni.waiting, slot);
        self.ni_queue_links.push_back(&mut peer.in_ni_queue, slot);
        self.stall(self.messages[slot].peer, Stall::NiCredit);
        false
    }

    #[inline]
    fn hand_to_lnd(&mut self, slot: u32) {
        let message = &mut self.messages[slot];
        message.place = Place::Sending;
        if matches!(message.role, Role::Forward(_)) {
            self.message_deadlines
                .set(slot, self.now + self.settings.timeout);
        }
        let peer = &mut self.peers[message.peer];
        let ni = peer.ni;
        peer.sending += 1;
        self.nis[ni.0 as usize].sending += 1;
        match peer.foreign {
            None => self.give_work(ni, Work::Send(MessageId(self.messages.key_of(slot)))),
            Some(owner) => self.relay(slot, owner),
        }
    }

    fn leave_ni_queue(&mut self, slot: u32) {
        let peer = &mut self.peers[self.messages[slot].peer];
        let waiting = &mut self.nis[peer.ni.0 as usize].waiting;
        self.message_links.remove(waiting, slot);
        self.ni_queue_links.remove(&mut peer.in_ni_queue, slot);
    }

    fn promote(&mut self, slot: u32) {
        self.leave_ni_queue(slot);
        self.hand_to_lnd(slot);
    }

    /// Takes a message out of its queue, and passes its credits to the next in line.
    #[inline]
    pub(super) fn return_credits(&mut self, slot: u32, peer: PeerId, place: Place) {
        if matches!(place, Place::Serving | Place::Parked) {
            return;
        }
        self.peers[peer].demand -= 1;
        match place {
            Place::PeerQueue => {
                let waiting = (self.peers[peer].credits).list_for(self.messages[slot].extent.len);
                return self.message_links.remove(waiting, slot);
            }
            Place::NiQueue => self.leave_ni_queue(slot),
            _ => self.return_ni_credit(peer),
        }
        let of_peer = &mut self.peers[peer].credits;
        match of_peer.next(&mut self.message_links) {
            Some(next) => drop(self.take_ni_credit(next)),
            None => of_peer.available += 1,
        }
    }

    #[inline]
    fn return_ni_credit(&mut self, peer: PeerId) {
        self.peers[peer].sending -= 1;
        let ni = &mut self.nis[self.peers[peer].ni.0 as usize];
        ni.sending -= 1;
        let Some(oldest) = ni.waiting.first() else {
            return;
        };
        if ni.has_credit() {
            self.promote(oldest);
        }
        let peer = &self.peers[peer];
        if let Some(own) = peer.in_ni_queue.first().filter(|_| peer.sending == 0) {
            self.promote(own);
        }
    }
}
