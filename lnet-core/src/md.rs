//! Memory descriptors (MDs): the memory that the core has been given, and what each is for.

use std::ops::{Index, IndexMut};

use ulnet_memory::{InFlight, Key, Memory, Pool, RawBytes, Slab};

use crate::deadlines::Deadlines;
use crate::delegated::Delegated;
use crate::entry::{Attached, Extent};
use crate::operation::{Form, Operation, Outcome};
use crate::send_buffers::SendBuffers;
use crate::{Error, ErrorKind, Handle, MAX_FRAGMENTS, PeerId, QueueId, Time, error, invalid};

/// The most operations and entries that a node has at once.
const MAX_HANDLES: u64 = 1 << 22;

#[derive(Debug)]
pub(crate) struct Md {
    pub(crate) memory: Memory,
    pub(crate) purpose: Purpose,
    /// Messages that use the memory. It goes back only at zero.
    pub(crate) busy: u32,
    /// The peer whose loss ends this MD, while it is on that peer's list.
    pub(crate) depends_on: Option<PeerId>,
    /// The first reason to end early.
    pub(crate) failure: Option<Error>,
    /// The final event is queued.
    pub(crate) ended: bool,
    /// The node's own: it has no events.
    pub(crate) internal: bool,
    /// A device may still use the memory.
    pub(crate) leak: bool,
    /// The memory is one of the node's send buffers.
    pub(crate) is_copy: bool,
    pub(crate) queue: QueueId,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    Entry(Attached),
    Operation(Operation),
    /// It holds a message for another node, or for another worker's peer.
    Transit,
    /// An operation or entry whose memory is with the worker that owns its peer.
    Delegated(Delegated),
}

impl Md {
    /// Whether it has failed by a deadline that says nothing against a path.
    pub(crate) fn was_given_up_early(&self) -> bool {
        let is_late = (self.failure.as_ref()).is_some_and(|one| one.kind() == ErrorKind::TimedOut);
        is_late && !matches!(&self.purpose, Purpose::Operation(one) if !one.is_hasty())
    }

    #[inline(always)]
    pub(crate) fn new(memory: Memory, purpose: Purpose, queue: QueueId) -> Self {
        Self {
            memory,
            purpose,
            busy: 0,
            depends_on: None,
            failure: None,
            ended: false,
            internal: false,
            leak: false,
            is_copy: false,
            queue,
        }
    }

    #[inline(always)]
    pub(crate) fn take_memory(&mut self) -> Memory {
        let memory = std::mem::take(&mut self.memory);
        if self.leak {
            std::mem::forget(memory);
            return Memory::default();
        }
        memory
    }

    /// Whether it is an entry, here or on another worker.
    pub(crate) fn is_entry(&self) -> bool {
        match &self.purpose {
            Purpose::Delegated(delegated) => delegated.action.is_entry(),
            purpose => matches!(purpose, Purpose::Entry(_)),
        }
    }

    #[inline]
    pub(crate) fn entry(&self) -> &Attached {
        match &self.purpose {
            Purpose::Entry(entry) => entry,
            _ => unreachable!("it is no entry"),
        }
    }

    #[inline]
    pub(crate) fn entry_mut(&mut self) -> &mut Attached {
        match &mut self.purpose {
            Purpose::Entry(entry) => entry,
            _ => unreachable!("it is no entry"),
        }
    }

    #[inline]
    pub(crate) fn operation(&self) -> &Operation {
        match &self.purpose {
            Purpose::Operation(operation) => operation,
            _ => unreachable!("it is no operation"),
        }
    }

    #[inline]
    pub(crate) fn operation_mut(&mut self) -> &mut Operation {
        match &mut self.purpose {
            Purpose::Operation(operation) => operation,
            _ => unreachable!("it is no operation"),
        }
    }

    /// The bytes that an operation has moved, once it has a result and no message uses its memory.
    #[inline(always)]
    pub(crate) fn result(&self) -> Option<Result<u32, Error>> {
        match (self.operation().outcome, &self.failure) {
            _ if self.busy > 0 => None,
            (Outcome::Moved(len), _) if !self.leak => Some(Ok(len)),
            (_, Some(cause)) => Some(Err(self.operation().error(cause))),
            (_, None) => None,
        }
    }
}

/// Fills part of an entry's memory from the start of a PUT's payload.
#[inline(always)]
pub(crate) fn store(memory: &mut Memory, extent: Extent, payload: RawBytes<'_>) {
    let bytes = payload.slice(0, extent.len as usize);
    let bytes = bytes.expect("the payload is as long as its header says");
    memory.write_at(extent.offset as usize, bytes);
}

/// Every MD, by slot, and the handles that the user has.
#[derive(Debug)]
pub(crate) struct Mds {
    slab: Slab<Md>,
    deadlines: Deadlines,
    /// Operations and entries whose final event has not been taken.
    handles: u64,
    /// The latest handle of a PUT that completed with no MD.
    last_unrecorded: Key,
}

impl Mds {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            slab: Slab::new(seed),
            deadlines: Deadlines::default(),
            handles: 0,
            last_unrecorded: Key(seed),
        }
    }

    #[inline]
    pub(crate) fn handles(&self) -> u64 {
        self.handles
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.handles < MAX_HANDLES
    }

    /// What the memory of every operation and entry must satisfy. Returns its length.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        memory: &Memory,
        pool: &Pool,
        (limit, what): (usize, &str),
    ) -> Result<u32, Error> {
        if !self.has_room() {
            let text =
                format_args!("the node has {MAX_HANDLES} operations and entries; poll for events");
            return Err(error(ErrorKind::Exhausted, text));
        }
        let (buffers, len) = (memory.buffers(), memory.len());
        if buffers.len() > MAX_FRAGMENTS {
            return Err(invalid(format_args!(
                "a scatter list has at most {MAX_FRAGMENTS} buffers, and this has {}",
                buffers.len()
            )));
        }
        if !buffers.iter().all(|buffer| pool.shares_file_with(buffer)) {
            return Err(invalid(
                "the buffer belongs to another node; take one from this node and copy",
            ));
        }
        if len > limit {
            return Err(invalid(format_args!(
                "{what} has at most {limit} bytes, and this has {len}; split it"
            )));
        }
        Ok(len as u32)
    }

    /// Adds one of the user's.
    #[inline(always)]
    pub(crate) fn insert(&mut self, md: Md) -> Key {
        self.handles += 1;
        self.slab.insert(md)
    }

    /// A handle for an operation that may come to [need an MD](Self::fill).
    #[inline(always)]
    pub(crate) fn reserve(&mut self) -> Key {
        self.handles += 1;
        self.slab.reserve()
    }

    #[inline(always)]
    pub(crate) fn fill(&mut self, key: Key, build: impl FnOnce() -> Md) {
        self.slab.fill(key, build);
    }

    /// That operation has completed with none.
    #[inline(always)]
    pub(crate) fn unreserve(&mut self, key: Key) {
        self.slab.release(key);
    }

    /// Makes one that has just been added the node's own.
    pub(crate) fn make_internal(&mut self, slot: u32) {
        self.slab[slot].internal = true;
        self.handles -= 1;
    }

    pub(crate) fn insert_transit(&mut self, memory: Memory) -> u32 {
        let slot = self
            .insert(Md::new(memory, Purpose::Transit, QueueId::NODE))
            .slot();
        self.make_internal(slot);
        slot
    }

    /// Forgets one of the node's own, and returns its memory unless that is leaked.
    pub(crate) fn remove_internal(&mut self, slot: u32) -> Memory {
        let md = self.slab.remove(self.slab.key_of(slot));
        md.map(|mut md| md.take_memory()).unwrap_or_default()
    }

    /// A handle for a PUT that has completed with no MD.
    #[inline(always)]
    pub(crate) fn unrecorded_handle(&mut self) -> Handle {
        self.handles += 1;
        self.last_unrecorded = Slab::<()>::unused_key_after(self.last_unrecorded);
        Handle(self.last_unrecorded)
    }

    /// The user is taking the final event of such a handle.
    #[inline(always)]
    pub(crate) fn release_unrecorded(&mut self) {
        self.handles -= 1;
    }

    /// The user is taking the final event of this one, and gets this memory.
    #[inline(always)]
    pub(crate) fn release(&mut self, handle: Handle, copies: &mut SendBuffers) -> Option<Memory> {
        self.handles -= 1;
        let md = self.slab.get_mut(handle.0)?;
        let (is_copy, memory) = (md.is_copy, md.take_memory());
        self.slab.discard(handle.0);
        if is_copy {
            copies.put_back(memory);
            return Some(Memory::default());
        }
        Some(memory)
    }

    #[inline]
    pub(crate) fn get(&self, handle: Handle) -> Option<&Md> {
        self.slab.get(handle.0)
    }

    /// The same, if it is the user's and its final event has not been made.
    pub(crate) fn get_open(&mut self, handle: Handle) -> Option<&mut Md> {
        (self.slab.get_mut(handle.0)).filter(|md| !md.ended && !md.internal)
    }

    #[inline]
    pub(crate) fn handle(&self, slot: u32) -> Handle {
        Handle(self.slab.key_of(slot))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Handle, &Md)> {
        self.slab.iter().map(|(key, md)| (Handle(key), md))
    }

    /// The slots of those that `is_wanted` picks, of the user's that have not ended.
    pub(crate) fn open(&self, is_wanted: impl Fn(&Md) -> bool) -> Vec<u32> {
        let open = self
            .iter()
            .filter(|(_, md)| !md.ended && !md.internal && is_wanted(md));
        open.map(|(handle, _)| handle.0.slot()).collect()
    }

    /// The operation that a response of `len` bytes is for, and how far that has come.
    #[inline]
    pub(crate) fn awaiting(&self, key: Key, form: Form, len: u32) -> Option<(u32, Outcome)> {
        let md = self.slab.get(key)?;
        let Purpose::Operation(operation) = &md.purpose else {
            return None;
        };
        let fits = operation.form == form && len <= operation.len && md.failure.is_none();
        fits.then_some((key.slot(), operation.outcome))
    }

    #[inline]
    pub(crate) fn set_deadline(&mut self, slot: u32, due: Time) {
        self.deadlines.set(slot, due);
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Time {
        self.deadlines.earliest()
    }

    pub(crate) fn take_overdue(&mut self, now: Time) -> Vec<u32> {
        self.deadlines.take_due(now)
    }

    /// Its final event is being made.
    #[inline]
    pub(crate) fn end(&mut self, slot: u32) {
        self.slab[slot].ended = true;
        self.deadlines.clear(slot);
    }
}

impl Index<u32> for Mds {
    type Output = Md;

    #[inline]
    fn index(&self, slot: u32) -> &Md {
        &self.slab[slot]
    }
}

impl IndexMut<u32> for Mds {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Md {
        &mut self.slab[slot]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Get;
    use crate::fixture::{id, unreachable};

    fn get(mds: &mut Mds) -> Key {
        let request = Get::new(id("7@tcp"), 9, 0).request;
        let operation = Operation::new(
            &request,
            (Form::Get, 0),
            100,
            id("1@tcp").nid(),
            Default::default(),
        );
        mds.insert(Md::new(
            Memory::default(),
            Purpose::Operation(operation),
            QueueId::NODE,
        ))
    }

    #[test]
    fn only_the_users_mds_count_as_handles() {
        let mut mds = Mds::new(1);
        let (own, users) = (mds.insert_transit(Memory::default()), get(&mut mds));
        assert_eq!((mds.handles(), mds.open(|_| true)), (1, vec![users.slot()]));
        mds.remove_internal(own);
        assert!(
            mds.release(Handle(users), &mut SendBuffers::default())
                .is_some()
                && mds.handles() == 0
        );
    }

    #[test]
    fn an_operation_has_no_result_while_its_memory_is_in_use_and_no_response_once_it_has_failed() {
        let mut mds = Mds::new(1);
        let key = get(&mut mds);
        let is_awaited = |mds: &Mds, form, len| mds.awaiting(key, form, len).is_some();
        assert!(is_awaited(&mds, Form::Get, 100));
        assert!(!is_awaited(&mds, Form::Get, 101) && !is_awaited(&mds, Form::AckedPut, 1));
        (mds[key.slot()].busy, mds[key.slot()].failure) = (1, Some(unreachable()));
        assert!(mds[key.slot()].result().is_none() && !is_awaited(&mds, Form::Get, 1));
        mds[key.slot()].busy = 0;
        assert!(mds[key.slot()].result().unwrap().is_err());
    }
}
