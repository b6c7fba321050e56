//! The calls whose futures are on the node's own thread, and take their results from here.
//!
//! A future that is polled in its turn takes its completion straight from the client, which spares two
//! copies. The others find theirs in their records, after the next round.

use std::task::Waker;

use ulnet::{Error, Node};
use ulnet_rpc::{Call, CallId, Client, Completion, Direction};

use super::Driver;
use crate::Failed;
use crate::payload::{Backing, Payload};

/// In the token of such a call, whose other bits are its index.
const DIRECT: u64 = 1 << 63;
/// The records that outlast a burst.
const KEPT: usize = 1024;

#[derive(Default)]
pub(crate) struct DirectCalls {
    records: Vec<Record>,
    /// The latest is reused first, most often by the task whose waker it still has.
    free: Vec<usize>,
    running: usize,
}

#[derive(Default)]
struct Record {
    /// Its client's slot, and its name there, until its completion is taken from the client.
    call: Option<(usize, CallId)>,
    backing: Backing,
    completion: Option<Completion>,
    has_future: bool,
    waker: Option<Waker>,
}

impl Record {
    #[inline]
    fn wake(&self) {
        self.waker.iter().for_each(Waker::wake_by_ref);
    }
}

impl DirectCalls {
    #[inline]
    pub(super) fn is_theirs(completion: &Completion) -> bool {
        completion.token & DIRECT != 0
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running == 0
    }

    #[inline]
    fn next_token(&self) -> u64 {
        DIRECT | self.free.last().copied().unwrap_or(self.records.len()) as u64
    }

    /// Takes the record of the [next token](Self::next_token).
    #[inline]
    fn add(&mut self, slot: usize, id: CallId) -> usize {
        let index = self.free.pop().unwrap_or_else(|| {
            self.records.push(Record::default());
            self.records.len() - 1
        });
        let record = &mut self.records[index];
        (record.call, record.has_future) = (Some((slot, id)), true);
        self.running += 1;
        index
    }

    /// Wakes the futures of a client's completions, and returns whether it has any.
    #[inline]
    pub(super) fn wake_futures(&self, client: &Client) -> bool {
        let completions = (0..).map_while(|index| client.peek_completion(index));
        for completion in completions.filter(|one| Self::is_theirs(one)) {
            self.records[(completion.token & !DIRECT) as usize].wake();
        }
        client.peek_completion(0).is_some()
    }

    /// Keeps a completion that its future has not taken from the client.
    pub(super) fn complete(&mut self, mut completion: Completion) {
        let index = (completion.token & !DIRECT) as usize;
        let record = &mut self.records[index];
        completion.memory = std::mem::take(&mut record.backing).end(completion.memory);
        (record.call, record.completion) = (None, Some(completion));
        self.running -= 1;
        record.wake();
        if !record.has_future {
            self.discard(index);
        }
    }

    #[cold]
    fn discard(&mut self, index: usize) {
        self.free.push(index);
        drop(std::mem::take(&mut self.records[index]));
    }

    /// Notes that a call's future has gone, and returns the call if it is still running.
    pub(crate) fn abandon(&mut self, index: usize) -> Option<(usize, CallId)> {
        let record = &mut self.records[index];
        (record.has_future, record.waker) = (false, None);
        let call = record.call;
        if call.is_none() {
            self.discard(index);
        }
        call
    }

    /// Frees the records that a burst took, and the tasks that their wakers keep.
    pub(super) fn shrink(&mut self) {
        if self.records.len() > KEPT && self.free.len() == self.records.len() {
            *self = Self::default();
        }
    }

    /// Ends those that are still running, once the node has been dropped.
    pub(super) fn lose_all(&mut self) {
        self.running = 0;
        for record in &mut self.records {
            record.backing = Backing::None;
            if let (Some(_), Some(waker)) = (record.call.take(), record.waker.take()) {
                waker.wake();
            }
        }
    }
}

/// A call is named by its index among the [`DirectCalls`], which its start returns.
impl Driver {
    #[inline(always)]
    pub(crate) fn call(
        &mut self,
        node: &mut Node,
        slot: usize,
        call: Call<'_>,
    ) -> Result<usize, Error> {
        let call = call.token(self.direct.next_token());
        let id = self.client(slot).call(node, call)?;
        let index = self.direct.add(slot, id);
        self.defer_delivery(node, slot);
        Ok(index)
    }

    pub(crate) fn call_with_bulk(
        &mut self,
        node: &mut Node,
        (slot, call): (usize, Call<'_>),
        bulk: (Direction, Payload),
    ) -> Result<usize, Failed> {
        let call = call.token(self.direct.next_token());
        let (id, backing) = self.start_call(node, (slot, call), bulk)?;
        let index = self.direct.add(slot, id);
        self.direct.records[index].backing = backing;
        self.defer_delivery(node, slot);
        Ok(index)
    }

    /// Whether a call's result can be [taken](Self::take_result). If not, `waker` is woken when it can.
    #[inline(always)]
    pub(crate) fn has_result(&mut self, index: usize, waker: &Waker) -> bool {
        let Some((slot, _)) = self.direct.records[index].call else {
            return true;
        };
        let next = self.client(slot).peek_completion(0);
        if next.is_some_and(|next| next.token == DIRECT | index as u64) {
            return true;
        }
        let known = &mut self.direct.records[index].waker;
        if !known.as_ref().is_some_and(|known| known.will_wake(waker)) {
            *known = Some(waker.clone());
        }
        false
    }

    /// Frees the call's record. It has no completion if the node has died.
    #[inline(always)]
    pub(crate) fn take_result(&mut self, index: usize) -> Option<Completion> {
        self.direct.free.push(index);
        let record = &mut self.direct.records[index];
        match record.call {
            Some((slot, _)) if matches!(record.backing, Backing::None) => {
                record.call = None;
                self.direct.running -= 1;
                self.client(slot).next_completion()
            }
            _ => self.take_from_record(index),
        }
    }

    fn take_from_record(&mut self, index: usize) -> Option<Completion> {
        if let Some((slot, _)) = self.direct.records[index].call {
            let completion = self.client(slot).next_completion()?;
            self.direct.complete(completion);
        }
        self.direct.records[index].completion.take()
    }

    /// Cancels a call whose future has gone.
    pub(crate) fn abandon(&mut self, node: &mut Node, index: usize) {
        if let Some((slot, id)) = self.direct.abandon(index) {
            self.cancel_call(node, slot, id);
        }
    }
}
