//! A client's session with one incarnation of one server: its slots, and the inbox for its replies.

use ulnet::{Entry, Error, ErrorKind, Handle, Memory, Node, Put, Stage};

use super::spec::Address;
use crate::REPLY_PORTAL;
use crate::endpoint::{Endpoint, Purpose, Token};
use crate::wire::{self, Answer, HELLO_BITS, Head, Kind, SessionId, Status, Tag};

const FREE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
struct Slot {
    sequence: u32,
    rpc: u32,
}

#[derive(Debug)]
pub(super) struct Session {
    address: Address,
    /// The token of its inbox.
    token: Token,
    bits: u64,
    inbox: Option<Handle>,
    /// The server's match bits, which are those of a hello until it has answered.
    server_bits: u64,
    id: SessionId,
    slots: Vec<Slot>,
    /// The last that was freed is used first, so that the server keeps few replies.
    free: Vec<u16>,
}

impl Session {
    pub(super) fn new(endpoint: &mut Endpoint, address: Address, target: u32) -> Self {
        let random = endpoint.random();
        let number = (random >> 8) as usize % Token::INDICES;
        Self {
            address,
            token: Token::new(Purpose::Inbox, target, number as u32),
            bits: wire::own_bits(random),
            inbox: None,
            server_bits: HELLO_BITS,
            id: SessionId::default(),
            slots: Vec::new(),
            free: Vec::new(),
        }
    }

    /// Tells it from the other sessions with the same server.
    #[inline]
    pub(super) fn number(&self) -> u32 {
        self.token.index
    }

    #[inline]
    pub(super) fn id(&self) -> SessionId {
        self.id
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.server_bits != HELLO_BITS
    }

    /// Takes the answer to its hello.
    pub(super) fn open(&mut self, answer: Option<Answer<'_>>) -> Result<(), Error> {
        let answer = answer.ok_or_else(|| self.address.malformed())?;
        let refusal = |kind, what: &str| Err(self.address.failure(kind, Stage::Rejected, what));
        match (
            answer.status,
            answer.body.try_into().map(u64::from_le_bytes),
        ) {
            (Status::Welcome, Ok(bits)) if bits != HELLO_BITS => {
                (self.id, self.server_bits) = (answer.session(), bits);
                Ok(())
            }
            (Status::Full, _) => refusal(ErrorKind::Busy, "the server has too many clients"),
            (Status::Draining, _) => refusal(ErrorKind::Draining, "the server is draining"),
            (Status::Malformed, _) => {
                let what = format!("the server calls it malformed: {}", answer.reason());
                refusal(ErrorKind::Protocol, &what)
            }
            _ => Err(self.address.malformed()),
        }
    }

    /// Attaches its inbox, unless it has one.
    pub(super) fn listen(&mut self, node: &mut Node, endpoint: &Endpoint) -> Result<(), Error> {
        if self.inbox.is_none() {
            let inbox = Entry::inbox(REPLY_PORTAL, self.bits, endpoint.id());
            let inbox = inbox
                .source(self.address.server)
                .token(endpoint.token(self.token));
            self.inbox = Some(node.attach(inbox, Memory::default())?);
        }
        Ok(())
    }

    /// Returns whether the entry that has ended was its inbox.
    pub(super) fn lose_inbox(&mut self, handle: Handle) -> bool {
        self.inbox.take_if(|inbox| *inbox == handle).is_some()
    }

    pub(super) fn close(self, node: &mut Node) {
        if let Some(inbox) = self.inbox {
            node.unlink(inbox);
        }
    }

    /// A message to the server, with the match bits for its answer.
    #[inline]
    pub(super) fn put(&self, endpoint: &Endpoint, token: Token) -> Put {
        let Address { server, portal } = self.address;
        let put = Put::new(server, portal, self.server_bits).header_data(self.bits);
        put.queue(endpoint.id()).token(endpoint.token(token))
    }

    /// Sends what the server can do without.
    pub(super) fn notify(&self, node: &mut Node, endpoint: &Endpoint, kind: Kind, tag: Tag) {
        let put = self.put(endpoint, Token::new(Purpose::Notice, 0, 0));
        let _ = node.send(put, &Head::bare(kind, self.id, tag).bytes());
    }

    #[inline]
    pub(super) fn take_slot(&mut self, rpc: u32) -> Tag {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot { sequence: 0, rpc });
            self.slots.len() as u16 - 1
        });
        let place = &mut self.slots[usize::from(slot)];
        let sequence = place.sequence.wrapping_add(1).max(1);
        *place = Slot { sequence, rpc };
        Tag { slot, sequence }
    }

    #[inline]
    pub(super) fn free_slot(&mut self, tag: Tag) {
        self.slots[usize::from(tag.slot)].rpc = FREE;
        self.free.push(tag.slot);
    }

    /// The RPC that waits for an answer with this tag.
    #[inline]
    pub(super) fn rpc_of(&self, tag: Tag) -> Option<u32> {
        let slot = self.slots.get(usize::from(tag.slot))?;
        (slot.sequence == tag.sequence && slot.rpc != FREE).then_some(slot.rpc)
    }

    pub(super) fn is_unused(&self) -> bool {
        self.free.len() == self.slots.len()
    }
}

/// The sessions with one server. New RPCs use the current one. Those that the server no longer knows
/// stay until each of their RPCs has its own outcome.
#[derive(Debug, Default)]
pub(super) struct Sessions {
    pub(super) current: Option<Session>,
    retired: Vec<Session>,
}

impl Sessions {
    #[inline]
    pub(super) fn get(&mut self, number: u32) -> Option<&mut Session> {
        match &mut self.current {
            Some(current) if current.number() == number => Some(current),
            _ => self.retired.iter_mut().find(|one| one.number() == number),
        }
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.current.iter_mut().chain(&mut self.retired)
    }

    /// Makes sure that there is a current one.
    pub(super) fn begin(&mut self, mut new: impl FnMut() -> Session) {
        while self.current.is_none() {
            let session = new();
            self.current = self.get(session.number()).is_none().then_some(session);
        }
    }

    /// Returns whether it was the current one.
    pub(super) fn retire(&mut self, number: u32) -> bool {
        let current = self.current.take_if(|one| one.number() == number);
        current.map(|one| self.retired.push(one)).is_some()
    }

    pub(super) fn retire_current(&mut self) {
        self.retired.extend(self.current.take());
    }

    /// Closes the retired ones that have no RPC left.
    pub(super) fn tidy(&mut self, node: &mut Node) {
        (self.retired.extract_if(.., |one| one.is_unused())).for_each(|one| one.close(node));
    }
}
