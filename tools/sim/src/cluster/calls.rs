//! One process's RPC client, and the rules that its completions must keep.

use foldhash::HashMap;
use ulnet::{Error, ErrorKind, Event, Node, ProcessId};
use ulnet_rpc::{Call, CallId, Client, ClientOptions, Completion, Request};

use super::memory::{Checker, Extents, data, holds};
use super::{Common, Kind};
use crate::violation::{Checked, ensure};
use crate::{Marks, Violation};

pub(super) const PORTAL: u32 = 28;

#[derive(Debug)]
pub(super) struct Calls {
    client: Client,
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

    pub(super) fn replays(&self) -> u64 {
        self.client.stats().replays
    }

    /// Drops a client that is idle, and with it the entries of its sessions.
    pub(super) fn retire(&mut self, marks: &mut Marks) -> Checked {
        if self.is_idle() {
            marks.add("replays", self.replays());
            *self = Self::new(ClientOptions::default(), 0)?;
        }
        Ok(())
    }

    /// Whether every call has had its completion.
    pub(super) fn is_empty(&self) -> bool {
        self.made.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.client.is_idle()
    }

    /// Makes a job's call, on behalf of `parent` if there is one.
    pub(super) fn start(
        &mut self,
        common: &mut Common<'_>,
        (node, checker): (&mut Node, &mut Checker),
        (id, target): (usize, ProcessId),
        parent: Option<&Request>,
    ) -> Checked {
        let (job, body) = (common.jobs[id].job, (id as u64).to_le_bytes());
        let mut call = Call::new(target, PORTAL).body(&body).token(id as u64);
        call = parent.map_or(call.timeout(job.timeout), |one| call.on_behalf_of(one));
        if job.is_idempotent {
            call = call.idempotent();
        }
        let content = (job.kind == Kind::Write).then(|| data(id, 0, job.len));
        let memory = match job.kind {
            Kind::Call => Ok(None),
            _ => (checker.allocate(node, (job.len, job.layouts[0]), content)).map(Some),
        };
        let made = match memory {
            Ok(None) => self.client.call(node, call).map(|call| (call, None)),
            Ok(Some((memory, extents))) => match match job.kind {
                Kind::Write => self.client.write(node, call, memory),
                _ => self.client.read(node, call, memory),
            } {
                Ok(call) => Ok((call, Some(extents))),
                Err(refused) => {
                    checker.take_back(&common.network, id, refused.memory, extents)?;
                    Err(refused.error)
                }
            },
            Err(cause) => Err(cause),
        };
        match made {
            Ok(made) => _ = self.made.insert(id, made),
            Err(cause) => common.end_job(id, Err(cause))?,
        }
        Ok(())
    }

    pub(super) fn cancel(&mut self, node: &mut Node, id: usize) {
        if let Some(&(call, _)) = self.made.get(&id) {
            self.client.cancel(node, call);
        }
    }

    /// Hands back an event that is not its own.
    pub(super) fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        self.client.handle(node, event)
    }

    /// Checks the calls that have ended.
    pub(super) fn progress(&mut self, common: &mut Common<'_>, checker: &mut Checker) -> Checked {
        let replays = self.client.stats().replays;
        if std::mem::replace(&mut self.replays, replays) < replays {
            let mut jobs: Vec<_> = self.made.keys().copied().collect();
            jobs.sort_unstable();
            common.history.replays.push((common.now, jobs));
        }
        while let Some(done) = self.client.next_completion() {
            self.completed(common, checker, done)?;
        }
        Ok(())
    }

    fn completed(
        &mut self,
        common: &mut Common<'_>,
        checker: &mut Checker,
        done: Completion,
    ) -> Checked {
        let id = done.token as usize;
        let made = self.made.remove(&id);
        let (_, extents) = made.ok_or_else(|| Violation(format!("job {id} has ended twice")))?;
        let status = done.status.and_then(|()| match done.code {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::Exhausted, "the server has no memory")),
        });
        let (job, runs) = (common.jobs[id].job, &common.jobs[id].runs);
        match &status {
            Ok(()) => {
                runs.check_success((id, &job), &done.reply)?;
                let moved = done.moved;
                ensure!(moved == job.moves(), "job {id} has moved {moved} bytes");
                let is_long = done.reply.len() > ulnet_rpc::MAX_BODY;
                common.marks.add("long_replies", is_long.into());
            }
            Err(cause) => {
                runs.check_failure(id, cause)?;
                let is_unknown = cause.kind() == ErrorKind::OutcomeUnknown;
                common
                    .marks
                    .add("calls_not_run", cause.did_not_run().into());
                common.marks.add("calls_outcome_unknown", is_unknown.into());
            }
        }
        let known = if job.kind == Kind::Write {
            job.len
        } else {
            done.moved
        };
        ensure!(
            holds(&done.memory, data(id, 0, known), job.len),
            "the client of job {id} has wrong bytes"
        );
        if let Some(extents) = extents {
            checker.take_back(&common.network, id, done.memory, extents)?;
        }
        common.end_job(id, status)
    }
}
