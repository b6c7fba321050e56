//! Runs the timers.

use ulnet_core::{Counted, ErrorKind, LndContext, PeerId};

use super::Sock;
use super::close::LAST_WORDS;
use crate::fault::lost;

impl Sock {
    #[cold]
    pub(super) fn run_timers(&mut self, core: &mut LndContext) {
        // A message that the core has just decided must not time out as well.
        self.take_work(core);
        if self.io.timers.has_passed(core, self.link_retry) {
            self.check_link(core);
        }
        self.expire_strangers(core);
        self.expire_redials(core);
        self.expire_dials(core);
        for peer in self.neighbours.keys().into_iter().map(PeerId) {
            self.expire_peer(core, peer);
        }
    }

    fn expire_peer(&mut self, core: &mut LndContext, peer: PeerId) {
        if let Some((cause, until)) = self.neighbours[peer.0].ending.clone() {
            if !self.io.timers.has_passed(core, until) {
                return;
            }
            if !self.has_more_to_forward(core, peer) {
                return self.lose(core, peer, &cause);
            }
            let until = self.io.timers.after(core, LAST_WORDS);
            self.neighbours[peer.0].ending = Some((cause, until));
            return;
        }
        if let Some(what) = self.overdue(core, peer) {
            core.count(Counted::Timeout);
            let timeout = self.io.tunables.timeout;
            let why = format_args!(
                "it did not {what} within {timeout:?}; it is stopped or slow, or the link drops"
            );
            let cause = lost(ErrorKind::TimedOut, core.peer_id(peer), why);
            return self.abandon(core, peer, &cause);
        }
        if let Some(neighbour) = self.neighbours.get_mut(peer.0)
            && let Some(interval) = self.io.tunables.keepalive
            && self.io.timers.has_passed(core, neighbour.keepalive_due)
        {
            neighbour.keepalive_due = self.io.timers.after(core, interval);
            if !std::mem::take(&mut neighbour.was_heard) {
                self.send_keepalive(peer);
            }
        }
    }

    /// A peer that has left may have sent more than a router could take in at once.
    fn has_more_to_forward(&mut self, core: &LndContext, peer: PeerId) -> bool {
        let neighbour = &mut self.neighbours[peer.0];
        let was_heard = std::mem::take(&mut neighbour.was_heard);
        neighbour.connections.iter().any(|&index| {
            let inbound = &self.connections[index].inbound;
            let is_flowing = was_heard && !inbound.has_ended;
            inbound.awaits_buffer() || is_flowing && inbound.deadline > core.now()
        })
    }

    /// What the peer has failed to do in time. The peer may be gone afterwards.
    fn overdue(&mut self, core: &mut LndContext, peer: PeerId) -> Option<&'static str> {
        let mut is_paused = false;
        for index in self.neighbours[peer.0].connections.clone() {
            let connection = self.connections.get_mut(index)?;
            let (inbound, outbound) = (&connection.inbound, &connection.outbound);
            is_paused |= inbound.is_paused();
            if outbound.backlog() > 0 && self.io.timers.has_passed(core, outbound.deadline) {
                return Some("take a message");
            }
            if self.io.timers.has_passed(core, inbound.deadline) {
                // The peer's share may have been freed through another of its connections.
                let has_room = connection.try_set_aside(&mut self.io, core);
                if !has_room && !connection.stop_waiting_for_entry(core) {
                    return Some("finish sending a message");
                }
                self.digest(core, index);
            }
        }
        let neighbour = self.neighbours.get_mut(peer.0)?;
        let is_late = (self.io.timers).has_passed(core, neighbour.receipts.deadline());
        // A kernel can put its ACK on a message, behind one that we have parked.
        if is_late && is_paused && !self.connections[neighbour.connections[0]].peer_is_ulnet() {
            let deadline = self.io.timers.after(core, self.io.tunables.timeout);
            neighbour.receipts.postpone(deadline);
            return None;
        }
        is_late.then_some("acknowledge a message")
    }
}
