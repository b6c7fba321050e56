//! Finds the sockets that are ready, with as few system calls as the traffic allows.
//!
//! An idle interface makes none between the node's checks, so it costs other interfaces nothing.
//! An active one asks epoll every turn. One whose traffic comes on one connection reads that
//! without asking, which halves the calls on a message's path.

use std::collections::VecDeque;
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use ulnet_core::{LndContext, Time};

use super::Sock;
use crate::connection::Connection;
use crate::port::EVENTS_PER_CALL;

/// Sockets served before the user gets to see what they brought.
const BATCH: usize = 16;
/// How long an interface stays active after its last traffic.
const ACTIVE_FOR: Duration = Duration::from_millis(20);
/// A connection that brings whole messages this many times in a row is read without asking...
const HOT_STREAK: u32 = 4;
/// ...and the others are asked about once in this many turns.
const TURNS_PER_ASK: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Poller {
    /// The sockets to serve. An index may have gone to another socket, which does no harm.
    listed: VecDeque<u32>,
    active_until: Time,
    /// The connection that was read last, and how many times in a row.
    streak: (u32, u32),
    turns_unasked: u32,
}

impl Poller {
    pub(super) fn new() -> Self {
        Self {
            listed: VecDeque::with_capacity(EVENTS_PER_CALL),
            ..Self::default()
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.listed.is_empty()
    }

    #[inline]
    pub(super) fn list(&mut self, index: u32, connection: &mut Connection) {
        if !std::mem::replace(&mut connection.is_listed, true) {
            self.listed.push_back(index);
        }
    }

    /// For a socket that is no connection.
    pub(super) fn list_other(&mut self, index: u32) {
        self.listed.push_back(index);
    }

    #[inline]
    pub(super) fn stay_active(&mut self, core: &LndContext) {
        self.active_until = core.now() + ACTIVE_FOR;
    }

    /// Bulk makes turns long, so that asking costs little and not asking delays the others.
    #[inline]
    fn note_read(&mut self, index: u32, is_bulk: bool) {
        self.streak = match self.streak {
            _ if is_bulk => (index, 0),
            (last, reads) if last == index => (index, reads.saturating_add(1)),
            _ => (index, 1),
        };
    }
}

impl Sock {
    /// Returns whether anything happened.
    #[inline]
    pub(super) fn poll_sockets(&mut self, core: &mut LndContext) -> bool {
        self.io.timers.now(core);
        let is_active = core.now() < self.poller.active_until;
        (is_active || !self.poller.is_idle()) && self.serve_listed(core)
    }

    #[inline(never)]
    fn serve_listed(&mut self, core: &mut LndContext) -> bool {
        let poller = &mut self.poller;
        poller.turns_unasked += 1;
        let (hot, reads) = poller.streak;
        if poller.turns_unasked >= TURNS_PER_ASK || reads < HOT_STREAK {
            self.ask_epoll();
        } else if poller.is_idle() {
            match self.connections.get_mut(hot) {
                Some(connection) if !connection.inbound.is_paused() => {
                    connection.inbound.is_readable = true;
                    poller.list(hot, connection);
                }
                _ => poller.streak = (hot, 0),
            }
        }
        let mut happened = false;
        for _ in 0..self.poller.listed.len().min(BATCH) {
            let index = self.poller.listed.pop_front().expect("it was counted");
            happened |= match self.connections.get(index) {
                Some(_) => self.serve(core, index),
                None => self.serve_other(core, index),
            };
        }
        if happened {
            self.poller.stay_active(core);
        }
        happened
    }

    pub(super) fn ask_epoll(&mut self) {
        self.poller.turns_unasked = 0;
        self.port.events(|index, flags| {
            let Some(connection) = self.connections.get_mut(index) else {
                return self.poller.list_other(index);
            };
            let has_hung_up = flags.intersects(EventFlags::RDHUP | EventFlags::ERR);
            let (inbound, outbound) = (&mut connection.inbound, &mut connection.outbound);
            inbound.has_hung_up |= has_hung_up;
            inbound.is_readable |= has_hung_up || flags.contains(EventFlags::IN);
            outbound.is_blocked &= !flags.intersects(EventFlags::OUT | EventFlags::ERR);
            if inbound.wants_read() || (!outbound.is_blocked && outbound.backlog() > 0) {
                self.poller.list(index, connection);
            }
        });
    }

    /// Reads a connection once, and writes what it has.
    #[inline]
    fn serve(&mut self, core: &mut LndContext, index: u32) -> bool {
        let connection = &mut self.connections[index];
        connection.is_listed = false;
        let peer_ni = &mut self.peers[connection.peer.0];
        let has_read = if connection.inbound.wants_read() {
            connection.receive(&mut self.io, core, &mut peer_ni.zc_acks)
        } else {
            Ok(false)
        };
        let has_read = match has_read {
            Ok(has_read) => has_read,
            Err(fault) => {
                self.broken(core, index, fault);
                return true;
            }
        };
        let backlog = connection.outbound.backlog();
        if has_read {
            peer_ni.has_received = true;
            core.heard_from(connection.peer);
            self.poller
                .note_read(index, connection.inbound.is_mid_frame());
            self.follow_reading(core, index);
        }
        if backlog == 0 {
            return has_read;
        }
        self.write(core, index);
        let connection = self.connections.get(index);
        has_read || connection.is_none_or(|connection| connection.outbound.backlog() != backlog)
    }

    /// Goes on with a connection that may have been paused.
    pub(super) fn process(&mut self, core: &mut LndContext, index: u32) {
        let connection = &mut self.connections[index];
        let zc_acks = &mut self.peers[connection.peer.0].zc_acks;
        match connection.process(&mut self.io, core, zc_acks) {
            Ok(()) => self.follow_reading(core, index),
            Err(what) => self.broken(core, index, what.into()),
        }
    }

    #[inline]
    fn follow_reading(&mut self, core: &mut LndContext, index: u32) {
        let connection = &mut self.connections[index];
        if connection.inbound.wants_read() {
            self.poller.list(index, connection);
        }
        let peer = connection.peer;
        if !self.peers[peer.0].zc_acks.owed.is_empty() {
            self.acknowledge(core, peer);
        }
    }

    #[cold]
    fn serve_other(&mut self, core: &mut LndContext, index: u32) -> bool {
        if self.handshakes.get(index).is_some() {
            self.advance_active(core, index);
        } else if let Some(place) = self
            .port
            .listeners
            .iter()
            .position(|one| one.index() == index)
        {
            self.accept(core, place);
        } else if self.port.link.is_told_by(index) {
            self.check_link(core);
        } else {
            self.advance_passive(core, index);
        }
        true
    }
}
