//! The RPC clients and servers that run on the node's thread.

use std::task::{Poll, Waker};
use std::time::Duration;

use ulnet::{Error, ErrorKind, Event, Node};
use ulnet_rpc::{
    Call, CallId, Client, ClientOptions, Completion, Direction, Request, ServerOptions,
};

use super::serving::Serving;
use super::{Answer, DirectCalls, Driver, JobContext, Progress, Unread, Work};
use crate::Failed;
use crate::payload::{Backing, Payload};

pub(super) struct Service {
    role: Role,
    is_released: bool,
}

enum Role {
    Client(Box<Client>),
    Server(Box<Serving>),
}

impl Service {
    #[inline]
    fn is_finished(&self) -> bool {
        self.is_released
            && match &self.role {
                Role::Client(client) => client.is_idle(),
                Role::Server(serving) => serving.server.has_ended(),
            }
    }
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
        requests: Unread,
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

    #[inline]
    pub(crate) fn client(&mut self, slot: usize) -> &mut Client {
        match &mut self.services[slot].role {
            Role::Client(client) => client,
            Role::Server(_) => unreachable!("a slot keeps its role until it is released"),
        }
    }

    #[inline]
    pub(crate) fn serving(&mut self, slot: usize) -> &mut Serving {
        match &mut self.services[slot].role {
            Role::Server(serving) => serving,
            Role::Client(_) => unreachable!("a slot keeps its role until it is released"),
        }
    }

    pub(super) fn servers(&mut self) -> impl Iterator<Item = &mut Serving> {
        (self.services.iter_mut()).filter_map(|(_, service)| match &mut service.role {
            Role::Server(serving) => Some(&mut **serving),
            Role::Client(_) => None,
        })
    }

    pub(super) fn service_event(&mut self, node: &mut Node, event: Event) -> Progress {
        let slot = ((event.token >> 48) as usize).wrapping_sub(1);
        let has_woken = match self.services.get_mut(slot).map(|one| &mut one.role) {
            Some(Role::Client(client)) => {
                client.handle(node, event);
                !self.direct.is_idle() && self.direct.wake_futures(client)
            }
            Some(Role::Server(serving)) => {
                serving.server.handle(node, event);
                serving.wake_futures()
            }
            None => return Progress::Unreported,
        };
        if !has_woken {
            return self.deliver(node, slot);
        }
        self.defer_delivery(node, slot);
        Progress::Reported
    }

    /// Leaves a service's results with it until the next round, for their futures to take.
    #[inline]
    pub(super) fn defer_delivery(&mut self, node: &mut Node, slot: usize) {
        if self.deferred != Some(slot) {
            self.deliver_deferred(node);
            self.deferred = Some(slot);
        }
    }

    /// Passes on the results that no future has taken.
    #[inline]
    pub(super) fn deliver_deferred(&mut self, node: &mut Node) -> Progress {
        let slot = (self.deferred.take()).filter(|&slot| self.services.contains(slot));
        match slot.map(|slot| self.deliver(node, slot)) {
            Some(Progress::Reported) => Progress::Reported,
            _ => Progress::None,
        }
    }

    /// Passes on what a service has to report, and drops it once nothing needs it.
    pub(crate) fn deliver(&mut self, node: &mut Node, slot: usize) -> Progress {
        let mut progress = Progress::Unreported;
        if let Role::Server(serving) = &mut self.services[slot].role {
            progress = serving.deliver(node);
        } else {
            while let Some(completion) = self.client(slot).next_completion() {
                self.complete(completion);
                progress = Progress::Reported;
            }
        }
        if self.services[slot].is_finished() {
            self.services.remove(slot);
        }
        progress
    }

    fn complete(&mut self, mut completion: Completion) {
        if DirectCalls::is_theirs(&completion) {
            self.direct.complete(completion);
        } else if let (backing, Work::Call(_, _, answer)) = self.finish(completion.token) {
            completion.memory = backing.end(completion.memory);
            answer.finish(Ok(completion));
        }
    }

    /// Memory of no bytes makes a call without bulk data. A [`deliver`](Self::deliver) must follow.
    pub(super) fn start_call(
        &mut self,
        node: &mut Node,
        (slot, call): (usize, Call<'_>),
        (direction, payload): (Direction, Payload),
    ) -> Result<(CallId, Backing), Failed> {
        let (client, Payload { memory, backing }) = (self.client(slot), payload);
        let started = match direction {
            Direction::Write => client.write(node, call, memory),
            Direction::Read => client.read(node, call, memory),
        };
        match started {
            Ok(id) => Ok((id, backing)),
            Err(refused) => Err(backing.fail(refused)),
        }
    }

    pub(super) fn cancel_call(&mut self, node: &mut Node, slot: usize, id: CallId) {
        self.client(slot).cancel(node, id);
        self.deliver(node, slot);
    }

    /// The next [unread](Unread::Direct) request of a server. `None` once it is closed.
    #[inline(always)]
    pub(crate) fn poll_request(&mut self, slot: usize, waker: &Waker) -> Poll<Option<Request>> {
        match self.services.get_mut(slot).map(|one| &mut one.role) {
            Some(Role::Server(serving)) => serving.poll_request(waker),
            _ => Poll::Ready(None),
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
        self.deliver(node, slot);
    }
}

impl JobContext<'_> {
    pub(crate) fn call(
        mut self,
        slot: usize,
        (call, timeout): (Call<'_>, Duration),
        bulk: (Direction, Payload),
        answer: Answer<Completion>,
    ) {
        let call = call.token(self.token()).timeout(self.time_left(timeout));
        match self.driver.start_call(self.node, (slot, call), bulk) {
            Ok((id, backing)) => self.hold(backing, Work::Call(slot, id, answer)),
            Err(failed) => answer.finish(Err(failed)),
        }
        self.driver.deliver(self.node, slot);
    }
}
