//! One queue pair with its buffers and grants: turns operations into work requests.

use std::collections::VecDeque;
use std::{io, ptr};

use ulnet_memory::{RawBytes, Span};

use super::chain::Chain;
use super::completions::{Completion, Reservation};
use super::pinned::Pinned;
use super::queue_pair::QueuePair;
use super::receives::Receives;
use super::resources::Resources;
use super::send_counter::{LARGEST_POST, SendCounter};
use super::staging::{Stage, Staging};
use super::sys;
use super::windows::{Grant, Grants};
use super::work_id::{Handle, Kind, WorkId};
use crate::{Exposure, FabricError, KeyKind, Limits, QueueSpec, Remote, SendSeq};

/// InfiniBand's longest message.
const LONGEST_WRITE: u64 = 1 << 31;
const LONGEST_MESSAGE: u32 = 16 << 20;

#[derive(Debug)]
pub struct Queues {
    // First, so that it is destroyed before the memory it uses.
    pub qp: QueuePair,
    pub handle: Handle,
    pub spec: QueueSpec,
    pub receives: Receives,
    pub reservation: Reservation,
    pub chain: Chain,
    send_counter: SendCounter,
    grants: Grants,
    /// The index of our staging pool, and the buffers we hold from it with their `SendSeq`s.
    staging: usize,
    staged: VecDeque<(u64, Stage)>,
}

impl Queues {
    pub fn new(
        shared: &mut Resources,
        handle: Handle,
        spec: &QueueSpec,
    ) -> Result<Self, FabricError> {
        let device = &shared.device;
        validate(spec, shared.limits)?;
        let staging = Staging::find(&mut shared.staging, device, spec.message_bytes)?;
        let receives = Receives::new(device, handle, spec)?;
        let reservation = shared
            .completions
            .reserve(device, spec.sends + spec.receives)?;
        let cq = shared.completions.queue(&reservation);
        match QueuePair::create(device, cq, handle.slot, spec, shared.inline) {
            Ok(qp) => Ok(Self {
                chain: Chain::default(),
                qp,
                handle,
                spec: *spec,
                receives,
                reservation,
                send_counter: SendCounter::new(spec.sends),
                grants: Grants::default(),
                staging,
                staged: VecDeque::new(),
            }),
            Err(error) => {
                shared.completions.release(reservation);
                Err(error)
            }
        }
    }

    #[inline]
    pub fn fits(&self, requests: u32) -> bool {
        self.send_counter.fits(requests)
    }

    #[inline]
    pub fn room(&mut self, shared: &mut Resources, requests: u32) -> bool {
        // If staging cannot grow, wait for our own buffers. With none due, the send says why.
        self.fits(requests)
            && (shared.staging[self.staging]
                .ensure(&shared.device, requests)
                .is_ok()
                || !self.send_counter.expects_completion())
    }

    /// Comes before any request.
    #[inline]
    pub fn borrow_chain(&mut self, shared: &mut Resources) {
        let inline_bytes = self.qp.inline_bytes;
        if !self.chain.suits(inline_bytes) {
            let spare = shared.chains.pop().filter(|one| one.suits(inline_bytes));
            self.chain = spare.unwrap_or_else(|| Chain::new(self.spec.gather, inline_bytes));
        }
    }

    /// Comes after the chain has been posted or cleared.
    #[inline]
    pub fn return_chain(&mut self, shared: &mut Resources) {
        if self.chain.suits(0) {
            shared.chains.push(std::mem::take(&mut self.chain));
        }
    }

    #[inline]
    fn push(&mut self, request: sys::SendWr, spans: impl IntoIterator<Item = sys::Sge>) -> SendSeq {
        let seq = self.send_counter.issue();
        let wr_id = WorkId::new(Kind::Send, self.handle, seq.0).0;
        self.chain.push(sys::SendWr { wr_id, ..request }, spans);
        seq
    }

    #[inline]
    pub fn send(
        &mut self,
        shared: &mut Resources,
        head: &[u8],
        payload: RawBytes<'_>,
        awaited: bool,
    ) -> Result<SendSeq, FabricError> {
        let len = head.len() + payload.len();
        if len > self.spec.message_bytes as usize {
            let most = self.spec.message_bytes.into();
            return Err(too_much("bytes in a message", len as u64, most));
        }
        let staging = &mut shared.staging[self.staging];
        let inline = len <= self.qp.inline_bytes as usize;
        let stage = if inline {
            Stage {
                address: self.chain.inline_buffer().expose_provenance() as u64,
                lkey: 0,
            }
        } else {
            staging.take(&shared.device)?
        };
        let target = ptr::with_exposed_provenance_mut::<u8>(stage.address as usize);
        // SAFETY: either buffer holds `len` bytes, and nothing else uses it.
        unsafe {
            RawBytes::from(head).copy_to_raw(target);
            payload.copy_to_raw(target.add(head.len()));
        }
        let request = sys::SendWr {
            opcode: sys::IBV_WR_SEND,
            send_flags: if inline && len > 0 {
                sys::IBV_SEND_INLINE
            } else {
                0
            },
            ..Default::default()
        };
        // Some cards read a span of length zero as 2 GiB.
        let span = (len > 0).then_some(sys::Sge {
            addr: stage.address,
            length: len as u32,
            lkey: stage.lkey,
        });
        let seq = self.push(request, span);
        if !inline {
            self.staged.push_back((seq.0, stage));
        }
        if awaited || !inline && staging.is_low() {
            self.send_counter.want_signal();
        }
        Ok(seq)
    }

    #[inline]
    pub fn write(
        &mut self,
        shared: &Resources,
        source: &[Span],
        sink: Remote,
    ) -> Result<(), FabricError> {
        if source.len() > self.spec.gather as usize {
            let most = self.spec.gather.into();
            return Err(too_much("spans in a write", source.len() as u64, most));
        }
        let bytes = source.iter().map(|span| u64::from(span.len)).sum();
        if bytes > LONGEST_WRITE {
            return Err(too_much("bytes in a write", bytes, LONGEST_WRITE));
        }
        source
            .iter()
            .try_for_each(|&span| shared.regions.holding(span).map(drop))?;
        let spans = source.iter().filter_map(|&span| {
            let lkey = shared.regions.holding(span).ok()?.lkey;
            Some(sys::Sge {
                addr: span.address,
                length: span.len,
                lkey,
            })
        });
        let request = sys::SendWr {
            opcode: sys::IBV_WR_RDMA_WRITE,
            remote_addr: sink.address,
            rkey: sink.key,
            ..Default::default()
        };
        self.push(request, spans);
        Ok(())
    }

    /// A responder does not check the key of a write that has no bytes (InfiniBand's rule C9-88).
    pub fn probe(&mut self) -> SendSeq {
        let request = sys::SendWr {
            opcode: sys::IBV_WR_RDMA_WRITE,
            ..Default::default()
        };
        self.send_counter.want_signal();
        self.push(request, None)
    }

    #[inline]
    pub fn expose(
        &mut self,
        shared: &mut Resources,
        sink: Span,
        kind: KeyKind,
    ) -> Result<Exposure, FabricError> {
        let region = shared.regions.holding(sink)?;
        let window = match kind {
            KeyKind::Window => shared.windows.take(&shared.device, &shared.reserved_keys),
            KeyKind::Registration => None,
        };
        let (key, kind, grant) = if let Some(window) = window {
            // No fence: a request that follows a bind does not start until the bind is done.
            let bind = sys::SendWr {
                opcode: sys::IBV_WR_BIND_MW,
                bind_mw: window.mw.as_ptr(),
                bind_rkey: window.key,
                bind_mr: region.mr.as_ptr(),
                bind_addr: sink.address,
                bind_length: sink.len.into(),
                bind_access: sys::IBV_ACCESS_REMOTE_WRITE,
                ..Default::default()
            };
            self.push(bind, None);
            (window.key, KeyKind::Window, Grant::Window(window))
        } else {
            let access = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
            let (device, len) = (&shared.device, sink.len as usize);
            // SAFETY: the span is in the pool, and the caller leaves it alone until it is revoked.
            let register = || unsafe { device.register(sink.address, len, access) };
            let mut own = register()?;
            // The device picks the key, and picks another while this one is taken.
            while shared.reserved_keys.contains(&own.rkey) {
                let unfit = std::mem::replace(&mut own, register()?);
                (self.grants.destroy(Grant::Region(unfit)))
                    .map_err(FabricError::system("deregister a sink"))?;
            }
            (own.rkey, KeyKind::Registration, Grant::Region(own))
        };
        Ok(Exposure {
            remote: Remote {
                address: sink.address,
                key,
            },
            kind,
            slot: self.grants.insert(grant),
        })
    }

    #[inline]
    pub fn revoke(&mut self, exposure: Exposure) -> Result<Option<SendSeq>, FabricError> {
        match self.grants.remove(exposure.slot, exposure.remote.key) {
            Some(Grant::Window(window)) => {
                // The fence keeps it from overtaking its own bind.
                let invalidate = sys::SendWr {
                    opcode: sys::IBV_WR_LOCAL_INV,
                    send_flags: sys::IBV_SEND_FENCE,
                    invalidate_rkey: window.key,
                    ..Default::default()
                };
                let seq = self.push(invalidate, None);
                self.send_counter.want_signal();
                self.grants.hold_until(seq.0, window);
                Ok(Some(seq))
            }
            Some(region) => {
                self.grants
                    .destroy(region)
                    .map_err(FabricError::system("deregister a sink"))?;
                Ok(None)
            }
            None => Err(FabricError::Unsupported(
                "the exposure belongs to another queue pair".into(),
            )),
        }
    }

    /// Posts all that is held: receives first, since a send may tell the peer of them.
    #[inline]
    pub fn post(&mut self) -> io::Result<()> {
        self.receives.post_held(&self.qp)?;
        if self.chain.is_empty() {
            return Ok(());
        }
        // SAFETY: staging buffers and windows are held until their requests retire, and regions
        // while the fabric exists.
        unsafe { self.chain.post(&self.qp, self.send_counter.post()) }
    }

    /// Frees what a completed request, and all before it, held.
    #[inline]
    pub fn retire(&mut self, shared: &mut Resources, id: WorkId) -> SendSeq {
        let seq = id.sequence_from(self.send_counter.retired());
        self.send_counter.retire(seq);
        while let Some(&(_, stage)) = self.staged.front().filter(|(held, _)| *held <= seq) {
            shared.staging[self.staging].give_back(stage);
            self.staged.pop_front();
        }
        self.grants.retire(seq, &mut shared.windows);
        SendSeq(seq)
    }

    /// Destroys a stopped queue pair, and hands `sink` what was in its completion queue. Returns
    /// the receive buffers too, because a message in them may still be being read.
    pub fn destroy(
        self,
        shared: &mut Resources,
        sink: impl FnMut(Completion),
    ) -> (Pinned, Result<(), FabricError>) {
        // Windows go first: a bound one of type 2A, or on Soft-RoCE, holds on to its queue pair.
        let revoked = (self.grants.destroy_all()).map_err(FabricError::system("revoke a sink"));
        let destroyed = (self.qp.destroy()).map_err(FabricError::system("destroy a queue pair"));
        if destroyed.is_ok() {
            shared.completions.drain(&self.reservation, sink);
            shared.completions.release(self.reservation);
            for (_, stage) in self.staged {
                shared.staging[self.staging].give_back(stage);
            }
        }
        (self.receives.memory, destroyed.and(revoked))
    }
}

fn validate(spec: &QueueSpec, limits: Limits) -> Result<(), FabricError> {
    let ranges = [
        ("receives", spec.receives, 1, limits.queue_entries),
        ("sends", spec.sends, LARGEST_POST, limits.queue_entries),
        ("message_bytes", spec.message_bytes, 1, LONGEST_MESSAGE),
        ("gather", spec.gather, 0, limits.gather),
        ("retry_count", spec.retry_count.into(), 0, 7),
        ("rnr_retry_count", spec.rnr_retry_count.into(), 0, 7),
    ];
    for (name, value, least, most) in ranges {
        if !(least..=most).contains(&value) {
            return Err(FabricError::Unsupported(format!(
                "a queue pair's {name} is {value}; this device allows {least} to {most}"
            )));
        }
    }
    Ok(())
}

#[cold]
pub fn too_much(what: &str, count: u64, limit: u64) -> FabricError {
    FabricError::Unsupported(format!("{count} {what} are more than the {limit} allowed"))
}
