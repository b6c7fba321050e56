//! Runs the timers.

use ulnet_core::{Counted, ErrorKind, LndContext, PeerId, Time};

use super::Sock;
use super::close::LINGER;
use crate::fault::lost;

impl Sock {
    #[cold]
    pub(super) fn run_timers(&mut self, core: &mut LndContext) {
        // A message that the core has just decided must not time out as well.
        self.take_work(core);
        if self.io.timers.has_passed(core, self.link_retry) {
            self.check_link(core);
        }
        self.acceptor.expire(&mut self.io, core);
        if self.io.timers.has_passed(core, self.accept_retry) {
            self.accept_retry = Time::NEVER;
            self.list_listener();
        }
        self.start_due_attempts(core);
        self.expire_handshakes(core);
        for peer in self.peers.keys().into_iter().map(PeerId) {
            self.expire_peer(core, peer);
        }
    }

    fn expire_peer(&mut self, core: &mut LndContext, peer: PeerId) {
        if let Some((cause, until)) = self.peers[peer.0].ending.clone() {
            if !self.io.timers.has_passed(core, until) {
                return;
            }
            if !self.has_more_to_forward(core, peer) {
                return self.lose_peer(core, peer, &cause);
            }
            let until = self.io.timers.after(core, LINGER);
            self.peers[peer.0].ending = Some((cause, until));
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
        if let Some(peer_ni) = self.peers.get_mut(peer.0)
            && let Some(interval) = self.io.tunables.keepalive
            && self.io.timers.has_passed(core, peer_ni.keepalive_due)
        {
            peer_ni.keepalive_due = self.io.timers.after(core, interval);
            if !std::mem::take(&mut peer_ni.has_received) {
                self.send_keepalive(peer);
            }
        }
    }

    /// A peer that has left may have sent more than a router could take in at once.
    fn has_more_to_forward(&mut self, core: &LndContext, peer: PeerId) -> bool {
        let peer_ni = &mut self.peers[peer.0];
        let has_received = std::mem::take(&mut peer_ni.has_received);
        peer_ni.connections.iter().any(|&index| {
            let inbound = &self.connections[index].inbound;
            let is_flowing = has_received && !inbound.has_ended;
            inbound.awaits_buffer() || is_flowing && inbound.deadline > core.now()
        })
    }

    /// What the peer has failed to do in time. The peer may be gone afterwards.
    fn overdue(&mut self, core: &mut LndContext, peer: PeerId) -> Option<&'static str> {
        let mut is_paused = false;
        for index in self.peers[peer.0].connections.clone() {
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
                self.process(core, index);
            }
        }
        let peer_ni = self.peers.get_mut(peer.0)?;
        let is_late = (self.io.timers).has_passed(core, peer_ni.zc_acks.deadline());
        // A kernel can put its ACK on a message, behind one that we have parked.
        if is_late && is_paused && !self.connections[peer_ni.connections[0]].peer_is_ulnet() {
            let deadline = self.io.timers.after(core, self.io.tunables.timeout);
            peer_ni.zc_acks.postpone(deadline);
            return None;
        }
        is_late.then_some("acknowledge a message")
    }
}
