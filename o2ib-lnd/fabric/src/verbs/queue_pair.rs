//! An RC queue pair: creation, state changes and posting.

use std::{io, ptr};

use super::cm::Id;
use super::device::{Device, Operations};
use super::library::{Api, Owned, status};
use super::{explain, sys};
use crate::{FabricError, QueueSpec};

/// Inline sizes to ask for, in turn: no verb tells a device's limit. The first holds a selftest
/// RPC behind the kernel's header.
const INLINE_OFFERS: [u32; 5] = [280, 216, 96, 48, 0];
/// The smallest send queue entry of any card, for reporting a memlock limit.
const ENTRY_BYTES: u64 = 64;

#[derive(Debug)]
pub struct QueuePair {
    api: &'static Api,
    operations: Operations,
    qp: Owned<sys::Qp>,
    /// The longest message that can go inline.
    pub inline_bytes: u32,
}

impl QueuePair {
    /// `slot` comes back in asynchronous events.
    pub fn create(
        device: &Device,
        cq: &Owned<sys::Cq>,
        slot: u32,
        spec: &QueueSpec,
        inline: bool,
    ) -> Result<Self, FabricError> {
        let verbs = &device.api.verbs;
        let mut refusal = io::Error::from(io::ErrorKind::Unsupported);
        for offer in INLINE_OFFERS
            .into_iter()
            .filter(|&offer| inline || offer == 0)
        {
            let mut attributes = sys::QpInitAttr {
                qp_context: slot as usize,
                send_cq: cq.as_ptr(),
                recv_cq: cq.as_ptr(),
                max_send_wr: spec.sends,
                max_recv_wr: spec.receives,
                max_send_sge: spec.gather.max(1),
                max_recv_sge: 1,
                max_inline_data: offer,
                qp_type: sys::IBV_QPT_RC,
                ..Default::default()
            };
            // SAFETY: the domain and completion queue are alive, and the new queue pair is ours.
            let created = unsafe {
                let qp = (verbs.ibv_create_qp)(device.pd.as_ptr(), &mut attributes);
                Owned::new(qp, verbs.ibv_destroy_qp)
            };
            match created {
                Ok(qp) => {
                    let granted = attributes.max_inline_data.min(spec.message_bytes);
                    let inline_bytes = if inline { granted } else { 0 };
                    return Ok(Self {
                        api: device.api,
                        operations: device.operations,
                        qp,
                        inline_bytes,
                    });
                }
                Err(error) => refusal = error,
            }
        }
        if refusal.raw_os_error() == Some(libc::EINVAL) {
            return Err(FabricError::Unsupported(format!(
                "{} cannot make a queue pair of {} sends of {} spans and {} receives; ask for fewer",
                device.name, spec.sends, spec.gather, spec.receives
            )));
        }
        let bytes = u64::from(spec.sends) * ENTRY_BYTES;
        Err(explain::refusal("create a queue pair", refusal, bytes))
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive.
        unsafe { (*self.qp.as_ptr()).qp_num }
    }

    /// Lets receives be posted.
    pub fn initialise(&self, id: &Id) -> io::Result<()> {
        self.enter(id, sys::IBV_QPS_INIT)
    }

    /// Joins the peer's queue pair, once `id` knows it.
    pub fn activate(&self, id: &Id) -> io::Result<()> {
        // INIT again, because only now does rdma_cm give the access flags that allow writes.
        [sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS]
            .into_iter()
            .try_for_each(|state| self.enter(id, state))
    }

    fn enter(&self, id: &Id, state: u32) -> io::Result<()> {
        let (mut attributes, mask) = id.qp_attributes(state)?;
        // No reads, whatever the peer offered.
        attributes.max_rd_atomic = 0;
        attributes.max_dest_rd_atomic = 0;
        self.modify(attributes, mask)
    }

    /// Enters the error state: the device does no more work, and flushes what is posted.
    pub fn stop(&self) {
        let attributes = sys::QpAttr {
            qp_state: sys::IBV_QPS_ERR,
            ..Default::default()
        };
        // Only destruction is relied on to make memory safe.
        if let Err(error) = self.modify(attributes, sys::IBV_QP_STATE) {
            tracing::debug!(%error, "cannot stop a queue pair");
        }
    }

    fn modify(&self, mut attributes: sys::QpAttr, mask: i32) -> io::Result<()> {
        // SAFETY: the queue pair is alive, and the attributes outlive the call.
        status(unsafe { (self.api.verbs.ibv_modify_qp)(self.qp.as_ptr(), &mut attributes, mask) })
    }

    /// # Safety
    /// `first` starts a valid list, and the memory it names stays ours until it completes.
    #[inline]
    pub unsafe fn post_sends(&self, first: *mut sys::SendWr) -> io::Result<()> {
        // SAFETY: the caller's promise, and the queue pair is alive.
        status(unsafe {
            (self.operations.post_send)(self.qp.as_ptr(), first, &mut ptr::null_mut())
        })
    }

    /// # Safety
    /// As for [`post_sends`](Self::post_sends).
    #[inline]
    pub unsafe fn post_receives(&self, first: *mut sys::RecvWr) -> io::Result<()> {
        // SAFETY: the caller's promise, and the queue pair is alive.
        status(unsafe {
            (self.operations.post_recv)(self.qp.as_ptr(), first, &mut ptr::null_mut())
        })
    }

    pub fn destroy(self) -> io::Result<()> {
        self.qp.destroy()
    }
}
