//! The state of a connection, and the table of them.

use std::net::SocketAddrV4;

use super::cm::Id;
use super::completions::Completion;
use super::queues::{Queues, too_much};
use super::work_id::{Handle, MAX_SLOTS};
use crate::{ConnectStep, FabricError};

#[derive(Debug)]
pub struct Connection {
    pub queues: Queues,
    pub id: Id,
    /// Present on the side that connected.
    pub active: Option<ActiveConnect>,
    pub health: Health,
    /// Whether `Established` has been reported.
    pub announced: bool,
    /// Messages that overtook the acceptor's private data, as they can on iWARP.
    pub early: Vec<Completion>,
    /// Whether `room` has refused since the last completion.
    pub wants_room: bool,
    /// Whether it is on the list for `flush`.
    pub listed: bool,
    /// Whether a message has left in this turn, so that later ones wait for company.
    pub sent_this_turn: bool,
}

/// What it takes to connect, or to try again.
#[derive(Clone, Debug)]
pub struct ActiveConnect {
    pub to: SocketAddrV4,
    pub private_data: Vec<u8>,
    pub stale_retries: u32,
    pub step: ConnectStep,
}

#[derive(Debug)]
pub enum Health {
    Sound,
    /// Stopped, with earlier completions still to report. The cause may not be known yet.
    Failing(Option<FabricError>),
    /// Its last event is out, or on its way.
    Ended,
}

impl Connection {
    pub fn new(queues: Queues, id: Id, active: Option<ActiveConnect>) -> Self {
        Self {
            queues,
            id,
            active,
            health: Health::Sound,
            announced: false,
            early: Vec::new(),
            wants_room: false,
            listed: false,
            sent_this_turn: false,
        }
    }

    #[inline]
    pub fn is_sound(&self) -> bool {
        matches!(self.health, Health::Sound)
    }
}

/// Connections by slot, which is their [`Qp`](crate::Qp).
#[derive(Debug, Default)]
pub struct Table {
    slots: Vec<Option<Box<Connection>>>,
    vacant: Vec<Handle>,
}

impl Table {
    /// The handle that the next connection must have.
    pub fn next_handle(&mut self) -> Result<Handle, FabricError> {
        if let Some(&handle) = self.vacant.last() {
            return Ok(handle);
        }
        let slot = self.slots.len() as u32;
        if slot == MAX_SLOTS {
            return Err(too_much("connections", u64::from(slot) + 1, slot.into()));
        }
        self.slots.push(None);
        self.vacant.push(Handle::first(slot));
        Ok(Handle::first(slot))
    }

    /// Skips the next handle's generation, which a failed attempt may have left in completions.
    pub fn skip_handle(&mut self) {
        if let Some(handle) = self.vacant.last_mut() {
            *handle = handle.successor();
        }
    }

    pub fn insert(&mut self, connection: Connection) {
        let handle = connection.queues.handle;
        assert_eq!(self.vacant.pop(), Some(handle));
        self.slots[handle.slot as usize] = Some(Box::new(connection));
    }

    pub fn remove(&mut self, slot: u32) -> Option<Box<Connection>> {
        let connection = self.slots.get_mut(slot as usize)?.take()?;
        self.vacant.push(connection.queues.handle.successor());
        Some(connection)
    }

    #[inline]
    pub fn at(&mut self, slot: u32) -> Option<&mut Connection> {
        self.slots.get_mut(slot as usize)?.as_deref_mut()
    }

    /// The connection, unless it has been closed since the handle was made.
    #[inline]
    pub fn get(&mut self, handle: Handle) -> Option<&mut Connection> {
        self.at(handle.slot)
            .filter(|connection| connection.queues.handle == handle)
    }

    pub fn slot_count(&self) -> u32 {
        self.slots.len() as u32
    }
}
