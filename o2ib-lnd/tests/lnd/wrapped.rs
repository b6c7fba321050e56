//! Shared memory with a card's awkward habits, which tests can switch on.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use ulnet_fabric::shm::Shm;
use ulnet_fabric::{
    ConnectStep, Event, Exposure, Fabric, FabricError, KeyKind, Limits, Link, PeerLock, Qp,
    QueueSpec, Remote, RequestId, SendSeq,
};
use ulnet_memory::{RawBytes, Region, Span};

#[derive(Default)]
pub struct Switches {
    /// A revocation takes effect only when its request is retired, and none is while this is set.
    pub stall_revocations: bool,
    /// As on a card, no sink can be discarded and no source withdrawn.
    pub keeps_memory: bool,
    /// The keys that are reserved now.
    pub reserved_keys: Vec<u32>,
    pub fail_close: bool,
    pub fail_expose: bool,
    /// No more can be exposed, for want of locked memory.
    pub memlocked: bool,
    pub fail_accept: bool,
    /// Another process of this address has every peer lock.
    pub rival: bool,
    /// Requests come from ports above 1023.
    pub unprivileged_peers: bool,
    /// Every other question about room gets a no.
    pub cramped: bool,
    /// Where every attempt to connect says that it stands.
    pub resolving: Option<ConnectStep>,
    /// Where every attempt to connect fails.
    pub unresolvable: Option<ConnectStep>,
    /// The one address that resolves all the same.
    pub resolvable: Option<Ipv4Addr>,
    /// Counts the attempts to connect.
    pub connects: usize,
    /// Counts the RDMA writes posted.
    pub writes: usize,
    /// As on Omni-Path: there are no windows, and deregistering takes 15 ms. It counts from a `retune`.
    pub registers_slowly: bool,
    /// The kind of each key that was asked for.
    pub keys: Vec<KeyKind>,
    /// Counts the regions that were registered for peers to write to.
    pub writable_regions: usize,
}

#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<Switches>>);

impl Faults {
    pub fn get(&self) -> MutexGuard<'_, Switches> {
        self.0.lock().unwrap()
    }
}

pub struct Wrapped {
    shm: Shm,
    faults: Faults,
    revocations: VecDeque<(Qp, Exposure)>,
    refused: VecDeque<Qp>,
    had_room: bool,
}

const REVOKED: SendSeq = SendSeq(u64::MAX);

impl Wrapped {
    pub fn new(shm: Shm, faults: Faults) -> Self {
        Self {
            shm,
            faults,
            revocations: VecDeque::new(),
            refused: VecDeque::new(),
            had_room: false,
        }
    }
}

fn unless(failing: bool) -> Result<(), FabricError> {
    if failing {
        Err(FabricError::Unsupported("the test says no".into()))
    } else {
        Ok(())
    }
}

fn unresolved(step: ConnectStep) -> FabricError {
    FabricError::Unreachable {
        address: "127.0.0.1:987".parse().unwrap(),
        step,
        reason: "the port has no subnet manager".into(),
    }
}

impl Fabric for Wrapped {
    fn name(&self) -> &'static str {
        self.shm.name()
    }

    fn limits(&self) -> Limits {
        let mut limits = self.shm.limits();
        if self.faults.get().registers_slowly {
            (limits.windows, limits.costs.registration_ns) = (false, 15_000_000);
        }
        limits
    }

    fn register_writable(&mut self, region: Region) -> Result<(), FabricError> {
        self.faults.get().writable_regions += 1;
        self.shm.register(region)
    }

    fn register(&mut self, region: Region) -> Result<(), FabricError> {
        self.shm.register(region)
    }

    fn listen(&mut self, port: u16) -> Result<u16, FabricError> {
        self.shm.listen(port)
    }

    fn lock_peer(&mut self, _: SocketAddrV4, _: u16) -> Option<PeerLock> {
        (!self.faults.get().rival).then(PeerLock::default)
    }

    fn connect(
        &mut self,
        to: SocketAddrV4,
        spec: &QueueSpec,
        data: &[u8],
    ) -> Result<Qp, FabricError> {
        let mut faults = self.faults.get();
        faults.connects += 1;
        match faults
            .unresolvable
            .filter(|_| faults.resolvable != Some(*to.ip()))
        {
            Some(step) => Err(unresolved(step)),
            None => self.shm.connect(to, spec, data),
        }
    }

    fn connect_progress(&mut self, _: Qp) -> Option<FabricError> {
        self.faults.get().resolving.map(unresolved)
    }

    fn accept(&mut self, id: RequestId, spec: &QueueSpec, data: &[u8]) -> Result<Qp, FabricError> {
        unless(self.faults.get().fail_accept)?;
        self.shm.accept(id, spec, data)
    }

    fn reject(&mut self, request: RequestId, data: &[u8]) {
        self.shm.reject(request, data);
    }

    fn close(&mut self, qp: Qp) -> Result<(), FabricError> {
        self.revocations.retain(|(other, _)| *other != qp);
        self.refused.retain(|other| *other != qp);
        self.shm.close(qp)?;
        unless(self.faults.get().fail_close)
    }

    fn room(&mut self, qp: Qp, requests: u32) -> bool {
        self.had_room = !self.had_room;
        if self.faults.get().cramped && !self.had_room {
            self.refused.push_back(qp);
            return false;
        }
        self.shm.room(qp, requests)
    }

    fn send(
        &mut self,
        qp: Qp,
        head: &[u8],
        payload: RawBytes<'_>,
        awaited: bool,
    ) -> Result<Option<SendSeq>, FabricError> {
        self.shm.send(qp, head, payload, awaited)
    }

    fn write(&mut self, qp: Qp, source: &[Span], sink: Remote) -> Result<(), FabricError> {
        self.faults.get().writes += 1;
        self.shm.write(qp, source, sink)
    }

    fn expose(&mut self, qp: Qp, sink: Span, kind: KeyKind) -> Result<Exposure, FabricError> {
        unless(self.faults.get().fail_expose)?;
        if self.faults.get().memlocked {
            return Err(FabricError::Memlock { limit: 0, need: 1 });
        }
        self.faults.get().keys.push(kind);
        let mut exposure = self.shm.expose(qp, sink, kind)?;
        exposure.kind = kind;
        Ok(exposure)
    }

    fn revoke(&mut self, qp: Qp, exposure: Exposure) -> Result<Option<SendSeq>, FabricError> {
        if !self.faults.get().stall_revocations {
            return self.shm.revoke(qp, exposure);
        }
        self.revocations.push_back((qp, exposure));
        Ok(Some(REVOKED))
    }

    fn discard(&mut self, qp: Qp, exposure: &Exposure) -> bool {
        !self.faults.get().keeps_memory && self.shm.discard(qp, exposure)
    }

    fn withdraw(&mut self, qp: Qp, key: u32) -> bool {
        !self.faults.get().keeps_memory && self.shm.withdraw(qp, key)
    }

    fn was_withdrawn(&mut self, qp: Qp, exposure: &Exposure) -> bool {
        self.shm.was_withdrawn(qp, exposure)
    }

    fn reserve_key(&mut self, key: u32) {
        self.faults.get().reserved_keys.push(key);
    }

    fn release_key(&mut self, key: u32) {
        (self.faults.get().reserved_keys).retain(|&other| other != key);
    }

    fn poll(&mut self) -> Option<Event> {
        if !self.faults.get().stall_revocations
            && let Some((qp, exposure)) = self.revocations.pop_front()
        {
            self.shm.revoke(qp, exposure).unwrap();
            return Some(Event::Completed(qp, REVOKED));
        }
        let mut event = self.shm.poll();
        if let Some(Event::Link(link)) = &mut event
            && let Link::Request(request) = &mut **link
        {
            request.privileged = !self.faults.get().unprivileged_peers;
        }
        event.or_else(|| self.refused.pop_front().map(Event::Room))
    }

    fn message(&self) -> RawBytes<'_> {
        self.shm.message()
    }

    fn repost(&mut self) {
        self.shm.repost();
    }

    fn flush(&mut self) {
        self.shm.flush();
    }

    fn check(&mut self) {
        self.shm.check();
    }

    fn arm(&mut self) -> bool {
        self.shm.arm()
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.shm.fd()
    }
}
