//! Makes connections, and sees every handshake to its end.

use std::net::SocketAddrV4;

use ulnet_core::{
    Counted, Error, ErrorKind, LndContext, MessageId, PeerId, ProcessId, Stage, Time, error,
};
use ulnet_fabric::{Fabric, Qp};

use super::O2ib;
use super::table::Neighbour;
use crate::connection::{Compactness, Connection, Framing};
use crate::fault::Fault;
use crate::handshake::{self, Offer};
use crate::incarnation;
use crate::wire::{self, Body, Envelope, Params, VERSION};

#[derive(Clone, Copy, Debug)]
pub(super) struct Handshake {
    pub(super) peer: PeerId,
    pub(super) envelope: Envelope,
    pub(super) side: Side,
    pub(super) deadline: Time,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Dialing(Offer),
    Accepting(Params),
}

impl<F: Fabric> O2ib<F> {
    /// Each attempt must become a connection or reach `attempt_ended`.
    pub(super) fn begin_attempts(
        &mut self,
        core: &mut LndContext,
        id: ProcessId,
        count: u32,
    ) -> PeerId {
        let peer = core.hold_peer(self.ni, id);
        match self.neighbours.get(peer.0) {
            Some(_) => core.release_peer(peer),
            None => self.neighbours.insert(peer.0, Neighbour::default()),
        }
        self.neighbours[peer.0].attempts += count;
        peer
    }

    pub(super) fn dial(&mut self, core: &mut LndContext, peer: PeerId, offer: Offer) {
        core.connect_started(peer);
        match self.request(core.peer_id(peer), peer, offer) {
            Ok((qp, envelope)) => {
                self.await_handshake(core, qp, peer, envelope, Side::Dialing(offer));
            }
            Err(cause) => self.attempt_ended(core, peer, &cause),
        }
    }

    fn request(
        &mut self,
        id: ProcessId,
        peer: PeerId,
        offer: Offer,
    ) -> Result<(Qp, Envelope), Error> {
        let address = self.address_of(id)?;
        let harmless = self.harmless_incarnation(id, peer, address, offer.peer_incarnation);
        let envelope = Envelope {
            version: VERSION,
            source: self.identity.id.nid(),
            source_incarnation: self.identity.incarnation,
            target: id.nid(),
            target_incarnation: harmless.map_err(|cause| cause.at(Stage::Connect, id))?,
        };
        let io = &mut self.io;
        wire::encode(&envelope, 0, &Body::ConnReq(offer.params), &mut io.scratch);
        let queues = io.tunables.queues(offer.params.depth);
        let qp = io.fabric.connect(address, &queues, &io.scratch);
        let qp = qp.map_err(|cause| Fault::from(cause).into_error(id, false))?;
        Ok((qp, envelope))
    }

    fn address_of(&self, id: ProcessId) -> Result<SocketAddrV4, Error> {
        let service = (id == id.nid().into()).then_some(self.io.tunables.service);
        let (Some(address), Some(port)) = (id.nid().ipv4(), service.or(id.user_port())) else {
            return Err(error(
                ErrorKind::InvalidInput,
                format_args!("{id} names no port; use PID 12345, or U and the peer's port"),
            ));
        };
        Ok(SocketAddrV4::new(address, port))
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
        self.close_earlier_lives(core, peer, envelope.target_incarnation);
        self.handshakes.remove(qp.0);

        let compactness = match handshake.side {
            _ if !self.io.tunables.allows_compact(&envelope) => Compactness::Never,
            Side::Accepting(_) => Compactness::Offered,
            Side::Dialing(_) if handshake::offers_compact(private_data) => Compactness::Agreed,
            Side::Dialing(_) => Compactness::Never,
        };
        let credits = self.io.tunables.credits(params.depth);
        self.next_serial = self.next_serial.wrapping_add(1);
        let mut connection = Connection::new(
            qp,
            peer,
            self.next_serial,
            Framing::new(envelope, compactness),
            params,
            credits,
            core.now(),
        );
        let neighbour = &mut self.neighbours[peer.0];
        neighbour.attempts -= 1;
        neighbour.races = 0;
        if incarnation::is_ulnet(envelope.target_incarnation) {
            neighbour.claim = None;
        }
        neighbour.connections.push(qp);
        for message in neighbour.waiting.drain(..) {
            connection.enqueue(message);
        }
        self.connections.insert(qp.0, connection);
        if let Some(interval) = self.io.tunables.keepalive {
            self.io.wake_at(core.now() + interval);
        }
        self.end_rest(peer);
        core.connected(peer);
        core.count(Counted::Open);
        if let Side::Accepting(_) = handshake.side {
            self.doubt_others(core, peer, qp);
        }
        self.pump(core, qp);
    }

    pub(super) fn rejected(&mut self, core: &mut LndContext, qp: Qp, private_data: &[u8]) {
        let Handshake { peer, side, .. } = self.handshakes[qp.0];
        let next = match side {
            Side::Dialing(offer) => handshake::judge_rejection(&offer, private_data),
            Side::Accepting(_) => {
                Err((ErrorKind::Unreachable, "it withdrew its own request".into()))
            }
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
            return self.dial(core, peer, offer);
        }
        self.dial_at(peer, offer, core.now() + pause);
    }

    /// Tells an overdue message that waits for a connection where the attempt stands.
    pub(super) fn explain_dial(&mut self, core: &mut LndContext, message: MessageId) {
        let peer = core.next_hop(message);
        // The last attempt's end says more than this one's progress.
        if self.neighbours[peer.0].has_failed {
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

    pub(super) fn expire_handshakes(&mut self, core: &mut LndContext) {
        self.expire_redials(core);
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
        Side::Accepting(params) => (handshake.envelope, *params),
        Side::Dialing(offer) => {
            handshake::judge_acceptance(&handshake.envelope, offer, private_data)?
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
