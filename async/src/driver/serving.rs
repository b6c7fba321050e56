//! One RPC server, between its handlers and the node.

use foldhash::HashMap;
use ulnet::{Error, Memory, Node};
use ulnet_rpc::{Body, Moved, Request, RequestId, Server, ServerOptions, Step};

use super::{Answer, Turn};
use crate::Failed;
use crate::handover::mailbox::Sender;
use crate::payload::{Loan, Payload};

/// A handler's last word on a request.
#[allow(
    clippy::large_enum_variant,
    reason = "a box would be an allocation for each reply"
)]
pub(crate) enum Verdict {
    Reply(u32, Body),
    Fail(&'static str),
}

const CLOSED: &str = "the server closed before a handler took it";

pub(super) struct Serving {
    pub(super) server: Server,
    portal: u32,
    /// `None` once it is closed. `max_requests` bounds what it holds.
    requests: Option<Sender<Request>>,
    transfers: HashMap<RequestId, Transfer>,
}

struct Transfer {
    loan: Loan,
    answer: Answer<Memory>,
    /// From a handler that did not wait for the transfer.
    verdict: Option<Verdict>,
}

impl Serving {
    pub(super) fn open(
        node: &mut Node,
        options: ServerOptions,
        requests: Sender<Request>,
    ) -> Result<Self, Error> {
        Ok(Self {
            server: Server::open(node, options)?,
            portal: options.portal,
            requests: Some(requests),
            transfers: HashMap::default(),
        })
    }

    pub(super) fn serves(&self, portal: u32) -> bool {
        self.requests.is_some() && self.portal == portal
    }

    pub(super) fn is_transferring(&self) -> bool {
        !self.transfers.is_empty()
    }

    pub(super) fn attend(&mut self, node: &mut Node) {
        while let Some(step) = self.server.next_step() {
            match (step, &self.requests) {
                (Step::Request(request), Some(requests)) => _ = requests.send(request),
                (Step::Request(late), None) => self.conclude(node, late.id, Verdict::Fail(CLOSED)),
                (Step::Moved(moved), _) => self.moved(node, moved),
                _ => {}
            }
        }
    }

    fn moved(&mut self, node: &mut Node, moved: Moved) {
        let transfer = (self.transfers.remove(&moved.id)).expect("each transfer ends once");
        let memory = transfer.loan.end(moved.memory);
        transfer.answer.finish(match moved.status {
            Ok(()) => Ok(memory),
            Err(cause) => Err(Failed::new(cause, memory)),
        });
        if let Some(verdict) = transfer.verdict {
            self.conclude(node, moved.id, verdict);
        }
    }

    pub(super) fn conclude(&mut self, node: &mut Node, id: RequestId, verdict: Verdict) {
        if let Some(transfer) = self.transfers.get_mut(&id) {
            transfer.verdict = Some(verdict);
            return;
        }
        // It fails only if a failed transfer has ended the request, and told the client.
        let _ = match verdict {
            Verdict::Reply(code, body) => self.server.reply(node, id, code, &body),
            Verdict::Fail(why) => self.server.fail(node, id, why),
        };
    }

    pub(super) fn close(&mut self, node: &mut Node) {
        let Some(requests) = self.requests.take() else {
            return;
        };
        self.server.close(node);
        for unread in requests.recall() {
            self.conclude(node, unread.id, Verdict::Fail(CLOSED));
        }
    }
}

impl Turn<'_> {
    /// It keeps no place: `max_requests` bounds the transfers.
    pub(crate) fn transfer(
        self,
        (slot, id): (usize, RequestId),
        payload: Payload,
        answer: Answer<Memory>,
    ) {
        let (serving, (memory, loan)) = (self.driver.serving(slot), payload.lend());
        if let Err(refused) = serving.server.transfer(self.node, id, memory) {
            return answer.finish(Err(loan.fail(refused)));
        }
        let transfer = Transfer {
            loan,
            answer,
            verdict: None,
        };
        serving.transfers.insert(id, transfer);
        serving.attend(self.node);
    }

    pub(crate) fn server(&mut self, slot: usize) -> &Server {
        &self.driver.serving(slot).server
    }
}
