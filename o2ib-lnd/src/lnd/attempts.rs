//! Decides when to dial: at once, after the core's back-off, or again for messages that outwait a
//! failure.

use std::collections::VecDeque;

use ulnet_core::{Error, LndContext, MessageId, PeerId, Time};
use ulnet_fabric::Fabric;

use super::O2ib;
use crate::handshake::{self, Offer};

/// An attempt that waits for its time.
#[derive(Debug)]
pub(super) struct Redial {
    pub(super) peer: PeerId,
    offer: Offer,
    due: Time,
}

impl<F: Fabric> O2ib<F> {
    #[cold]
    pub(super) fn send_unconnected(
        &mut self,
        core: &mut LndContext,
        peer: PeerId,
        message: MessageId,
    ) {
        let due = match &self.closed {
            Some(cause) => Err(cause.clone()),
            None => core.await_connection(message),
        };
        let due = match due {
            Ok(due) => due,
            Err(cause) => return core.finish(message, Err(cause)),
        };
        let is_new = self.neighbours.get(peer.0).is_none();
        self.begin_attempts(core, core.peer_id(peer), 0);
        self.neighbours[peer.0].waiting.push_back(message);
        if is_new {
            self.start_round(core, peer, due)
        } else {
            self.shorten_rest(peer, due)
        }
    }

    /// Makes an attempt at each of the `conns_per_peer`.
    fn start_round(&mut self, core: &mut LndContext, peer: PeerId, due: Time) {
        let count = self.io.tunables.conns_per_peer;
        self.neighbours[peer.0].attempts += count;
        let offer = Offer {
            params: handshake::limits(self.io.tunables.peer_credits),
            peer_incarnation: 0,
            attempt: 0,
        };
        if due <= core.now() {
            return (0..count).for_each(|_| self.dial(core, peer, offer));
        }
        self.neighbours[peer.0].rests_until = Some(due);
        (0..count).for_each(|_| self.dial_at(peer, offer, due));
    }

    pub(super) fn dial_at(&mut self, peer: PeerId, offer: Offer, due: Time) {
        self.io.wake_at(due);
        self.redials.push(Redial { peer, offer, due });
    }

    fn shorten_rest(&mut self, peer: PeerId, due: Time) {
        let rests_until = &mut self.neighbours[peer.0].rests_until;
        if rests_until.is_some_and(|until| due < until) {
            *rests_until = Some(self.io.wake_at(due));
            let own = self.redials.iter_mut().filter(|one| one.peer == peer);
            own.for_each(|redial| redial.due = due);
        }
    }

    /// The peer is connected, perhaps by its own doing.
    pub(super) fn end_rest(&mut self, peer: PeerId) {
        let neighbour = &mut self.neighbours[peer.0];
        neighbour.has_failed = false;
        if neighbour.rests_until.take().is_some() {
            let before = self.redials.len();
            self.redials.retain(|redial| redial.peer != peer);
            neighbour.attempts -= (before - self.redials.len()) as u32;
        }
    }

    pub(super) fn attempt_ended(&mut self, core: &mut LndContext, peer: PeerId, cause: &Error) {
        let neighbour = &mut self.neighbours[peer.0];
        neighbour.attempts -= 1;
        if neighbour.attempts > 0 || !neighbour.connections.is_empty() {
            return;
        }
        let due = core.connect_failed(peer, cause);
        let outwaits = |message: &MessageId| core.waits_for_retry(*message, cause);
        if !neighbour.waiting.iter().any(outwaits) {
            return self.lose(core, peer, cause);
        }
        let (patient, others): (VecDeque<_>, _) = neighbour.waiting.drain(..).partition(outwaits);
        (neighbour.waiting, neighbour.has_failed) = (patient, true);
        for message in others {
            core.finish(message, Err(cause.clone()));
        }
        self.start_round(core, peer, due);
    }

    pub(super) fn expire_redials(&mut self, core: &mut LndContext) {
        for redial in std::mem::take(&mut self.redials) {
            let neighbour = &mut self.neighbours[redial.peer.0];
            if redial.due > core.now() {
                self.dial_at(redial.peer, redial.offer, redial.due);
            } else if neighbour.connections.is_empty() {
                neighbour.rests_until = None;
                self.dial(core, redial.peer, redial.offer);
            } else {
                // The race's winner has connected meanwhile.
                neighbour.attempts -= 1;
            }
        }
    }
}
