//! The RPC clients and servers that run on the node's thread.

use std::time::Duration;

use ulnet::{Error, ErrorKind, Event, Node};
use ulnet_rpc::{Call, Client, ClientOptions, Completion, Direction, Request, ServerOptions};

use super::serving::Serving;
use super::{Answer, Driver, Turn, Work};
use crate::handover::mailbox::Sender;
use crate::payload::Payload;

pub(super) struct Service {
    role: Role,
    is_released: bool,
}

enum Role {
    Client(Box<Client>),
    Server(Box<Serving>),
}

impl Driver {
    pub(crate) fn add_client(&mut self, mut options: ClientOptions) -> Result<usize, Error> {
        options.token_space = self.next_token_space()?;
        // Each call that waits has a live future, and ends with it.
        options.max_queued = usize::MAX;
        Ok(self.add(Role::Client(Box::new(Client::new(options)?))))
    }

    pub(crate) fn add_server(
        &mut self,
        node: &mut Node,
        mut options: ServerOptions,
        requests: Sender<Request>,
    ) -> Result<usize, Error> {
        options.token_space = self.next_token_space()?;
        let serving = Serving::open(node, options, requests)?;
        Ok(self.add(Role::Server(Box::new(serving))))
    }

    fn next_token_space(&self) -> Result<u16, Error> {
        u16::try_from(self.services.vacant_key() + 1).map_err(|_| {
            let text = "the node has 65535 clients and servers; clone a client instead";
            Error::new(ErrorKind::Exhausted, text)
        })
    }

    fn add(&mut self, role: Role) -> usize {
        let is_released = false;
        self.services.insert(Service { role, is_released })
    }

    pub(crate) fn client(&mut self, slot: usize) -> &mut Client {
        match &mut self.services[slot].role {
            Role::Client(client) => client,
            Role::Server(_) => unreachable!("a slot keeps its role until it is released"),
        }
    }

    pub(super) fn serving(&mut self, slot: usize) -> &mut Serving {
        match &mut self.services[slot].role {
            Role::Server(serving) => serving,
            Role::Client(_) => unreachable!("a slot keeps its role until it is released"),
        }
    }

    fn servers(&mut self) -> impl Iterator<Item = &mut Serving> {
        (self.services.iter_mut()).filter_map(|(_, service)| match &mut service.role {
            Role::Server(serving) => Some(&mut **serving),
            Role::Client(_) => None,
        })
    }

    pub(super) fn service_event(&mut self, node: &mut Node, event: Event) {
        let slot = ((event.token >> 48) as usize).wrapping_sub(1);
        match self.services.get_mut(slot).map(|one| &mut one.role) {
            Some(Role::Client(client)) => client.handle(node, event),
            Some(Role::Server(serving)) => serving.server.handle(node, event),
            None => return,
        };
        self.attend(node, slot);
    }

    /// Passes on what a service has to report, and drops it once nothing needs it.
    pub(crate) fn attend(&mut self, node: &mut Node, slot: usize) {
        let is_idle = match &mut self.services[slot].role {
            Role::Server(serving) => {
                serving.attend(node);
                serving.server.has_ended()
            }
            Role::Client(_) => {
                while let Some(completion) = self.client(slot).next_completion() {
                    self.complete(completion);
                }
                self.client(slot).is_idle()
            }
        };
        if is_idle && self.services[slot].is_released {
            self.services.remove(slot);
        }
    }

    fn complete(&mut self, mut completion: Completion) {
        if let (loan, Work::Call(_, _, answer)) = self.finish(completion.token) {
            completion.memory = loan.end(completion.memory);
            answer.finish(Ok(completion));
        }
    }

    pub(super) fn close(&mut self, node: &mut Node, slot: usize) {
        if let Role::Server(serving) = &mut self.services[slot].role {
            serving.close(node);
        }
    }

    pub(super) fn release(&mut self, node: &mut Node, slot: usize) {
        self.close(node, slot);
        self.services[slot].is_released = true;
        self.attend(node, slot);
    }

    pub(super) fn close_all(&mut self, node: &mut Node) {
        self.servers().for_each(|serving| serving.close(node));
    }

    pub(super) fn is_transferring(&mut self) -> bool {
        self.servers().any(|serving| serving.is_transferring())
    }
}

impl Turn<'_> {
    /// Memory of no bytes makes a call without bulk data.
    pub(crate) fn call(
        mut self,
        slot: usize,
        (call, timeout): (Call<'_>, Duration),
        (direction, payload): (Direction, Payload),
        answer: Answer<Completion>,
    ) {
        let call = call.token(self.token()).timeout(self.time_left(timeout));
        let (client, (memory, loan)) = (self.driver.client(slot), payload.lend());
        let started = match direction {
            Direction::Write => client.write(self.node, call, memory),
            Direction::Read => client.read(self.node, call, memory),
        };
        match started {
            Ok(id) => self.hold(None, loan, Work::Call(slot, id, answer)),
            Err(refused) => answer.finish(Err(loan.fail(refused))),
        }
        self.driver.attend(self.node, slot);
    }
}
