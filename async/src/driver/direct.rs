//! The calls whose futures are on the node's own thread, and take their results from here.

use std::task::Waker;

use ulnet::{Error, Memory, Node};
use ulnet_rpc::{Body, Call, CallId, Completion, Direction};

use super::Driver;
use crate::payload::{Loan, Payload};
use crate::{Failed, Reply};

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

struct Record {
    /// Its client's slot, and its name there, until it ends.
    call: Option<(usize, CallId)>,
    loan: Loan,
    /// `None` after the call's end only if its node has died.
    status: Option<Result<(), Error>>,
    /// Apart from the status, so that it is copied once on its way in and once on its way out.
    reply: Reply<Memory>,
    has_future: bool,
    waker: Option<Waker>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            call: None,
            loan: Loan::None,
            status: None,
            reply: Reply {
                code: 0,
                body: Body::default(),
                moved: 0,
                memory: Memory::default(),
            },
            has_future: false,
            waker: None,
        }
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

    #[inline(always)]
    pub(super) fn complete(&mut self, completion: Completion) {
        let index = (completion.token & !DIRECT) as usize;
        let record = &mut self.records[index];
        let reply = &mut record.reply;
        (reply.code, reply.moved) = (completion.code, completion.moved);
        reply.body = completion.reply;
        if !completion.memory.buffers().is_empty() || !matches!(record.loan, Loan::None) {
            reply.memory = std::mem::take(&mut record.loan).end(completion.memory);
        }
        record.status = Some(completion.status);
        record.call = None;
        self.running -= 1;
        if !record.has_future {
            self.discard(index);
        } else if let Some(waker) = &record.waker {
            waker.wake_by_ref();
        }
    }

    /// If it has not, `waker` is woken when it does.
    #[inline]
    pub(crate) fn has_ended(&mut self, index: usize, waker: &Waker) -> bool {
        let record = &mut self.records[index];
        if record.call.is_some()
            && !record
                .waker
                .as_ref()
                .is_some_and(|old| old.will_wake(waker))
        {
            record.waker = Some(waker.clone());
        }
        record.call.is_none()
    }

    /// Frees the record of a call that has ended. The caller must empty the reply. There is no status
    /// if the node has died.
    #[inline(always)]
    pub(crate) fn take(&mut self, index: usize) -> (Option<Result<(), Error>>, &mut Reply<Memory>) {
        self.free.push(index);
        let record = &mut self.records[index];
        (record.status.take(), &mut record.reply)
    }

    #[cold]
    fn discard(&mut self, index: usize) {
        self.free.push(index);
        drop(std::mem::take(&mut self.records[index]));
    }

    /// Notes that a call's future has gone, and returns the call if it is still running.
    pub(crate) fn forsake(&mut self, index: usize) -> Option<(usize, CallId)> {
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
            record.loan = Loan::None;
            if let (Some(_), Some(waker)) = (record.call.take(), record.waker.take()) {
                waker.wake();
            }
        }
    }
}

/// Each start returns the call's index among the [`DirectCalls`].
impl Driver {
    #[inline(always)]
    pub(crate) fn call(
        &mut self,
        node: &mut Node,
        slot: usize,
        call: Call<'_>,
    ) -> Result<usize, Error> {
        let call = call.token(self.direct.next_token());
        let client = self.client(slot);
        let id = client.call(node, call)?;
        let early = client.next_completion();
        let index = self.direct.add(slot, id);
        if let Some(completion) = early {
            self.complete(completion);
            self.attend(node, slot);
        }
        Ok(index)
    }

    pub(crate) fn call_with_bulk(
        &mut self,
        node: &mut Node,
        (slot, call): (usize, Call<'_>),
        bulk: (Direction, Payload),
    ) -> Result<usize, Failed> {
        let call = call.token(self.direct.next_token());
        let (id, loan) = self.start_call(node, (slot, call), bulk)?;
        let index = self.direct.add(slot, id);
        self.direct.records[index].loan = loan;
        self.attend(node, slot);
        Ok(index)
    }

    /// Cancels a call whose future has gone.
    pub(crate) fn forsake(&mut self, node: &mut Node, index: usize) {
        if let Some((slot, id)) = self.direct.forsake(index) {
            self.cancel_call(node, slot, id);
        }
    }
}
