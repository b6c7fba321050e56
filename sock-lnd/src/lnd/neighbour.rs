//! A peer that has a connection or an attempt at one. It is forgotten with the last.

use std::collections::VecDeque;

use smallvec::SmallVec;
use ulnet_core::{Error, MessageId, Table, Time};

use crate::connection::Connection;
use crate::receipts::Receipts;
use crate::wire::Duty;

#[derive(Debug)]
pub(super) struct Neighbour {
    /// Established, and all to the same incarnation.
    pub(super) connections: SmallVec<[u32; 4]>,
    /// Our attempts that are under way or wait for another try.
    pub(super) attempts: u32,
    /// The end of the back-off that its first attempt waited for.
    pub(super) rests_until: Time,
    /// Whether messages go to the connections, rather than to `waiting`.
    pub(super) is_open: bool,
    pub(super) waiting: VecDeque<MessageId>,
    pub(super) receipts: Receipts,
    /// Simultaneous connects that we have refused.
    pub(super) races: u32,
    /// A kernel names us after our unprivileged port, and so would take a second connection for
    /// another process.
    pub(super) is_renamed: bool,
    /// Whether anything has come since the last keepalive was due.
    pub(super) was_heard: bool,
    pub(super) keepalive_due: Time,
    /// It has closed a connection. The others are read to their ends, or until this time.
    pub(super) ending: Option<(Error, Time)>,
}

impl Neighbour {
    pub(super) fn new(serial: u32) -> Self {
        Self {
            connections: SmallVec::new(),
            attempts: 0,
            rests_until: Time::default(),
            is_open: false,
            waiting: VecDeque::new(),
            receipts: Receipts::new(serial),
            races: 0,
            is_renamed: false,
            was_heard: false,
            keepalive_due: Time::NEVER,
            ending: None,
        }
    }

    pub(super) fn count(&self, all: &Table<Connection>, duty: Duty) -> usize {
        let own = self.connections.iter();
        own.filter(|&&index| all[index].duty == duty).count()
    }

    /// The least busy connection with this duty, or else the best of the others.
    #[inline]
    pub(super) fn choose(&self, all: &Table<Connection>, duty: Duty) -> u32 {
        let unfitness = |&index: &u32| {
            let connection = &all[index];
            let is_other = connection.duty != duty;
            let carries_acks = connection.duty == Duty::BulkIn;
            (is_other, carries_acks, connection.outbound.backlog())
        };
        let best = self.connections.iter().copied().min_by_key(unfitness);
        best.expect("the peer is connected")
    }
}
