//! The calls to one server: which wait, which may start, and when each has its completion.

use slab::Slab;
use ulnet::{Error, ErrorKind, Memory, Node, Time};

use super::io::Io;
use super::queues::{Class, Queues, Waiting};
use super::rpc::{Outcome, Piece, Rpc, State};
use super::spec::{Address, CallSpec, Ran, Reply, failed_by};
use super::split::Split;
use super::{CallId, ClientOptions};
use crate::bulk::Offer;
use crate::endpoint::Token;
use crate::table::Table;
use crate::wire::MAX_SLOTS;
use crate::{Direction, PAGE, Refused};

/// The most that wait in one class, whatever `max_queued` says.
const MAX_WAITING: usize = Token::INDICES / 4;
/// The most in all, so that every RPC has a token.
const MAX_CALLS: usize = Token::INDICES - MAX_SLOTS;

#[derive(Debug, Default)]
pub(super) struct Calls {
    pub(super) rpcs: Table<Rpc>,
    splits: Slab<Split>,
    pub(super) queues: Queues,
}

impl Calls {
    pub(super) fn is_empty(&self) -> bool {
        self.rpcs.len() + self.splits.len() == 0
    }

    #[inline]
    pub(super) fn check_room(
        &self,
        class: Class,
        options: &ClientOptions,
        to: Address,
    ) -> Result<(), Error> {
        if self.queues.has_room(class, options) {
            return Ok(());
        }
        self.check_queue(class, options, to)
    }

    fn check_queue(&self, class: Class, options: &ClientOptions, to: Address) -> Result<(), Error> {
        let waiting = self.queues.excess(class, options);
        let is_allowed = class.is_nested() || waiting < options.max_queued;
        if is_allowed && waiting < MAX_WAITING && self.rpcs.len() + self.splits.len() < MAX_CALLS {
            return Ok(());
        }
        let text = format_args!(
            "{waiting} calls already wait for {}; let some end, or raise max_queued",
            to.server
        );
        Err(Error::new(ErrorKind::Exhausted, text).before_running())
    }

    /// Adds a call of one RPC, which the caller must start or [queue](Self::enqueue).
    #[inline]
    pub(super) fn add(&mut self, io: &mut Io, mut spec: CallSpec, body: &[u8]) -> CallId {
        spec.id.index = self.rpcs.take();
        self.rpcs[spec.id.index].begin(spec, body);
        self.count_call(io, spec.class);
        spec.id
    }

    /// Adds a call with bulk data to its queue.
    pub(super) fn add_bulk(
        &mut self,
        (node, io): (&mut Node, &mut Io),
        (mut spec, body): (CallSpec, &[u8]),
        (direction, memory): (Direction, Memory),
    ) -> Result<CallId, Refused> {
        let piece_len = io.options.max_pages_per_rpc * PAGE;
        if spec.total as usize > piece_len {
            spec.id.index = self.splits.vacant_key() as u32;
            (self.splits).insert(Split::new(spec, body, (direction, memory), piece_len));
            self.count_call(io, spec.class);
            let waiting = Waiting::Split(spec.id.index, spec.id.serial);
            self.queues.push_back(spec.class, waiting);
            return Ok(spec.id);
        }
        let offer = Offer::new(node, memory, direction)?;
        let id = self.add(io, spec, body);
        self.rpcs[id.index].add_bulk(direction, offer, None);
        self.enqueue(id, spec.class);
        Ok(id)
    }

    #[inline]
    fn count_call(&mut self, io: &mut Io, class: Class) {
        self.queues.begin_call(class);
        io.open_calls += 1;
    }

    pub(super) fn enqueue(&mut self, id: CallId, class: Class) {
        self.queues
            .push_back(class, Waiting::Rpc(id.index, id.serial));
    }

    /// The next RPC that may start.
    pub(super) fn next(&mut self, (node, io): (&mut Node, &mut Io), to: Address) -> Option<u32> {
        while let Some((class, waiting)) = self.queues.first(&io.options) {
            let is_live = Self::is_live(&self.rpcs, &self.splits, waiting);
            if let (Waiting::Split(split, _), true) = (waiting, is_live) {
                match self.begin_piece((node, io), split, to) {
                    Some(index) => return Some(index),
                    None => continue,
                }
            }
            self.queues.pop_front(class);
            if let (Waiting::Rpc(index, _), true) = (waiting, is_live) {
                return Some(index);
            }
        }
        None
    }

    fn is_live(rpcs: &Table<Rpc>, splits: &Slab<Split>, waiting: Waiting) -> bool {
        match waiting {
            Waiting::Rpc(index, serial) => (rpcs.get(index))
                .is_some_and(|rpc| rpc.state == State::Queued && rpc.spec.id.serial == serial),
            Waiting::Split(index, serial) => (splits.get(index as usize))
                .is_some_and(|split| split.spec.id.serial == serial && split.has_more()),
        }
    }

    fn begin_piece(
        &mut self,
        (node, io): (&mut Node, &mut Io),
        of: u32,
        to: Address,
    ) -> Option<u32> {
        let split = &mut self.splits[of as usize];
        let (piece, memory) = split.next_piece();
        let offer = match Offer::new(node, memory, split.direction) {
            Ok(offer) => offer,
            Err(Refused { error, memory, .. }) => {
                split.take_back(piece, memory, Err(failed_by(&error)), Ran::No);
                self.settle_split(io, of, to);
                return None;
            }
        };
        let index = self.rpcs.take();
        self.rpcs[index].begin(split.spec, &split.body);
        self.rpcs[index].add_bulk(split.direction, offer, Some(piece));
        Some(index)
    }

    /// Ends an RPC that [is plain](Rpc::is_plain), and has left its slot.
    #[inline(always)]
    pub(super) fn finish_plain(&mut self, io: &mut Io, index: u32, code: u32, body: &[u8]) {
        let rpc = &mut self.rpcs[index];
        rpc.state = State::Free;
        self.queues.end_call(rpc.spec.class);
        let (moved, body) = (0, body.into());
        io.complete((rpc.spec).completion(Ok(()), Reply { code, moved, body }, Memory::default()));
        self.rpcs.release(index);
    }

    /// Gives an RPC its outcome, and asks for its memory back.
    pub(super) fn conclude(&mut self, node: &mut Node, index: u32, outcome: Outcome) {
        let rpc = &mut self.rpcs[index];
        if let Some(piece) = rpc.piece {
            self.splits[piece.split as usize].note_outcome(piece, &outcome);
        }
        rpc.conclude(node, outcome);
    }

    /// Acts on an RPC's outcome, if it has one and its memory is back. Returns the split call that it
    /// has just failed, whose other pieces are to be cancelled.
    pub(super) fn settle(&mut self, io: &mut Io, index: u32, to: Address) -> Option<CallId> {
        let rpc = &mut self.rpcs[index];
        let (spec, ran) = (rpc.spec, rpc.ran());
        let result = match rpc.take_outcome(to)? {
            Outcome::Replied(reply) => Ok(reply),
            Outcome::Failed(cause) => Err(cause),
            Outcome::Again => {
                rpc.state = State::Queued;
                let waiting = Waiting::Rpc(index, spec.id.serial);
                self.queues.push_front(spec.class, waiting);
                return None;
            }
        };
        let (piece, memory) = (rpc.piece, rpc.end());
        self.rpcs.release(index);
        if let Some(piece @ Piece { split: of, .. }) = piece {
            let split = &mut self.splits[of as usize];
            let is_first_failure = result.is_err() && !split.has_failed();
            split.take_back(piece, memory, result, ran);
            self.settle_split(io, of, to);
            return is_first_failure.then_some(spec.id);
        }
        self.queues.end_call(spec.class);
        io.complete(match result {
            Ok(reply) => spec.completion(Ok(()), reply, memory),
            Err(cause) => spec.completion(Err(to.error(&cause, ran)), Reply::default(), memory),
        });
        None
    }

    fn settle_split(&mut self, io: &mut Io, index: u32, to: Address) {
        let split = &self.splits[index as usize];
        if split.is_at_rest() && !split.has_more() {
            self.queues.end_call(split.spec.class);
            io.complete(self.splits.remove(index as usize).finish(to));
        }
    }

    /// The RPCs of a call, or `None` if it has ended.
    pub(super) fn rpcs_of(&self, id: CallId) -> Option<Vec<u32>> {
        let is_its = |&index: &u32| {
            (self.rpcs.get(index)).is_some_and(|rpc| rpc.state != State::Free && rpc.spec.id == id)
        };
        if self.split(id).is_some() {
            return Some(self.rpcs.indices().filter(is_its).collect());
        }
        is_its(&id.index).then(|| vec![id.index])
    }

    fn split(&self, id: CallId) -> Option<&Split> {
        (self.splits.get(id.index as usize)).filter(|split| split.spec.id == id)
    }

    /// Begins no more pieces of a call, if it is a split one.
    pub(super) fn stop_split(&mut self, io: &mut Io, id: CallId, cause: Error, to: Address) {
        if self.split(id).is_some() {
            self.splits[id.index as usize].stop(cause);
            self.settle_split(io, id.index, to);
        }
    }

    /// The split calls with pieces still to begin, and whether each has begun any.
    pub(super) fn unfinished_splits(&self) -> Vec<(CallSpec, bool)> {
        let splits = self.splits.iter().filter(|(_, split)| split.has_more());
        (splits.map(|(_, split)| (split.spec, split.has_begun()))).collect()
    }

    /// When the first call needs attention, other than to be resent.
    pub(super) fn first_deadline(&self) -> Time {
        let rpcs = self.rpcs.indices().map(|index| self.rpcs[index].due());
        let splits = self.unfinished_splits().into_iter();
        (rpcs.chain(splits.map(|(spec, _)| spec.deadline)).min()).unwrap_or(Time::NEVER)
    }

    /// Forgets what has ended while it waited, once that is most of a queue.
    pub(super) fn prune(&mut self) {
        (self.queues).prune(false, |one| Self::is_live(&self.rpcs, &self.splits, one));
    }

    /// Forgets what has ended while it waited, and frees what a burst took.
    pub(super) fn tidy(&mut self) {
        (self.queues).prune(true, |one| Self::is_live(&self.rpcs, &self.splits, one));
        self.rpcs.shrink();
    }
}
