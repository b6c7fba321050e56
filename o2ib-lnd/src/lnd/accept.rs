//! Answers connection requests (Lustre: `kiblnd_passive_connect`).

use std::net::Ipv4Addr;

use ulnet_core::{Counted, Level, LndContext, PeerId, Topic};
use ulnet_fabric::{Fabric, RequestId};

use super::O2ib;
use super::dial::Side;
use crate::handshake::{self, Applicant, Refusal};
use crate::wire::{self, Body, Reason, Reject, VERSION, compact};

/// Releases rank NIDs differently, so both sides may think they win. After this many, we yield.
const MAX_RACES: u32 = 20;
/// Twice the most that `conns_per_peer` makes when both sides connect at once.
const MAX_CONNECTIONS_PER_PEER: usize = 256;

impl<F: Fabric> O2ib<F> {
    pub(super) fn requested(
        &mut self,
        core: &mut LndContext,
        request: RequestId,
        from: Ipv4Addr,
        privileged: bool,
        private_data: &[u8],
    ) {
        if self.refer(core, request, (from, privileged), private_data) {
            return;
        }
        let limits = handshake::limits(self.io.tunables.peer_credits);
        let judged = if privileged || !self.io.tunables.requires_privileged_port {
            handshake::judge_request(&self.identity, limits, from, private_data)
        } else {
            Err(Refusal::new(
                Reason::FATAL,
                "its port is above 1023, and require_privileged_port is 1",
            ))
        };
        let Err(refusal) =
            judged.and_then(|applicant| self.accept(core, request, from, &applicant))
        else {
            return;
        };
        let reject = Reject {
            version: VERSION,
            reason: refusal.reason,
            incarnation: self.identity.incarnation,
            limits,
        };
        self.io.fabric.reject(request, &reject.encode());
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

    fn accept(
        &mut self,
        core: &mut LndContext,
        request: RequestId,
        from: Ipv4Addr,
        applicant: &Applicant,
    ) -> Result<(), Refusal> {
        let known = core.find_peer(self.ni, applicant.id);
        if let Some(peer) = known.filter(|peer| self.neighbours.get(peer.0).is_some()) {
            self.check_history(core, peer, applicant)?;
        }
        let &Applicant {
            id,
            envelope,
            params,
        } = applicant;
        (core.enter_host(from)).map_err(|why| Refusal::new(Reason::NO_RESOURCES, why))?;
        let io = &mut self.io;
        let offer = compact::OFFER * u8::from(io.tunables.allows_compact(&envelope));
        wire::encode(&envelope, offer, &Body::ConnAck(params), &mut io.scratch);
        let queues = io.tunables.queues(params.depth);
        let qp = io.fabric.accept(request, &queues, &io.scratch);
        let qp = qp.inspect_err(|_| core.leave_host(from));
        let qp = qp.map_err(|cause| Refusal::new(Reason::NO_RESOURCES, cause))?;
        self.callers.insert(qp.0, from);
        let peer = self.begin_attempts(core, id, 1);
        self.await_handshake(core, qp, peer, envelope, Side::Accepting(params));
        Ok(())
    }

    fn check_history(
        &mut self,
        core: &mut LndContext,
        peer: PeerId,
        applicant: &Applicant,
    ) -> Result<(), Refusal> {
        if self.close_earlier_lives(core, peer, applicant.envelope.target_incarnation) {
            return Err(Refusal::new(Reason::STALE, "it has restarted"));
        }
        let neighbour = &mut self.neighbours[peer.0];
        if neighbour.connections.len() + neighbour.attempts as usize >= MAX_CONNECTIONS_PER_PEER {
            let why = format_args!("it has {MAX_CONNECTIONS_PER_PEER} connections already");
            return Err(Refusal::new(Reason::NO_RESOURCES, why));
        }
        let mut handshakes = self.handshakes.iter();
        let dialing = handshakes.any(|(_, h)| h.peer == peer && matches!(h.side, Side::Dialing(_)));
        if dialing && applicant.id < self.identity.id && neighbour.races < MAX_RACES {
            neighbour.races += 1;
            return Err(Refusal::new(Reason::RACE, "we are connecting to it"));
        }
        Ok(())
    }
}
