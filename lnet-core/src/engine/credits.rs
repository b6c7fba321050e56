//! Peer and NI credits (Lustre: `lnet_post_send_locked`, `lnet_return_tx_credits_locked`).
//!
//! A send takes a peer credit and then an NI credit, waiting first in, first out for each. So one
//! peer never has more than its own credits' worth in the NI's queue, and cannot starve another.

use super::Core;
use super::records::Place;
use crate::{MessageId, NiId, PeerId, Work};

impl Core {
    #[inline]
    pub(super) fn take_credits(&mut self, slot: u32) {
        let peer = &mut self.peers[self.messages[slot].peer];
        peer.demand += 1;
        peer.traffic.peak_demand = peer.traffic.peak_demand.max(peer.demand);
        if peer.credits.available == 0 {
            self.stats.credit_waits += 1;
            return (self.message_links).push_back(&mut peer.credits.waiting, slot);
        }
        peer.credits.available -= 1;
        let ni = peer.ni;
        if !self.take_ni_credit(ni, slot) {
            self.stats.credit_waits += 1;
        }
    }

    #[inline]
    fn take_ni_credit(&mut self, ni: NiId, slot: u32) -> bool {
        let credits = &mut self.nis[ni.0 as usize].credits;
        if credits.available == 0 {
            self.messages[slot].place = Place::NiQueue;
            self.message_links.push_back(&mut credits.waiting, slot);
            return false;
        }
        credits.available -= 1;
        self.hand_to_lnd(ni, slot);
        true
    }

    #[inline]
    fn hand_to_lnd(&mut self, ni: NiId, slot: u32) {
        self.messages[slot].place = Place::Sending;
        let message = MessageId(self.messages.key_of(slot));
        self.give_work(ni, Work::Send(message));
    }

    /// Takes a message out of its queue, and passes its credits to the next in line.
    #[inline]
    pub(super) fn return_credits(&mut self, slot: u32, peer: PeerId, place: Place) {
        if matches!(place, Place::Serving | Place::Parked) {
            return;
        }
        self.peers[peer].demand -= 1;
        let ni = self.peers[peer].ni;
        let (of_peer, of_ni) = (
            &mut self.peers[peer].credits,
            &mut self.nis[ni.0 as usize].credits,
        );
        match place {
            Place::PeerQueue => return self.message_links.remove(&mut of_peer.waiting, slot),
            Place::NiQueue => self.message_links.remove(&mut of_ni.waiting, slot),
            _ => match self.message_links.pop_front(&mut of_ni.waiting) {
                Some(next) => self.hand_to_lnd(ni, next),
                None => of_ni.available += 1,
            },
        }
        let of_peer = &mut self.peers[peer].credits;
        match self.message_links.pop_front(&mut of_peer.waiting) {
            Some(next) => drop(self.take_ni_credit(ni, next)),
            None => of_peer.available += 1,
        }
    }
}
