//! Passes a connection request to the worker that owns its sender, which alone can judge it.

use std::net::Ipv4Addr;

use ulnet_core::{ConnectionRequest, Counted, LndContext, incarnation};
use ulnet_fabric::{Fabric, Referral, RequestId};

use super::O2ib;
use crate::wire::Frame;

struct Referred {
    referral: Referral,
    from: Ipv4Addr,
    privileged: bool,
    private_data: Vec<u8>,
}

impl<F: Fabric> O2ib<F> {
    /// Returns whether the request was another worker's. One that names nobody is this one's.
    pub(super) fn refer(
        &mut self,
        core: &mut LndContext,
        request: RequestId,
        (from, privileged): (Ipv4Addr, bool),
        private_data: &[u8],
    ) -> bool {
        let asked = Frame::decode(private_data.into())
            .ok()
            .map(|frame| frame.envelope);
        let sender = asked.map(|asked| incarnation::owner(asked.source, asked.source_incarnation));
        let Some(worker) = sender.and_then(|id| core.other_owner(id)) else {
            return false;
        };
        match self.io.fabric.refer(request) {
            Ok(referral) => {
                let referred = Referred {
                    referral,
                    from,
                    privileged,
                    private_data: private_data.into(),
                };
                core.hand_off_connection(self.ni, worker, Box::new(referred));
            }
            Err(cause) => {
                tracing::debug!("rejected a connection from {from}: {cause}");
                core.count(Counted::Rejection);
                self.io.fabric.reject(request, &[]);
            }
        }
        true
    }

    pub(super) fn take_referral(&mut self, core: &mut LndContext, caller: ConnectionRequest) {
        if let Ok(one) = caller.downcast::<Referred>()
            && let Some(request) = self.io.fabric.take_referral(one.referral)
        {
            self.requested(core, request, one.from, one.privileged, &one.private_data);
        }
    }
}
