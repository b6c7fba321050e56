//! One process's RPC client, and the rules that its completions must keep.

use foldhash::HashMap;
use ulnet::{Error, ErrorKind, Node, ProcessId};
use ulnet_rpc::{Call, CallId, Client, ClientOptions, Completion, Request};

use super::memory::{Extents, data, holds};
use super::{Kind, Turn};
use crate::violation::{Checked, ensure};
use crate::{Marks, Violation};

pub(super) const PORTAL: u32 = 28;

#[derive(Debug)]
pub(super) struct Calls {
    pub(super) client: Client,
    made: HashMap<usize, (CallId, Option<Extents>)>,
    /// The replays that the history has.
    replays: u64,
}

impl Calls {
    pub(super) fn new(mut options: ClientOptions, seed: u64) -> Result<Self, Error> {
        options.seed = Some(seed);
        Ok(Self {
            client: Client::new(options)?,
            made: HashMap::default(),
            replays: 0,
        })
    }

    /// Drops a client that is idle, and with it the entries of its sessions.
    pub(super) fn retire(&mut self, marks: &mut Marks) -> Checked {
        if self.client.is_idle() {
            marks.add("replays", self.client.stats().replays);
            *self = Self::new(ClientOptions::default(), 0)?;
        }
        Ok(())
    }

    /// Whether every call has had its completion.
    pub(super) fn is_empty(&self) -> bool {
        self.made.is_empty()
    }

    /// Makes a job's call, on behalf of `parent` if there is one.
    pub(super) fn start(
        &mut self,
        turn: &mut Turn<'_, '_>,
        (id, target): (usize, ProcessId),
        parent: Option<&Request>,
    ) -> Checked {
        let (job, body) = (turn.common.jobs[id].job, (id as u64).to_le_bytes());
        let mut call = Call::new(target, PORTAL).body(&body).token(id as u64);
        call = parent.map_or(call.timeout(job.timeout), |one| call.on_behalf_of(one));
        if job.is_idempotent {
            call = call.idempotent();
        }
        if job.kind == Kind::Call {
            match self.client.call(turn.node, call) {
                Ok(call) => _ = self.made.insert(id, (call, None)),
                Err(cause) => turn.common.end_job(id, Err(cause))?,
            }
            return Ok(());
        }
        let content = (job.kind == Kind::Write).then(|| data(id, 0, job.len));
        let started = turn.lend(id, content, |node, memory| match job.kind {
            Kind::Write => self.client.write(node, call, memory),
            _ => self.client.read(node, call, memory),
        })?;
        if let Some((call, extents)) = started {
            self.made.insert(id, (call, Some(extents)));
        }
        Ok(())
    }

    pub(super) fn cancel(&mut self, node: &mut Node, id: usize) {
        if let Some(&(call, _)) = self.made.get(&id) {
            self.client.cancel(node, call);
        }
    }

    /// Checks the calls that have ended.
    pub(super) fn progress(&mut self, turn: &mut Turn<'_, '_>) -> Checked {
        let replays = self.client.stats().replays;
        if std::mem::replace(&mut self.replays, replays) < replays {
            let mut jobs: Vec<_> = self.made.keys().copied().collect();
            jobs.sort_unstable();
            turn.common.history.replays.push((turn.common.now, jobs));
        }
        while let Some(done) = self.client.next_completion() {
            self.completed(turn, done)?;
        }
        Ok(())
    }

    fn completed(&mut self, turn: &mut Turn<'_, '_>, done: Completion) -> Checked {
        let id = done.token as usize;
        let made = self.made.remove(&id);
        let (_, extents) = made.ok_or_else(|| Violation(format!("job {id} has ended twice")))?;
        let status = done.status.and_then(|()| match done.code {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::Exhausted, "the server has no memory")),
        });
        let (record, marks) = (&turn.common.jobs[id], &mut turn.common.marks);
        let (job, runs) = (record.job, &record.runs);
        match &status {
            Ok(()) => {
                runs.check_success((id, &job), &done.reply)?;
                let moved = done.moved;
                ensure!(moved == job.moves(), "job {id} has moved {moved} bytes");
                let is_long = done.reply.len() > ulnet_rpc::MAX_BODY;
                marks.add("long_replies", is_long.into());
            }
            Err(cause) => {
                runs.check_failure(id, cause)?;
                let is_unknown = cause.kind() == ErrorKind::OutcomeUnknown;
                marks.add("calls_not_run", cause.did_not_run().into());
                marks.add("calls_outcome_unknown", is_unknown.into());
            }
        }
        let known = if job.kind == Kind::Write {
            job.len
        } else {
            done.moved
        };
        ensure!(
            turn.checker.has_lost(&done.memory, job.len)
                || holds(&done.memory, data(id, 0, known), job.len),
            "the client of job {id} has wrong bytes"
        );
        if let Some(extents) = extents {
            turn.take_back(id, done.memory, extents)?;
        }
        turn.common.end_job(id, status)
    }
}
