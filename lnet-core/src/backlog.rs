//! Short PUTs that wait for their LND to have a credit, with no MD and no message.
//!
//! A backlog has no rules. Whatever else concerns its PUTs, such as a deadline, a cancel or a lost peer,
//! first has them recorded as any other. So does each tick of the clock.

use std::time::Duration;

use ulnet_memory::{Memory, Ring};

use crate::header::Address;
use crate::{Event, EventKind, Handle, Nid, PeerId, ProcessId, Put, Time};

const FIRST_CAPACITY: usize = 32;
/// Emptied backlogs that are kept for their storage, and the longest such.
const MAX_SPARES: usize = 64;
const LONGEST_SPARE: usize = 4096;

#[derive(Debug)]
pub(crate) struct Waiting {
    pub(crate) put: PlainPut,
    /// Whether its next hop is its target.
    pub(crate) is_direct: bool,
    /// The handle is reserved for an MD.
    pub(crate) handle: Handle,
    pub(crate) memory: Memory,
    pub(crate) timeout: Option<Duration>,
    pub(crate) since: Time,
}

impl Waiting {
    pub(crate) fn into_put(self) -> (Put, Memory) {
        let PlainPut {
            target,
            address,
            token,
            header_data,
        } = self.put;
        let put = Put::new(target, address.portal, address.match_bits);
        let mut put = (put.offset(address.offset).token(token)).header_data(header_data);
        put.request.timeout = self.timeout;
        (put, self.memory)
    }
}

/// What the header and the event of a PUT that takes the shortcut say of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlainPut {
    pub(crate) target: ProcessId,
    pub(crate) address: Address,
    pub(crate) token: u64,
    pub(crate) header_data: u64,
}

impl PlainPut {
    #[inline(always)]
    pub(crate) fn of(put: &Put) -> Self {
        Self {
            target: put.request.target,
            address: put.request.address,
            token: put.request.token,
            header_data: put.header_data,
        }
    }

    /// Its only event.
    #[inline(always)]
    pub(crate) fn sent(self, (handle, via): (Handle, Nid), memory: Memory, len: usize) -> Event {
        Event {
            kind: EventKind::Send,
            status: Ok(()),
            handle,
            token: self.token,
            peer: self.target,
            via,
            portal: self.address.portal,
            match_bits: self.address.match_bits,
            header_data: self.header_data,
            offset: 0,
            length: len,
            requested: len,
            memory: Some(memory),
            is_final: true,
        }
    }
}

/// One peer's, oldest first.
pub(crate) type Backlog = Ring<Waiting>;

/// The peers that have had a backlog since the last tick. Each has a hold.
#[derive(Debug, Default)]
pub(crate) struct Backlogs {
    peers: Vec<PeerId>,
    spares: Vec<Backlog>,
}

impl Backlogs {
    pub(crate) fn peers(&self) -> &[PeerId] {
        &self.peers
    }

    /// Returns an empty backlog that has storage, for a peer whose own has none.
    pub(crate) fn lend(&mut self, peer: PeerId) -> Backlog {
        self.peers.push(peer);
        self.spares.pop().unwrap_or_else(|| {
            // Now, so that a steady load allocates nothing at its first tick.
            self.spares.reserve(self.peers.len().min(MAX_SPARES));
            Backlog::with_capacity(FIRST_CAPACITY)
        })
    }

    /// A peer whose backlog is to be recorded and [given back](Self::give_back).
    pub(crate) fn take_peer(&mut self) -> Option<PeerId> {
        self.peers.pop()
    }

    pub(crate) fn give_back(&mut self, backlog: Backlog) {
        if self.spares.len() < MAX_SPARES && backlog.capacity() <= LONGEST_SPARE {
            self.spares.push(backlog);
        }
    }
}
