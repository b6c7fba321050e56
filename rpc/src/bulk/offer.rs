//! Memory that a peer may GET or PUT: one match entry for each MD.

use std::mem;

use smallvec::SmallVec;
use ulnet::{
    Buffer, Entry, Error, ErrorKind, Event, EventKind, Handle, MAX_PAYLOAD, Memory, Node,
    ProcessId, QueueId, Refused,
};

use super::cut::{self, Mds};
use super::{Direction, Ranges};
use crate::wire::MAX_MDS;
use crate::{BULK_PORTAL, PAGE};

#[derive(Debug)]
pub(crate) struct Offer {
    direction: Direction,
    mds: Mds,
    /// The user's buffers, if they are too many for [`MAX_MDS`] and `mds` holds a copy.
    original: Option<Memory>,
    /// The entries that have not been told to end.
    entries: SmallVec<[Handle; 1]>,
    /// The MDs that the node has.
    lent: usize,
    received: Ranges,
}

impl Offer {
    /// For a `Write` the peer GETs, and for a `Read` it PUTs.
    pub(crate) fn new(
        node: &mut Node,
        memory: Memory,
        direction: Direction,
    ) -> Result<Self, Refused> {
        let (mut mds, mut original) = (cut::by_pages(memory), None);
        if mds.len() > MAX_MDS {
            let memory = cut::join(mds);
            let mut copy = match node.buffer(memory.len()) {
                Ok(copy) => copy,
                Err(cause) => return Err(Refused::new(cause, memory)),
            };
            cut::gather(memory.buffers(), &mut copy);
            (mds, original) = (cut::by_pages(copy.into()), Some(memory));
        }
        Ok(Self::of_mds(mds, original, direction))
    }

    /// For a long reply, which is on the heap at both ends. Wherever it starts in a page there, each MD
    /// then has no more pages than a message takes.
    pub(crate) fn of_reply(body: Buffer) -> Self {
        let lengths = std::iter::repeat(MAX_PAYLOAD - PAGE);
        let mds = cut::by_lengths(body.into(), lengths);
        Self::of_mds(mds, None, Direction::Write)
    }

    fn of_mds(mds: Mds, original: Option<Memory>, direction: Direction) -> Self {
        Self {
            direction,
            mds,
            original,
            entries: SmallVec::new(),
            lent: 0,
            received: Ranges::default(),
        }
    }

    pub(crate) fn lengths(&self) -> impl Iterator<Item = u32> {
        self.mds.iter().map(|md| md.len as u32)
    }

    /// MD `i` gets `bits + i` and `token + i`. After an error it must be recalled all the same.
    pub(crate) fn attach(
        &mut self,
        node: &mut Node,
        (peer, bits): (ProcessId, u64),
        (queue, token): (QueueId, u64),
    ) -> Result<(), Error> {
        self.received = Ranges::default();
        for (index, md) in (0..).zip(&mut self.mds) {
            let entry = match self.direction {
                Direction::Write => Entry::for_get(BULK_PORTAL, bits.wrapping_add(index)),
                Direction::Read => Entry::for_put(BULK_PORTAL, bits.wrapping_add(index)),
            };
            // The peer may move it in ranges, and may try a message again.
            let entry = entry.unlimited().remote_offsets().source(peer);
            let entry = entry.queue(queue).token(token + index);
            let attached = node.attach(entry, mem::take(&mut md.memory));
            self.entries.push(attached.map_err(|refused| {
                md.memory = refused.memory;
                refused.error
            })?);
            self.lent += 1;
        }
        Ok(())
    }

    /// Asks for the memory back. An event follows for each MD.
    pub(crate) fn recall(&mut self, node: &mut Node) {
        for entry in self.entries.drain(..) {
            node.unlink(entry);
        }
    }

    pub(crate) fn is_back(&self) -> bool {
        self.lent == 0
    }

    /// Takes an event of MD `part`. An error means that the peer's own retries cannot help.
    pub(crate) fn take_event(&mut self, part: u8, event: Event) -> Result<(), Error> {
        let is_recalled = self.entries.is_empty();
        if event.kind == EventKind::Put {
            self.note_put(part, &event, is_recalled);
        }
        if let Some(memory) = event.memory {
            let md = &mut self.mds[usize::from(part)];
            md.memory = memory;
            self.lent -= 1;
            if md.memory.len() != md.len {
                return Err(cut::leaked());
            }
            if !is_recalled {
                event.status?;
                return Err(crate::error::shut_down());
            }
        }
        // A peer that was the writer says so itself, with the numbers. Of a GET, or of what a router
        // wrote, it hears nothing.
        let is_untold = event.kind == EventKind::Get || event.via.net() != event.peer.nid().net();
        match event.status {
            Err(cause) if cause.kind() == ErrorKind::TooFragmented && is_untold => Err(cause),
            _ => Ok(()),
        }
    }

    fn note_put(&mut self, part: u8, event: &Event, is_recalled: bool) {
        let start = self.lengths().take(part.into()).sum::<u32>() + event.offset as u32;
        match &event.status {
            // Messages overtake one another, so there may be more gaps here than at the sender.
            Ok(()) if self.received.count() < 2 * Ranges::MAX => {
                self.received.add(start..start + event.length as u32);
            }
            // One that merely broke off has stored some of the right bytes. Any other may have spoilt
            // what a later try has stored already.
            Err(cause) if !is_recalled && cause.kind() == ErrorKind::Remote => {
                self.received.remove(start..start + event.requested as u32);
            }
            _ => {}
        }
    }

    /// Whether the first `moved` bytes can have moved, as the peer claims.
    pub(crate) fn confirms(&self, moved: u32) -> bool {
        match self.direction {
            Direction::Write => moved <= self.lengths().sum(),
            Direction::Read => moved <= self.received.prefix(),
        }
    }

    /// The buffers as they were given, once they [are back](Self::is_back).
    pub(crate) fn into_memory(self) -> Memory {
        let memory = cut::join(self.mds);
        let Some(mut original) = self.original else {
            return memory;
        };
        if let ([copy], Direction::Read) = (memory.buffers(), self.direction)
            && copy.len() == original.len()
        {
            cut::scatter(copy, original.buffers_mut());
        }
        original
    }
}
