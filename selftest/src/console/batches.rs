//! Batches: adding tests to nodes, and running, stopping and querying them.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use ulnet::{Node, ProcessId};

use super::session::{Session, check_name, wait};
use super::{
    Answer, BatchInfo, Continuation, NodeReply, NodeReport, NodeRequest, Refusal, Round, Sides,
    State, Step, TestPlan,
};
use crate::framework::{Body, Operation, TestParams, TestService, ulnet_peers};

const MAX_BATCHES: usize = 1024;
const MAX_TESTS: usize = 1024;

#[derive(Debug)]
pub(super) struct Batch {
    pub(super) name: String,
    is_running: bool,
    tests: Vec<Test>,
    /// How many tests each node holds, in either role. A node numbers them by that.
    held: HashMap<ProcessId, i32>,
}

#[derive(Debug)]
pub(super) struct Test {
    plan: TestPlan,
    clients: Vec<ProcessId>,
    servers: Vec<ProcessId>,
    /// Its number on each client that took it.
    numbers: HashMap<ProcessId, i32>,
}

/// What a round was for, with the batch's index.
#[derive(Debug)]
pub(super) enum BatchContinuation {
    AddedServers(usize, Box<Test>),
    AddedClients(usize, Box<Test>),
    Queried(usize),
}

impl Batch {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            is_running: false,
            tests: Vec::new(),
            held: HashMap::new(),
        }
    }

    pub(super) fn uses(&self, group: &str) -> bool {
        (self.tests.iter()).any(|test| test.plan.from == group || test.plan.to == group)
    }

    pub(super) fn clients(&self) -> Vec<ProcessId> {
        let all = self.tests.iter().flat_map(|test| &test.clients);
        all.copied().unique().collect()
    }

    pub(super) fn servers(&self) -> Vec<ProcessId> {
        let all = self.tests.iter().flat_map(|test| &test.servers);
        all.copied().unique().collect()
    }

    /// Notes which nodes took a test, and returns its number on each.
    fn count(&mut self, replies: &[NodeReply]) -> HashMap<ProcessId, i32> {
        let takers = replies.iter().filter(|reply| reply.result.is_ok());
        let numbered = takers.map(|reply| {
            let held = self.held.entry(reply.id.0).or_default();
            *held += 1;
            (reply.id.0, *held)
        });
        numbered.collect()
    }
}

fn batch_request(index: usize, operation: Operation) -> Body {
    let batch = wire_id(index);
    Body::Batch { batch, operation }
}

/// What nodes call the batch with this index.
fn wire_id(index: usize) -> u64 {
    index as u64 + 1
}

impl Test {
    fn params(&self, index: usize, is_client: bool) -> TestParams {
        let plan = &self.plan;
        let hint = plan.buffer_hint(self.clients.len(), self.servers.len());
        let mut brw = plan.brw;
        if let Some(brw) = brw.as_mut().filter(|_| !is_client) {
            brw.offset = 0;
        }
        TestParams {
            batch: wire_id(index),
            service: brw.map_or(TestService::Ping, |_| TestService::Brw),
            loops: if is_client { plan.loops } else { hint },
            concurrency: plan.concurrency,
            is_client,
            destinations: if is_client { plan.distribute.1 } else { 0 },
            brw,
        }
    }

    fn check_kernels(&self, nodes: &[Node]) -> Result<(), Refusal> {
        let fault = (self.plan).kernel_fault((&self.clients, &self.servers), &ulnet_peers(nodes));
        fault.map_or(Ok(()), |why| Err(Refusal::Other(why)))
    }
}

impl Session {
    fn batch_index(&self, name: &str) -> Result<usize, Refusal> {
        let found = self.batches.iter().position(|batch| batch.name == name);
        found.ok_or_else(|| Refusal::NotFound(format!("batch {name}")))
    }

    pub(super) fn batch(&self, name: &str) -> Result<&Batch, Refusal> {
        Ok(&self.batches[self.batch_index(name)?])
    }

    pub(super) fn add_batch(&mut self, name: String) -> Result<Answer, Refusal> {
        check_name(&name)?;
        if self.batch(&name).is_ok() {
            return Err(Refusal::Other(format!("batch {name} already exists")));
        }
        if self.batches.len() == MAX_BATCHES {
            return Err(Refusal::Other(format!(
                "a session takes at most {MAX_BATCHES} batches"
            )));
        }
        self.batches.push(Batch::new(name));
        Ok(Answer::Nodes(Vec::new()))
    }

    pub(super) fn show_batch(&self, name: &str) -> Result<BatchInfo, Refusal> {
        let batch = self.batch(name)?;
        let sides = |clients: &[_], servers: &[_]| Sides {
            clients: self.members(clients),
            servers: self.members(servers),
        };
        let tests = batch.tests.iter();
        Ok(BatchInfo {
            is_running: batch.is_running,
            sides: sides(&batch.clients(), &batch.servers()),
            tests: (tests.map(|test| (test.plan.clone(), sides(&test.clients, &test.servers))))
                .collect(),
        })
    }

    fn require(&self, ids: &[ProcessId], allowed: &[State]) -> Result<(), Refusal> {
        match ids.iter().find(|&&id| !allowed.contains(&self.state(id))) {
            None => Ok(()),
            Some(&id) => Err(Refusal::Other(format!(
                "{id} is {}, not Active; see `lst ping --session`",
                self.state(id)
            ))),
        }
    }

    pub(super) fn add_test(&mut self, nodes: &[Node], plan: TestPlan) -> Result<Step, Refusal> {
        let index = self.batch_index(&plan.batch)?;
        let (clients, servers) = (&self.group(&plan.from)?.ids, &self.group(&plan.to)?.ids);
        let tests: usize = self.batches.iter().map(|batch| batch.tests.len()).sum();
        let fault = if self.batches[index].is_running {
            Some(format!("batch {} is running; stop it first", plan.batch))
        } else if tests == MAX_TESTS {
            Some(format!("a session takes at most {MAX_TESTS} tests"))
        } else {
            plan.fault(servers.len(), self.features)
        };
        fault.map_or(Ok(()), |why| Err(Refusal::Other(why)))?;
        self.require(clients, &[State::Active])?;
        self.require(servers, &[State::Active])?;
        let (clients, servers) = (clients.clone(), servers.clone());
        let test = Box::new(Test {
            plan,
            clients,
            servers,
            numbers: HashMap::new(),
        });
        test.check_kernels(nodes)?;
        let body = Body::AddTest(test.params(index, false));
        let round = self.round_to(&test.servers, &body);
        Ok(self.then(round, BatchContinuation::AddedServers(index, test)))
    }

    fn then(&self, round: Round, continuation: BatchContinuation) -> Step {
        let continuation = Continuation::Batch(self.sid, continuation);
        Step::Send(Round {
            continuation,
            ..round
        })
    }

    pub(super) fn resume(
        &mut self,
        nodes: &[Node],
        continuation: BatchContinuation,
        replies: Vec<NodeReply>,
    ) -> Result<Step, Refusal> {
        match continuation {
            BatchContinuation::AddedServers(index, test) => {
                self.batches[index].count(&replies);
                if replies.iter().all(|reply| reply.result.is_ok()) {
                    return self.add_clients(nodes, index, test);
                }
            }
            BatchContinuation::AddedClients(index, mut test) => {
                let batch = &mut self.batches[index];
                test.numbers = batch.count(&replies);
                // Those that took it will run it, whatever the others did.
                if !test.numbers.is_empty() {
                    batch.tests.push(*test);
                }
            }
            BatchContinuation::Queried(index) => {
                let is_idle = |reply: &NodeReply| matches!(reply.result, Ok(NodeReport::Active(0)));
                self.batches[index].is_running &= !replies.iter().all(is_idle);
            }
        }
        Ok(Step::Answer(Answer::Nodes(replies)))
    }

    fn add_clients(&self, nodes: &[Node], index: usize, test: Box<Test>) -> Result<Step, Refusal> {
        test.check_kernels(nodes)?;
        let body = Body::AddTest(test.params(index, true));
        let mut round = self.round_to(&test.clients, &body);
        for (number, request) in round.requests.iter_mut().enumerate() {
            request.list = test.plan.servers_of(number, &test.servers);
        }
        Ok(self.then(round, BatchContinuation::AddedClients(index, test)))
    }

    fn tell_clients(&self, index: usize, operation: Operation) -> Round {
        let body = batch_request(index, operation);
        self.round_to(&self.batches[index].clients(), &body)
    }

    pub(super) fn run(&mut self, name: &str) -> Result<Step, Refusal> {
        let index = self.batch_index(name)?;
        self.require(&self.batches[index].clients(), &[State::Active])?;
        // A kernel that has left the session has no buffers for the requests that would come.
        let servers = self.batches[index].servers();
        self.require(&servers, &[State::Active, State::Down])?;
        self.batches[index].is_running = true;
        Ok(Step::Send(self.tell_clients(index, Operation::Run)))
    }

    pub(super) fn stop(&mut self, name: &str, force: bool) -> Result<Step, Refusal> {
        let index = self.batch_index(name)?;
        self.batches[index].is_running = false;
        Ok(Step::Send(
            self.tell_clients(index, Operation::Stop { force }),
        ))
    }

    pub(super) fn query(
        &self,
        name: &str,
        test: usize,
        timeout: Duration,
    ) -> Result<Step, Refusal> {
        let (index, timeout) = (self.batch_index(name)?, wait(timeout));
        let Some(position) = test.checked_sub(1) else {
            let round = Round {
                timeout,
                ..self.tell_clients(index, Operation::Query { test: 0 })
            };
            return Ok(self.then(round, BatchContinuation::Queried(index)));
        };
        let found = self.batches[index].tests.get(position);
        let found =
            found.ok_or_else(|| Refusal::NotFound(format!("test {test} of batch {name}")))?;
        let requests = found.clients.iter().filter_map(|id| {
            let operation = Operation::Query {
                test: *found.numbers.get(id)?,
            };
            Some(NodeRequest::new(*id, batch_request(index, operation)))
        });
        Ok(Step::Send(Round {
            timeout,
            ..self.round(requests)
        }))
    }
}
