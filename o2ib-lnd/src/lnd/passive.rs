//! Answers connection requests (Lustre: `kiblnd_passive_connect`).

use std::net::Ipv4Addr;

use ulnet_core::{ConnectionRequest, Counted, Level, LndContext, PeerId, Topic, incarnation};
use ulnet_fabric::{ConnectRequest, Fabric, FabricError, HandOff, Qp, RequestId};

use super::O2ib;
use super::establish::Side;
use crate::handshake::{self, Refusal, Requester};
use crate::wire::{self, Body, Frame, Reason, Reject, VERSION, compact};

/// Releases rank NIDs differently, so both sides may think they win. After this many, we yield.
const MAX_RACES: u32 = 20;
/// Twice the most that `conns_per_peer` makes when both sides connect at once.
const MAX_CONNECTIONS_PER_PEER: usize = 256;

impl<F: Fabric> O2ib<F> {
    pub(super) fn requested(&mut self, core: &mut LndContext, incoming: ConnectRequest) {
        let (request, from, private_data) =
            (incoming.id, incoming.from, &incoming.private_data[..]);
        // Only the target's interface in the worker that owns the sender can check it. A request that names none is ours.
        let envelope = Frame::decode(private_data.into()).map(|frame| frame.envelope);
        let recipient = envelope.ok().and_then(|sent| {
            let sender = incarnation::owner(sent.source, sent.source_incarnation);
            core.other_recipient(self.ni, sender, sent.target)
        });
        let limits = handshake::limits(self.depth_for_another());
        let incarnation = self.identity.incarnation;
        let reject = |reason| Reject {
            version: VERSION,
            reason,
            incarnation,
            limits,
        };
        if let Some(other) = recipient {
            let busy = reject(Reason::NO_RESOURCES).encode();
            match self.io.fabric.hand_off(request, &busy) {
                Ok(moved) => core.hand_off_connection(self.ni, other, Box::new((moved, incoming))),
                Err(cause) => {
                    tracing::debug!("rejected a connection from {from}: {cause}");
                    core.count(Counted::Rejection);
                    self.io.fabric.reject(request, &busy);
                }
            }
            return;
        }
        let checked = if incoming.privileged || !self.io.tunables.requires_privileged_port {
            handshake::check_request(&self.identity, limits, from, private_data)
        } else {
            let why = "its port is above 1023, and require_privileged_port is 1";
            Err(Refusal::new(Reason::FATAL, why))
        };
        let Err(refusal) =
            checked.and_then(|requester| self.accept(core, request, from, &requester))
        else {
            return;
        };
        self.io
            .fabric
            .reject(request, &reject(refusal.reason).encode());
        core.count(Counted::Rejection);
        if refusal.malformed {
            core.count(Counted::Malformed);
        }
        let why = refusal.why;
        match refusal.reason {
            Reason::RACE | Reason::STALE | Reason::DEPTH | Reason::FRAGS => {
                let text = format_args!("asked {from} to connect again: {why}");
                core.log(Level::Debug, Topic::Rejection, None, text);
            }
            _ => {
                let text = format_args!("rejected a connection from {from}: {why}");
                core.log(Level::Warn, Topic::Rejection, None, text);
            }
        }
    }

    pub(super) fn take_hand_off(&mut self, core: &mut LndContext, request: ConnectionRequest) {
        if let Ok(parts) = request.downcast::<(HandOff, ConnectRequest)>()
            && let Some(id) = self.io.fabric.take_hand_off(parts.0)
        {
            self.requested(core, ConnectRequest { id, ..parts.1 });
        }
    }

    fn accept(
        &mut self,
        core: &mut LndContext,
        request: RequestId,
        from: Ipv4Addr,
        requester: &Requester,
    ) -> Result<(), Refusal> {
        let known = core.find_peer(self.ni, requester.id);
        if let Some(peer) = known.filter(|peer| self.peers.get(peer.0).is_some()) {
            self.check_history(core, peer, requester)?;
        }
        let &Requester {
            id,
            envelope,
            params,
        } = requester;
        let io = &mut self.io;
        let offer = compact::OFFER * u8::from(io.tunables.allows_compact(&envelope));
        wire::encode(&envelope, offer, &Body::ConnAck(params), &mut io.scratch);
        let queues = io.tunables.queues(params.depth);
        let refusal = |why| Refusal::new(Reason::NO_RESOURCES, why);
        let qp = self.connector.accept(core, from.into(), refusal, || {
            let qp = io.pinning(|fabric, answer| fabric.accept(request, &queues, answer));
            qp.map(|qp| qp.0).map_err(|cause| match cause {
                FabricError::Disconnected => refusal("it gave up before it was answered".into()),
                _ => refusal(cause.to_string()),
            })
        })?;
        let peer = self.hold_peer(core, id);
        self.connector.begin_attempts(peer, 1);
        self.await_handshake(core, Qp(qp), peer, envelope, Side::Passive(params));
        Ok(())
    }

    fn check_history(
        &mut self,
        core: &mut LndContext,
        peer: PeerId,
        requester: &Requester,
    ) -> Result<(), Refusal> {
        if self.close_stale(core, peer, requester.envelope.target_incarnation) {
            return Err(Refusal::new(Reason::STALE, "it has restarted"));
        }
        let peer_ni = &mut self.peers[peer.0];
        let attempts = self.connector.attempts(peer) as usize;
        if peer_ni.connections.len() + attempts >= MAX_CONNECTIONS_PER_PEER {
            let why = format_args!("it has {MAX_CONNECTIONS_PER_PEER} connections already");
            return Err(Refusal::new(Reason::NO_RESOURCES, why));
        }
        let mut handshakes = self.handshakes.iter();
        let connecting =
            handshakes.any(|(_, h)| h.peer == peer && matches!(h.side, Side::Active(_)));
        if connecting && requester.id < self.identity.id && peer_ni.races < MAX_RACES {
            peer_ni.races += 1;
            return Err(Refusal::new(Reason::RACE, "we are connecting to it"));
        }
        Ok(())
    }
}
