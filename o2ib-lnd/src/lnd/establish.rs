//! Sees each handshake, active or passive, through to a connection or its deadline.

use ulnet_core::{Counted, ErrorKind, LndContext, PeerId, ProcessId, Stage, Time, error};
use ulnet_fabric::{Fabric, Qp};

use super::O2ib;
use crate::connection::{Compactness, Connection, Framing};
use crate::fault::Fault;
use crate::handshake::{self, Offer};
use crate::incarnation;
use crate::wire::{Envelope, Params};

#[derive(Clone, Copy, Debug)]
pub(super) struct Handshake {
    pub(super) peer: PeerId,
    pub(super) envelope: Envelope,
    pub(super) side: Side,
    pub(super) deadline: Time,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Active(Offer),
    Passive(Params),
}

impl<F: Fabric> O2ib<F> {
    pub(super) fn depth_for_another(&self) -> u16 {
        (self.io.tunables).depth_beside(self.connections.count() + self.handshakes.count())
    }

    pub(super) fn await_handshake(
        &mut self,
        core: &LndContext,
        qp: Qp,
        peer: PeerId,
        envelope: Envelope,
        side: Side,
    ) {
        let deadline = core.deadline(self.io.tunables.connect_timeout());
        let handshake = Handshake {
            peer,
            envelope,
            side,
            deadline: self.io.wake_at(deadline),
        };
        self.handshakes.insert(qp.0, handshake);
    }

    pub(super) fn established(&mut self, core: &mut LndContext, qp: Qp, private_data: &[u8]) {
        let handshake = self.handshakes[qp.0];
        let (peer, id) = (handshake.peer, core.peer_id(handshake.peer));
        let (envelope, params) = match agreed(&handshake, id, private_data) {
            Ok(agreed) => agreed,
            Err(fault) => return self.close_qp(core, qp, fault),
        };
        self.close_stale(core, peer, envelope.target_incarnation);
        self.handshakes.remove(qp.0);

        let compactness = match handshake.side {
            _ if !self.io.tunables.allows_compact(&envelope) => Compactness::Never,
            Side::Passive(_) => Compactness::Offered,
            Side::Active(_) if handshake::offers_compact(private_data) => Compactness::Agreed,
            Side::Active(_) => Compactness::Never,
        };
        let credits = self.io.tunables.credits(params.depth);
        self.next_serial = self.next_serial.wrapping_add(1);
        let (serial, now) = (self.next_serial, core.now());
        let framing = Framing::new(envelope, compactness);
        let mut connection = Connection::new(qp, peer, serial, framing, params, credits, now);
        let peer_ni = &mut self.peers[peer.0];
        (peer_ni.races, peer_ni.has_failed) = (0, false);
        peer_ni.kernel_guard.connected(envelope.target_incarnation);
        peer_ni.connections.push(qp);
        self.connector.end_attempt(peer);
        self.connector.cancel_backoff(peer);
        for message in self.connector.dequeue(peer, |_| true) {
            connection.enqueue(message);
        }
        self.connections.insert(qp.0, connection);
        if let Some(interval) = self.io.tunables.keepalive {
            self.io.wake_at(now + interval);
        }
        core.connected(peer);
        core.count(Counted::Open);
        if let Side::Passive(_) = handshake.side {
            self.probe_others(core, peer, qp);
        }
        self.pump(core, qp);
    }

    /// Probes a peer's other connections, and keeps new messages off them until they answer.
    ///
    /// A peer whose link flaps drops its end silently, and connects again. Our old end then lasts
    /// until its retries run out, and would lose every other reply.
    fn probe_others(&mut self, core: &mut LndContext, peer: PeerId, newest: Qp) {
        let trusted = self.peers[peer.0].trusted().to_vec();
        for qp in trusted.into_iter().filter(|&qp| qp != newest) {
            match self.connections[qp.0].probe(&mut self.io, core) {
                Ok(false) => {}
                Ok(true) => {
                    self.peers[peer.0].suspect(qp);
                    self.suspects += 1;
                }
                Err(fault) => self.close_qp(core, qp, fault),
            }
        }
    }

    pub(super) fn expire_handshakes(&mut self, core: &mut LndContext) {
        for qp in self.handshakes.keys() {
            let Handshake { peer, deadline, .. } = self.handshakes[qp];
            if deadline > core.now() {
                self.io.wake_at(deadline);
                continue;
            }
            if let Some(unresolved) = self.io.fabric.connect_progress(Qp(qp)) {
                self.close_qp(core, Qp(qp), unresolved.into());
                continue;
            }
            let (id, timeout) = (core.peer_id(peer), self.io.tunables.connect_timeout());
            let text = format_args!(
                "cannot connect to {id}: no answer within {timeout:?}; \
                 check that it is running and not stopped"
            );
            let cause = error(ErrorKind::Unreachable, text);
            self.close_qp(core, Qp(qp), Fault::Decided(cause));
        }
    }
}

fn agreed(
    handshake: &Handshake,
    id: ProcessId,
    private_data: &[u8],
) -> Result<(Envelope, Params), Fault> {
    let (envelope, params) = match &handshake.side {
        Side::Passive(params) => (handshake.envelope, *params),
        Side::Active(offer) => {
            handshake::check_acceptance(&handshake.envelope, offer, private_data)?
        }
    };
    let found = incarnation::owner(id.nid(), envelope.target_incarnation);
    if found != id {
        let text = format_args!("cannot connect to {id}: the node there is {found}; use that name");
        let cause = error(ErrorKind::Unreachable, text).at(Stage::Rejected, id);
        return Err(Fault::Decided(cause));
    }
    Ok((envelope, params))
}
