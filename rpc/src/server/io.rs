//! A server's side of its node.

use std::time::Duration;

use ulnet::{Error, Event, Handle, Nid, Node, ProcessId, Put};

use super::ServerStats;
use crate::REPLY_PORTAL;
use crate::endpoint::{Endpoint, Purpose, Token};
use crate::wire::Answer;

/// Where a client takes answers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub(super) client: ProcessId,
    pub(super) via: Nid,
    pub(super) bits: u64,
}

#[derive(Debug)]
pub(super) struct Io {
    pub(super) endpoint: Endpoint,
    pub(super) stats: ServerStats,
    /// The most time that one transfer or reply gets.
    pub(super) timeout: Duration,
    /// Replies that have not left yet.
    leaving: usize,
    scratch: Vec<u8>,
}

impl Io {
    pub(super) fn new(endpoint: Endpoint, timeout: Duration) -> Self {
        Self {
            endpoint,
            stats: ServerStats::default(),
            timeout,
            leaving: 0,
            scratch: Vec::new(),
        }
    }

    pub(super) fn leaving(&self) -> usize {
        self.leaving
    }

    #[inline]
    fn put(&self, to: Origin, header_data: u64, token: Token) -> Put {
        let put = Put::new(to.client, REPLY_PORTAL, to.bits).via(to.via);
        let put = put.header_data(header_data).queue(self.endpoint.id());
        put.token(self.endpoint.token(token)).timeout(self.timeout)
    }

    /// Sends a reply. If it is lost, the client asks again.
    #[inline]
    pub(super) fn reply(&mut self, node: &mut Node, to: Origin, header_data: u64, message: &[u8]) {
        let put = self.put(to, header_data, Token::new(Purpose::Message, 0, 0));
        match node.send(put, message) {
            Ok(None) => {}
            Ok(Some(_)) => self.leaving += 1,
            Err(_) => self.stats.lost_replies += 1,
        }
    }

    /// Takes the event of a reply that had to wait.
    pub(super) fn reply_left(&mut self, event: &Event) {
        self.leaving -= 1;
        self.stats.lost_replies += u64::from(event.status.is_err());
    }

    /// Sends an answer that is not kept.
    pub(super) fn tell(
        &mut self,
        node: &mut Node,
        to: Origin,
        header_data: u64,
        answer: Answer<'_>,
    ) {
        let token = Token::new(Purpose::Notice, 0, 0);
        let _ = self.send(node, (to, header_data), answer, token);
    }

    pub(super) fn send(
        &mut self,
        node: &mut Node,
        (to, header_data): (Origin, u64),
        answer: Answer<'_>,
        token: Token,
    ) -> Result<Option<Handle>, Error> {
        answer.write(&mut self.scratch);
        node.send(self.put(to, header_data, token), &self.scratch)
    }
}
