//! A server's inboxes, and the sessions of the clients that have said hello to it.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;
use ulnet::bounce::Bounce;
use ulnet::{Entry, Error, Handle, Memory, Node, Time};

use super::io::{Io, Origin};
use super::session::Session;
use crate::endpoint::{Purpose, Token};
use crate::wire::{self, Answer, HELLO_BITS, SessionId, Status, Tag};
use crate::{REPLY_PORTAL, SESSION_LIFE};

#[derive(Debug)]
pub(super) struct Sessions {
    /// Its clients send to these match bits, which no other incarnation of the server has. So what was meant
    /// for an earlier incarnation bounces, and cannot run again here.
    pub(super) bits: u64,
    inboxes: SmallVec<[Handle; 3]>,
    sessions: Slab<Session>,
    /// By the client's PID and match bits, since a hello may come again by another of its NIDs.
    indices: HashMap<(u32, u64), u32>,
    next_serial: u16,
    swept_at: Time,
}

impl Sessions {
    /// The inbox for the bounces of probes has this index in its token.
    pub(super) const BOUNCES: u32 = 1;

    pub(super) fn open(node: &mut Node, io: &mut Io, portal: u32) -> Result<Self, Error> {
        let (bits, queue) = (wire::own_bits(io.endpoint.random()), io.endpoint.id());
        let inboxes = [
            (portal, HELLO_BITS, 0),
            (portal, bits, 0),
            (REPLY_PORTAL, bits, Self::BOUNCES),
        ];
        let attach = |(portal, bits, index)| {
            // Ahead of a predecessor that is still draining.
            let inbox = Entry::inbox(portal, bits, queue).at_head();
            let token = io.endpoint.token(Token::new(Purpose::Inbox, 0, index));
            node.attach(inbox.token(token), Memory::default())
        };
        Ok(Self {
            bits,
            inboxes: inboxes.into_iter().map(attach).collect::<Result<_, _>>()?,
            sessions: Slab::new(),
            indices: HashMap::default(),
            next_serial: 0,
            swept_at: node.time(),
        })
    }

    pub(super) fn is_listening(&self) -> bool {
        !self.inboxes.is_empty()
    }

    /// From now on, its clients' messages bounce.
    pub(super) fn stop_listening(&mut self, node: &mut Node) {
        for inbox in self.inboxes.drain(..) {
            node.unlink(inbox);
        }
    }

    /// Answers a hello.
    #[cold]
    pub(super) fn greet(&mut self, node: &mut Node, io: &mut Io, origin: Origin, now: Time) {
        let key = (origin.client.pid(), origin.bits);
        if !self.indices.contains_key(&key) {
            if self.sessions.len() >= Token::INDICES {
                return io.tell(node, origin, 0, Answer::because(Status::Full, ""));
            }
            self.next_serial = self.next_serial.wrapping_add(1);
            let id = SessionId {
                index: self.sessions.vacant_key() as u32,
                serial: self.next_serial,
            };
            self.sessions.insert(Session::new(id, origin, now));
            self.indices.insert(key, id.index);
        }
        let session = &mut self.sessions[self.indices[&key] as usize];
        session.hear(origin, now);
        let bits = self.bits.to_le_bytes();
        let welcome = Answer::about(Status::Welcome, session.id, &bits);
        io.tell(node, origin, 0, welcome);
        io.endpoint.wake_by(node, self.next_sweep());
    }

    /// The session of a message, which has thereby been heard from.
    #[inline]
    pub(super) fn hear(
        &mut self,
        id: SessionId,
        origin: Origin,
        now: Time,
    ) -> Option<&mut Session> {
        let session = self
            .get_mut(id)
            .filter(|one| one.origin().bits == origin.bits)?;
        session.hear(origin, now);
        Some(session)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        (self.sessions.get_mut(id.index as usize)).filter(|session| session.id == id)
    }

    /// Returns whether the message that has left, or failed to, was that session's probe.
    pub(super) fn probe_left(&mut self, index: u32, handle: Handle) -> bool {
        (self.sessions.get_mut(index as usize)).is_some_and(|session| session.probe_left(handle))
    }

    /// Bounces a message for a session that it has forgotten, having heard nothing of it for long.
    #[cold]
    pub(super) fn bounce(node: &mut Node, io: &mut Io, origin: Origin, tag: Tag) {
        let bounce = Bounce {
            tag: tag.bits(),
            vacant_for: SESSION_LIFE,
        };
        io.reply(node, origin, bounce.encode(), &[]);
    }

    pub(super) fn next_sweep(&self) -> Time {
        if self.sessions.is_empty() {
            return Time::NEVER;
        }
        self.swept_at + SESSION_LIFE / 2
    }

    /// Forgets the sessions that have been unused for long, if that is due.
    pub(super) fn sweep(&mut self, now: Time, mut forget: impl FnMut(u32)) {
        if now < self.next_sweep() {
            return;
        }
        self.swept_at = now;
        self.sessions.retain(|index, session| {
            let is_unused = session.is_unused(now, SESSION_LIFE);
            if is_unused {
                forget(index as u32);
            }
            !is_unused
        });
        (self.indices).retain(|_, index| self.sessions.contains(*index as usize));
    }
}

impl Index<u32> for Sessions {
    type Output = Session;

    #[inline]
    fn index(&self, index: u32) -> &Session {
        &self.sessions[index as usize]
    }
}

impl IndexMut<u32> for Sessions {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Session {
        &mut self.sessions[index as usize]
    }
}
