//! The work of a rendezvous that needs no credit: advertising, writing, answering and revoking.

use ulnet_core::{ErrorKind, LndContext, Stall};
use ulnet_fabric::{Fabric, SendSeq};
use ulnet_memory::Key;

use super::sink::REVOCABLE;
use super::transfer::{Origin, State};
use super::{Answer, Awaited, Connection, Io, Step};
use crate::fault::{Fault, errno};
use crate::mapping::{Need, Otherwise};
use crate::wire::{Body, Completion};

impl Connection {
    /// Returns `false` if some must wait for room. A transfer that waits for a pool holds up only
    /// those behind it that need the same.
    #[inline(never)]
    pub(super) fn take_steps<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
    ) -> Result<bool, Fault> {
        loop {
            while let Some(&step) = self.steps.front() {
                if !self.take_step(io, core, step)? {
                    let waiter = match step {
                        Step::Answer(_, completion) => completion.cookie,
                        Step::Write(key) | Step::Revoke(key) => key.0,
                    };
                    (self.stalls).note(core, self.peer, Stall::SendQueue, waiter);
                    return Ok(false);
                }
                self.steps.pop_front();
            }
            if let Some(&key) = self.uncopied.front()
                && self.copy_source(io, core, key)
            {
                self.uncopied.pop_front();
                continue;
            }
            let Some(&key) = self.accepted.front() else {
                return Ok(true);
            };
            if !io.fabric.room(self.qp, 2) {
                (self.stalls).note(core, self.peer, Stall::SendQueue, key.0);
                return Ok(false);
            }
            if !self.advertise(io, core, key)? {
                (self.stalls).note(core, self.peer, io.pools.shortage(), key.0);
                return Ok(true);
            }
            self.accepted.pop_front();
        }
    }

    fn take_step<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        step: Step,
    ) -> Result<bool, Fault> {
        match step {
            Step::Answer(answer, completion) if io.fabric.room(self.qp, 1) => {
                let body = self.answer_body(answer, completion);
                self.send(io, core, &body, false)?;
            }
            Step::Revoke(key) if io.fabric.room(self.qp, 1) => self.revoke(io, core, key)?,
            Step::Write(key) if !self.must_ask_again(io, key) => return self.write(io, core, key),
            Step::Write(key) if io.fabric.room(self.qp, 1) => self.ask_again(io, core, key)?,
            Step::Write(key) => {
                self.transfers[key.slot()].state.note_stale();
                return Ok(false);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Returns `false` if the offer must wait for a pool.
    fn advertise<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        key: Key,
    ) -> Result<bool, Fault> {
        let transfer = &self.transfers[key.slot()];
        let message = transfer.message();
        let State::Accepted { source_cookie } = transfer.state else {
            unreachable!("only an accepted offer is advertised");
        };
        match self.expose(io, core, message, Otherwise::Wait) {
            Ok(None) => return Ok(false),
            Ok(Some((sink, descriptor))) => {
                let transfer = &mut self.transfers[key.slot()];
                transfer.state = State::exposed(sink, Origin::Put { source_cookie });
                transfer.deadline = io.transfer_deadline(core);
                let answer = Body::PutAck {
                    source_cookie,
                    sink_cookie: self.cookie_of(key),
                    sink: descriptor,
                };
                self.send_with_sink(io, core, answer)?;
            }
            Err(cause) => {
                let errno = match cause.kind() {
                    ErrorKind::TooFragmented => errno::EMSGSIZE,
                    _ => errno::ENOMEM,
                };
                self.transfers.discard(key);
                core.finish(message, Err(cause));
                self.decline(source_cookie, -errno);
            }
        }
        Ok(true)
    }

    /// A declined offer has no PUT_DONE, so its credit goes back now.
    pub(super) fn decline(&mut self, cookie: u64, status: i32) {
        self.credits.request_done();
        self.answer(Answer::PutNak, cookie, status);
    }

    pub(super) fn answer(&mut self, answer: Answer, cookie: u64, status: i32) {
        let completion = Completion { cookie, status };
        self.steps.push_back(Step::Answer(answer, completion));
    }

    #[inline(always)]
    pub(super) fn start_writing<F>(&mut self, io: &Io<F>, key: Key) {
        match &self.transfers[key.slot()].state {
            State::Writing(writes) if writes.needs_bounce(&io.tunables.policy) => {
                self.uncopied.push_back(key);
            }
            _ => self.steps.push_back(Step::Write(key)),
        }
    }

    /// Returns `false` if it must wait for a bounce buffer.
    fn copy_source<F: Fabric>(&mut self, io: &mut Io<F>, core: &mut LndContext, key: Key) -> bool {
        let transfer = &mut self.transfers[key.slot()];
        let message = transfer.message();
        let State::Writing(writes) = &mut transfer.state else {
            unreachable!("only a source is copied");
        };
        let need = Need::SourceBounce(writes.len);
        match io.lease(core, &mut self.shares, need, Otherwise::Wait) {
            Ok(None) => {
                (self.stalls).note(core, self.peer, Stall::Bounce, key.0);
                return false;
            }
            Ok(Some(lease)) => {
                io.pools.end_turn();
                writes.bounce(core, message, lease);
                self.steps.push_back(Step::Write(key));
            }
            Err(cause) => {
                let (answer, cookie) = (writes.answer, writes.sink_cookie);
                self.transfers.discard(key);
                core.finish(message, Err(cause));
                self.answer(answer, cookie, -errno::ENOMEM);
            }
        }
        true
    }

    fn write<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        key: Key,
    ) -> Result<bool, Fault> {
        let State::Writing(writes) = &mut self.transfers[key.slot()].state else {
            unreachable!("only a source writes");
        };
        // After a wait the sink may have gone, and revoking its key again would break the connection.
        let is_prompt = writes.key_in_use().is_none() && writes.has_more();
        if !writes.post(&mut io.fabric, self.qp)? {
            return Ok(false);
        }
        let (posted, limit) = writes.tally();
        self.counts.work_requests.record(posted);
        self.counts.note_approach(posted, limit);
        let (answer, completion) = writes.done();
        let revoked = writes
            .key_in_use()
            .filter(|_| is_prompt && completion.cookie & REVOCABLE != 0);
        let body = self.answer_body(answer, completion);
        let seq = match revoked.filter(|_| self.peer_is_ulnet()) {
            None => self.send(io, core, &body, true)?,
            Some(sink_key) => {
                self.encode(io, core, &body);
                io.fabric.send_revoking(self.qp, &io.scratch, sink_key)?
            }
        };
        self.finish_at(io, core, seq, key);
        Ok(true)
    }

    fn revoke<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        key: Key,
    ) -> Result<(), Fault> {
        let State::Exposed { sink, .. } = &mut self.transfers[key.slot()].state else {
            unreachable!("only a sink is revoked");
        };
        let exposure = sink.exposure.take().expect("a sink is revoked once");
        let seq = io.fabric.revoke(self.qp, exposure)?;
        self.finish_at(io, core, seq, key);
        Ok(())
    }

    #[inline(always)]
    fn finish_at<F>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        seq: Option<SendSeq>,
        key: Key,
    ) {
        match seq {
            None => self.finish_transfer(io, core, key),
            Some(seq) => self.posted.push_back((seq, Awaited::Transfer(key))),
        }
    }

    /// Of an answer that is leaving now.
    #[inline]
    fn answer_body(&mut self, answer: Answer, completion: Completion) -> Body {
        if answer.ends_put(completion) {
            self.credits.no_answer_due();
        }
        match answer {
            Answer::PutNak => Body::PutNak(completion),
            Answer::PutDone => Body::PutDone(completion),
            Answer::GetDone => Body::GetDone(completion),
        }
    }
}
