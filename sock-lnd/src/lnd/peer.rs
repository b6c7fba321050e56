//! A peer that has a connection or an attempt at one. It is forgotten with the last.

use smallvec::SmallVec;
use ulnet_core::{Error, Table, Time};

use crate::connection::Connection;
use crate::wire::ConnType;
use crate::zc_acks::ZcAcks;

#[derive(Debug)]
pub(super) struct PeerNi {
    /// Established, and all to the same incarnation.
    pub(super) connections: SmallVec<[u32; 4]>,
    /// Whether messages go to the connections, rather than wait.
    pub(super) is_open: bool,
    pub(super) zc_acks: ZcAcks,
    /// Simultaneous connects that we have refused.
    pub(super) races: u32,
    /// A kernel names us after our unprivileged port, and so would take a second connection for
    /// another process.
    pub(super) is_renamed: bool,
    /// Whether anything has come since the last keepalive was due.
    pub(super) has_received: bool,
    pub(super) keepalive_due: Time,
    /// It has closed a connection. The others are read to their ends, or until this time.
    pub(super) ending: Option<(Error, Time)>,
}

impl PeerNi {
    pub(super) fn new(serial: u32) -> Self {
        Self {
            connections: SmallVec::new(),
            is_open: false,
            zc_acks: ZcAcks::new(serial),
            races: 0,
            is_renamed: false,
            has_received: false,
            keepalive_due: Time::NEVER,
            ending: None,
        }
    }

    pub(super) fn count(&self, all: &Table<Connection>, conn_type: ConnType) -> usize {
        let own = self.connections.iter();
        own.filter(|&&index| all[index].conn_type == conn_type)
            .count()
    }

    /// The least busy connection of this type, or else the best of the others.
    #[inline]
    pub(super) fn choose(&self, all: &Table<Connection>, conn_type: ConnType) -> u32 {
        let unfitness = |&index: &u32| {
            let connection = &all[index];
            let is_other = connection.conn_type != conn_type;
            let carries_acks = connection.conn_type == ConnType::BulkIn;
            (is_other, carries_acks, connection.outbound.backlog())
        };
        let best = self.connections.iter().copied().min_by_key(unfitness);
        best.expect("the peer is connected")
    }
}
