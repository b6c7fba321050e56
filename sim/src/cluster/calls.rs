//! One life's RPC client and server.

use foldhash::HashMap;
use ulnet::{Error, ErrorKind, Event, Memory, Node, ProcessId};
use ulnet_rpc::{
    Call, CallId, Client, ClientOptions, Completion, Direction, Moved, Request, RequestId, Server,
    ServerOptions, Step,
};

use super::stock::{Loan, Stock, data, holds};
use super::{Common, Deed, Kind, Twist};
use crate::Violation;
use crate::violation::{Verdict, ensure};

const PORTAL: u32 = 28;
const NO_MEMORY: u32 = 12;

#[derive(Debug)]
pub(super) struct Calls {
    client: Client,
    server: Server,
    made: HashMap<usize, (CallId, Option<Loan>)>,
    /// Requests that a slow handler holds, by a number that no other life uses.
    held: HashMap<u64, Request>,
    moving: HashMap<RequestId, (Request, Loan)>,
}

fn job_of(request: &Request) -> Verdict<usize> {
    Ok(u64::from_le_bytes(request.body[..].try_into()?) as usize)
}

impl Calls {
    pub(super) fn open(
        node: &mut Node,
        max_pages_per_rpc: usize,
        seed: u64,
    ) -> Result<Self, Error> {
        let mut options = ClientOptions::new(2);
        (options.max_pages_per_rpc, options.seed) = (max_pages_per_rpc, Some(seed));
        Ok(Self {
            client: Client::new(options)?,
            server: Server::open(node, ServerOptions::new(1, PORTAL))?,
            made: HashMap::default(),
            held: HashMap::default(),
            moving: HashMap::default(),
        })
    }

    pub(super) fn replays(&self) -> u64 {
        self.client.stats().replays
    }

    /// Whether all the memory that it was lent has come back.
    pub(super) fn is_empty(&self) -> bool {
        self.made.is_empty() && self.moving.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.client.is_idle() && self.server.in_progress() == 0
    }

    pub(super) fn close(&mut self, node: &mut Node) {
        self.server.close(node);
    }

    pub(super) fn start(
        &mut self,
        common: &mut Common<'_>,
        node: &mut Node,
        stock: &mut Stock,
        (id, target): (usize, ProcessId),
    ) -> Verdict {
        let (job, body) = (common.jobs[id].job, (id as u64).to_le_bytes());
        let call = Call::new(target, PORTAL).body(&body);
        let call = call.token(id as u64).timeout(job.timeout);
        let content = (job.kind == Kind::Write).then(|| data(id, 0, job.len));
        let lent = match job.kind {
            Kind::Call => Ok(None),
            _ => (stock.lend(node, (job.len, job.layouts[0]), content)).map(Some),
        };
        let made = match lent {
            Ok(None) => self.client.call(node, call).map(|call| (call, None)),
            Ok(Some((memory, loan))) => match match job.kind {
                Kind::Write => self.client.write(node, call, memory),
                _ => self.client.read(node, call, memory),
            } {
                Ok(call) => Ok((call, Some(loan))),
                Err(refused) => {
                    stock.take_back(&common.network, id, refused.memory, loan)?;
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

    /// Hands back an event that is not theirs.
    pub(super) fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        let event = self.server.handle(node, event)?;
        self.client.handle(node, event)
    }

    /// Acts on what the client and the server have to say.
    pub(super) fn attend(
        &mut self,
        common: &mut Common<'_>,
        node: &mut Node,
        stock: &mut Stock,
    ) -> Verdict {
        while let Some(step) = self.server.next_step() {
            match step {
                Step::Request(request) => {
                    let job = common.jobs[job_of(&request)?].job;
                    if let Twist::SlowHandler(delay) = job.twist {
                        self.held.insert(common.planned, request);
                        common.plan(common.now + delay, job.to, Deed::Serve(common.planned));
                    } else {
                        self.serve(common, node, stock, request)?;
                    }
                }
                Step::Moved(moved) => self.moved(common, node, stock, moved)?,
                _ => {}
            }
        }
        while let Some(done) = self.client.next_completion() {
            self.completed(common, stock, done)?;
        }
        Ok(())
    }

    pub(super) fn serve_held(
        &mut self,
        common: &mut Common<'_>,
        node: &mut Node,
        stock: &mut Stock,
        number: u64,
    ) -> Verdict {
        let request = self.held.remove(&number);
        request.map_or(Ok(()), |request| self.serve(common, node, stock, request))
    }

    fn serve(
        &mut self,
        common: &mut Common<'_>,
        node: &mut Node,
        stock: &mut Stock,
        request: Request,
    ) -> Verdict {
        let id = job_of(&request)?;
        let content = match request.direction {
            None => return Ok(self.server.reply(node, request.id, 0, &request.body)?),
            Some(Direction::Read) => Some(data(id, request.offset, request.len)),
            Some(_) => None,
        };
        let shape = (request.len, common.jobs[id].job.layouts[1]);
        if let Ok((memory, loan)) = stock.lend(node, shape, content) {
            match self.server.transfer(node, request.id, memory) {
                Ok(()) => {
                    self.moving.insert(request.id, (request, loan));
                    return Ok(());
                }
                Err(refused) => stock.take_back(&common.network, id, refused.memory, loan)?,
            }
        }
        Ok(self.server.reply(node, request.id, NO_MEMORY, &[])?)
    }

    fn moved(
        &mut self,
        common: &mut Common<'_>,
        node: &mut Node,
        stock: &mut Stock,
        moved: Moved,
    ) -> Verdict {
        let moving = self.moving.remove(&moved.id);
        let (request, loan) = moving.ok_or(Violation("a transfer has ended twice".into()))?;
        let id = job_of(&request)?;
        if moved.status.is_ok() {
            let expected = data(id, request.offset, request.len);
            ensure!(
                holds(&moved.memory, expected, request.len),
                "the server of job {id} has wrong bytes"
            );
            common.jobs[id].stored.insert(request.offset, request.len);
            self.server.reply(node, request.id, 0, &request.body)?;
        }
        stock.take_back(&common.network, id, moved.memory, loan)
    }

    fn completed(
        &mut self,
        common: &mut Common<'_>,
        stock: &mut Stock,
        done: Completion,
    ) -> Verdict {
        let id = done.token as usize;
        let made = self.made.remove(&id);
        let (_, loan) = made.ok_or_else(|| Violation(format!("job {id} has ended twice")))?;
        let status = done.status.and_then(|()| match done.code {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::Exhausted, "the server has no memory")),
        });
        let (job, memory): (_, Memory) = (common.jobs[id].job, done.memory);
        if status.is_ok() {
            ensure!(
                done.reply[..] == done.token.to_le_bytes(),
                "job {id} got another's reply"
            );
            ensure!(
                done.moved == memory.len(),
                "job {id} has moved only {} bytes",
                done.moved
            );
        }
        let known = if job.kind == Kind::Write {
            job.len
        } else {
            done.moved
        };
        ensure!(
            holds(&memory, data(id, 0, known), job.len),
            "the client of job {id} has wrong bytes"
        );
        if let Some(loan) = loan {
            stock.take_back(&common.network, id, memory, loan)?;
        }
        common.end_job(id, status)
    }
}
