//! Makes connections (Lustre: `kiblnd_connect_peer`): at once, after the core's back-off, or again
//! for messages that go on waiting after a failure.

use std::net::SocketAddr;
use ulnet_core::{Error, ErrorKind, LndContext, MessageId, PeerId, ProcessId, Stage, Time, error};
use ulnet_fabric::{Fabric, Qp};

use super::O2ib;
use super::establish::{Handshake, Side};
use crate::fault::Fault;
use crate::handshake::{self, Offer};
use crate::wire::{self, Body, Envelope, VERSION};

impl<F: Fabric> O2ib<F> {
    #[cold]
    pub(super) fn send_unconnected(&mut self, core: &mut LndContext, message: MessageId) {
        let peer = core.next_hop(message);
        let Some(due) = self.connector.enqueue(core, message) else {
            return;
        };
        if self.peers.get(peer.0).is_none() {
            self.hold_peer(core, core.peer_id(peer));
            self.start_round(core, peer, due);
        } else if self.connector.shorten_backoff(peer, due) {
            self.io.wake_at(due);
        }
    }

    /// Makes an attempt at each of the `conns_per_peer`.
    fn start_round(&mut self, core: &mut LndContext, peer: PeerId, due: Time) {
        let count = self.io.tunables.conns_per_peer;
        self.connector.begin_attempts(peer, count);
        let offer = Offer {
            params: handshake::limits(self.io.tunables.least_depth),
            deepest: self.depth_for_another(),
            peer_incarnation: 0,
            attempt: 0,
        };
        for _ in 0..count {
            if due <= core.now() {
                self.connect(core, peer, offer);
            } else {
                self.connector.back_off(peer, offer, self.io.wake_at(due));
            }
        }
    }

    fn connect(&mut self, core: &mut LndContext, peer: PeerId, offer: Offer) {
        core.connect_started(peer);
        match self.request(core.peer_id(peer), peer, offer) {
            Ok((qp, sent)) => self.await_handshake(core, qp, peer, sent, Side::Active(offer)),
            Err(cause) => self.attempt_failed(core, peer, &cause),
        }
    }

    fn request(
        &mut self,
        id: ProcessId,
        peer: PeerId,
        offer: Offer,
    ) -> Result<(Qp, Envelope), Error> {
        let SocketAddr::V4(address) = self.connector.address_of(id)? else {
            unreachable!("no o2ib interface has a large neighbour");
        };
        let (io, guard) = (&mut self.io, &mut self.peers[peer.0].kernel_guard);
        let (own, known) = (self.identity.id, offer.peer_incarnation);
        let harmless = guard.incarnation(own, id, known, || {
            io.fabric.lock_peer(address, id.nid().net().number())
        });
        let envelope = Envelope {
            version: VERSION,
            source: own.nid(),
            source_incarnation: self.identity.incarnation,
            target: id.nid(),
            target_incarnation: harmless.map_err(|cause| cause.at(Stage::Connect, id))?,
        };
        let deeper = offer.deepest as u8 * u8::from(offer.deepest > offer.params.depth);
        wire::encode(
            &envelope,
            deeper,
            &Body::ConnReq(offer.params),
            &mut io.scratch,
        );
        let queues = io.tunables.queues(offer.deepest);
        let qp = io.fabric.connect(address, &queues, &io.scratch);
        let qp = qp.map_err(|cause| Fault::from(cause).into_error(id, false))?;
        Ok((qp, envelope))
    }

    pub(super) fn rejected(&mut self, core: &mut LndContext, qp: Qp, private_data: &[u8]) {
        let Handshake { peer, side, .. } = self.handshakes[qp.0];
        let next = match side {
            Side::Active(offer) => handshake::check_rejection(&offer, private_data),
            Side::Passive(_) => Err((ErrorKind::Unreachable, "it withdrew its own request".into())),
        };
        let (offer, pause) = match next {
            Ok(retry) => retry,
            Err((kind, why)) => {
                let id = core.peer_id(peer);
                let text = format_args!("{id} rejected the connection: {why}");
                let cause = error(kind, text).at(Stage::Rejected, id);
                return self.close_qp(core, qp, Fault::Decided(cause));
            }
        };
        self.handshakes.remove(qp.0);
        // It never had access to any memory.
        let _ = self.io.fabric.close(qp);
        if pause.is_zero() {
            return self.connect(core, peer, offer);
        }
        let due = self.io.wake_at(core.now() + pause);
        self.connector.delay(peer, offer, due);
    }

    /// Every attempt that does not become a connection ends here.
    pub(super) fn attempt_failed(&mut self, core: &mut LndContext, peer: PeerId, cause: &Error) {
        self.connector.end_attempt(peer);
        if self.connector.attempts(peer) > 0 || !self.peers[peer.0].connections.is_empty() {
            return;
        }
        let due = core.connect_failed(peer, cause);
        let fails = |&message: &MessageId| !core.waits_for_retry(message, cause);
        for message in self.connector.dequeue(peer, fails) {
            core.finish(message, Err(cause.clone()));
        }
        if !self.connector.has_waiting(peer) {
            return self.lose_peer(core, peer, cause);
        }
        self.peers[peer.0].has_failed = true;
        self.start_round(core, peer, due);
    }

    pub(super) fn start_due_attempts(&mut self, core: &mut LndContext) {
        for (peer, offer) in self.connector.take_delayed(|due, _| due <= core.now()) {
            if self.peers[peer.0].connections.is_empty() {
                self.connect(core, peer, offer);
            } else {
                // The race's winner has connected meanwhile.
                self.connector.end_attempt(peer);
            }
        }
        self.io.wake_at(self.connector.next_due());
    }

    /// Tells an overdue message that waits for a connection where the attempt stands.
    pub(super) fn explain_connect(&mut self, core: &mut LndContext, message: MessageId) {
        let peer = core.next_hop(message);
        // The last attempt's end says more than this one's progress.
        if self.peers[peer.0].has_failed {
            return;
        }
        let Some((qp, _)) = self.handshakes.iter().find(|(_, one)| one.peer == peer) else {
            return;
        };
        if let Some(unresolved) = self.io.fabric.connect_progress(Qp(qp)) {
            let cause = Fault::from(unresolved).into_error(core.peer_id(peer), false);
            core.connection_held_up(peer, cause);
            core.explain_connecting(message);
        }
    }
}
