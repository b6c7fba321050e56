//! One RPC server, between its handlers and the node.

use std::task::{Poll, Waker};

use foldhash::HashMap;
use ulnet::{Error, Memory, Node};
use ulnet_rpc::{Body, MAX_BODY, Moved, Request, RequestId, Server, ServerOptions, Step};

use super::{Answer, JobContext, Progress, Unread};
use crate::Failed;
use crate::channel::mailbox::Sender;
use crate::payload::{Backing, Payload};

/// How a handler ends a request.
#[allow(
    clippy::large_enum_variant,
    reason = "a box would be an allocation for each reply"
)]
pub(crate) enum Response {
    Reply(u32, Body),
    Busy,
    Fail(&'static str),
}

pub(crate) struct Serving {
    pub(crate) server: Server,
    /// `None` once it is closed.
    requests: Option<Unread>,
    /// The requests that have transfers in progress.
    moving: HashMap<RequestId, Moving>,
    /// Those who wait for a request to be abandoned. Dropping one wakes it.
    watchers: HashMap<RequestId, Vec<Answer<()>>>,
}

#[derive(Default)]
struct Moving {
    transfers: Vec<Transfer>,
    /// From a handler that did not wait for them.
    response: Option<Response>,
}

struct Transfer {
    offset: usize,
    /// Tells apart two pulls from one offset.
    address: Option<usize>,
    backing: Backing,
    answer: Answer<Memory>,
}

fn address_of(memory: &Memory) -> Option<usize> {
    (memory.buffers().first()).map(|buffer| buffer.as_ptr().addr())
}

impl Serving {
    pub(super) fn open(
        node: &mut Node,
        options: ServerOptions,
        requests: Unread,
    ) -> Result<Self, Error> {
        Ok(Self {
            server: Server::open(node, options)?,
            requests: Some(requests),
            moving: HashMap::default(),
            watchers: HashMap::default(),
        })
    }

    pub(super) fn is_transferring(&self) -> bool {
        !self.moving.is_empty() || self.server.is_replying()
    }

    pub(super) fn deliver(&mut self, node: &mut Node) -> Progress {
        let mut progress = Progress::Unreported;
        while let Some(step) = self.server.next_step() {
            match (step, &mut self.requests) {
                (Step::Request(request), Some(requests)) => requests.push(request),
                (Step::Request(late), None) => self.conclude(node, late.id, Response::Busy),
                (Step::Moved(moved), _) => self.moved(node, moved),
                (Step::Abandoned(id), _) => self.end_watch(id),
                _ => {}
            }
            progress = Progress::Reported;
        }
        progress
    }

    /// Whether every step is for the reader of requests.
    #[inline]
    fn has_only_requests(&self) -> bool {
        self.moving.is_empty() && self.watchers.is_empty()
    }

    /// Wakes a reader that can take the requests straight from the server, which spares two copies.
    /// Returns whether it has.
    #[inline]
    pub(super) fn wake_futures(&mut self) -> bool {
        self.server.has_step()
            && self.has_only_requests()
            && self.requests.as_mut().is_some_and(Unread::wake_reader)
    }

    #[inline(always)]
    pub(super) fn poll_request(&mut self, waker: &Waker) -> Poll<Option<Request>> {
        let has_only_requests = self.has_only_requests();
        let Some(unread) = &mut self.requests else {
            return Poll::Ready(None);
        };
        while has_only_requests && unread.is_empty() && self.server.has_step() {
            if let Some(Step::Request(request)) = self.server.next_step() {
                return Poll::Ready(Some(request));
            }
        }
        unread.poll(waker)
    }

    fn moved(&mut self, node: &mut Node, moved: Moved) {
        let moving = (self.moving.get_mut(&moved.id)).expect("each transfer ends once");
        let (transfers, address) = (&mut moving.transfers, address_of(&moved.memory));
        let is_there = |one: &Transfer| one.offset == moved.offset;
        // Memory that a device would not let go of has no address.
        let index = (transfers.iter())
            .position(|one| is_there(one) && one.address == address)
            .or_else(|| transfers.iter().position(is_there));
        let transfer = transfers.swap_remove(index.expect("each transfer ends once"));
        let memory = transfer.backing.end(moved.memory);
        if moved.status.is_err() {
            self.watchers.remove(&moved.id);
        }
        transfer.answer.finish(match moved.status {
            Ok(()) => Ok(memory),
            Err(cause) => Err(Failed::new(cause, memory)),
        });
        if transfers.is_empty()
            && let Some(response) = self.moving.remove(&moved.id).and_then(|one| one.response)
        {
            self.conclude(node, moved.id, response);
        }
    }

    /// Sends a reply from where it is, unless it is long or must wait for a transfer. A `Ready` event
    /// tells of the requests that this admits.
    #[inline(always)]
    pub(crate) fn reply_at_once(
        &mut self,
        node: &mut Node,
        id: RequestId,
        code: u32,
        body: &[u8],
    ) -> bool {
        if body.len() > MAX_BODY || self.moving.contains_key(&id) {
            return false;
        }
        self.end_watch(id);
        // It fails only if a failed transfer has ended the request, and told the client.
        let _ = self.server.reply(node, id, code, body);
        true
    }

    #[inline]
    fn end_watch(&mut self, id: RequestId) {
        // A removal would hash even then.
        if !self.watchers.is_empty() {
            self.watchers.remove(&id);
        }
    }

    pub(super) fn conclude(&mut self, node: &mut Node, id: RequestId, response: Response) {
        if let Some(moving) = self.moving.get_mut(&id) {
            moving.response = Some(response);
            return;
        }
        self.end_watch(id);
        let server = &mut self.server;
        // It fails only if a failed transfer has ended the request, and told the client.
        let _ = match response {
            Response::Reply(code, body) if body.len() <= MAX_BODY => {
                server.reply(node, id, code, &body)
            }
            Response::Reply(code, body) => (server.reply_with_vec(node, id, code, body.into_vec()))
                .or_else(|cause| server.fail(node, id, &format!("its reply failed: {cause}"))),
            Response::Busy => server.busy(node, id),
            Response::Fail(why) => server.fail(node, id, why),
        };
    }

    pub(super) fn close(&mut self, node: &mut Node) {
        let Some(requests) = self.requests.take() else {
            return;
        };
        // First, so that those which are turned away say that it is draining.
        self.server.close(node);
        for unread in requests.recall() {
            self.conclude(node, unread.id, Response::Busy);
        }
    }
}

impl JobContext<'_> {
    /// Moves a range if it has an `offset`. It keeps no permit, since each has a buffer of its own.
    pub(crate) fn transfer(
        self,
        (slot, id, offset): (usize, RequestId, Option<usize>),
        payload: Payload,
        answer: Answer<Memory>,
    ) {
        let (serving, Payload { memory, backing }) = (self.driver.serving(slot), payload);
        let address = address_of(&memory);
        let started = match offset {
            Some(offset) => serving.server.transfer_range(self.node, id, offset, memory),
            None => serving.server.transfer(self.node, id, memory),
        };
        if let Err(refused) = started {
            return answer.finish(Err(backing.fail(refused)));
        }
        (serving.moving.entry(id).or_default().transfers).push(Transfer {
            offset: offset.unwrap_or(0),
            address,
            backing,
            answer,
        });
        serving.deliver(self.node);
    }

    /// Drops `answer` when the request is no longer awaited, or has ended.
    pub(crate) fn watch(self, slot: usize, id: RequestId, answer: Answer<()>) {
        let serving = self.driver.serving(slot);
        if serving.server.watch(self.node, id).is_ok() {
            let watchers = serving.watchers.entry(id).or_default();
            watchers.retain(Sender::has_receiver);
            watchers.push(answer);
            serving.deliver(self.node);
        }
    }
}
