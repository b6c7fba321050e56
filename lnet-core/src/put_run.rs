//! Stores the PUTs that follow one another from one neighbour to one entry.
//!
//! Such a run is screened and matched once, since nothing can change between its messages.

use ulnet_memory::{Memory, RawBytes, Ring};

use crate::entry::{Attached, EntryUse, MatchInfo};
use crate::header::{Header, Kind, WireHandle};
use crate::md::store;
use crate::{Event, Handle, Nid, PeerId, ProcessId, Stats, Traffic};

/// A usual PUT's entry.
#[derive(Clone, Copy, Debug)]
pub struct Matched {
    pub(crate) peer: PeerId,
    pub(crate) slot: u32,
    pub(crate) info: MatchInfo,
}

/// All that storing a PUT in an entry touches.
#[derive(Debug)]
pub struct PutRun<'a> {
    pub(crate) sender: ProcessId,
    pub(crate) via: Nid,
    pub(crate) portal_and_bits: (u32, u64),
    pub(crate) handle: Handle,
    pub(crate) entry: &'a mut Attached,
    pub(crate) memory: &'a mut Memory,
    pub(crate) events: &'a mut Ring<Event>,
    pub(crate) traffic: &'a mut Traffic,
    pub(crate) stats: &'a mut Stats,
    /// The messages and bytes so far, which are counted when the run ends.
    pub(crate) stored: (u64, u64),
}

impl Drop for PutRun<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let (messages, bytes) = self.stored;
        self.traffic.received.put += messages;
        self.traffic.bytes_received += bytes;
        self.stats.messages_received += messages;
        self.stats.bytes_received += bytes;
    }
}

impl PutRun<'_> {
    /// Takes a message that has the same source and target as the one that was matched. Returns `false`,
    /// with nothing changed, unless it is for the same entry and leaves nothing to do but its event.
    #[inline(always)]
    pub fn store(&mut self, header: &Header, payload: RawBytes<'_>) -> bool {
        let Kind::Put {
            address,
            ack: WireHandle::NONE,
            ..
        } = header.kind
        else {
            return false;
        };
        if (address.portal, address.match_bits) != self.portal_and_bits {
            return false;
        }
        let Some(extent) = self
            .entry
            .take_unless_last(&MatchInfo::of(header, self.sender))
        else {
            return false;
        };
        self.stored.0 += 1;
        self.stored.1 += u64::from(extent.len);
        let used = EntryUse::put(header, (self.sender, self.via), extent);
        let names = (self.handle, self.entry.rules.token);
        self.events.vacancy().fill(used.event(names, Ok(()), false));
        store(self.memory, extent, payload);
        true
    }
}
