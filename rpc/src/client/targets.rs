//! The servers that a client has lately called.

use foldhash::HashMap;
use slab::Slab;
use ulnet::{Error, ErrorKind, Node, Time};

use super::io::Io;
use super::spec::Address;
use super::target::Target;
use crate::SESSION_LIFE;
use crate::endpoint::Token;

#[derive(Debug, Default)]
pub(super) struct Targets {
    targets: Slab<Target>,
    indices: HashMap<Address, u32>,
    /// Most calls go where the last one went.
    latest: u32,
    /// Those that have had events, and must be settled.
    touched: Vec<u32>,
    swept_at: Time,
}

impl Targets {
    pub(super) fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    /// Makes a target if there is none.
    #[inline]
    pub(super) fn index_of(&mut self, address: Address) -> Result<u32, Error> {
        if self
            .get_mut(self.latest)
            .is_none_or(|latest| latest.address != address)
        {
            self.latest = self.look_up(address)?;
        }
        Ok(self.latest)
    }

    fn look_up(&mut self, address: Address) -> Result<u32, Error> {
        if let Some(&index) = self.indices.get(&address) {
            return Ok(index);
        }
        if self.targets.len() >= Token::TARGETS {
            let text = format_args!(
                "the client has called {} servers within a minute",
                Token::TARGETS
            );
            return Err(Error::new(ErrorKind::Exhausted, text).before_running());
        }
        let index = self.targets.vacant_key() as u32;
        self.targets.insert(Target::new(address, index));
        self.indices.insert(address, index);
        Ok(index)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut Target> {
        self.targets.get_mut(index as usize)
    }

    /// The target with an index that [`index_of`](Self::index_of) has just given.
    #[inline]
    pub(super) fn at(&mut self, index: u32) -> &mut Target {
        &mut self.targets[index as usize]
    }

    /// The target that an event or message is for.
    #[inline]
    pub(super) fn touch(&mut self, index: u32) -> Option<&mut Target> {
        let target = self.targets.get_mut(index as usize)?;
        if self.touched.last() != Some(&index) {
            self.touched.push(index);
        }
        Some(target)
    }

    #[inline]
    pub(super) fn settle_touched(&mut self, node: &mut Node, io: &mut Io) {
        while let Some(index) = self.touched.pop() {
            self.targets[index as usize].settle((node, io));
        }
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Target> {
        self.targets.iter_mut().map(|(_, target)| target)
    }

    /// Does what is due for each, and sets the timer again.
    pub(super) fn expire(&mut self, node: &mut Node, io: &mut Io) {
        let now = node.time();
        for target in self.iter_mut() {
            let due = target.expire((node, io), now);
            io.endpoint.wake_by(node, due);
        }
        self.close_stale(node, now);
    }

    /// Forgets the servers that it has not called for a while.
    pub(super) fn close_stale(&mut self, node: &mut Node, now: Time) {
        if now < self.swept_at + SESSION_LIFE / 8 {
            return;
        }
        self.swept_at = now;
        let stale = self.targets.iter().filter(|(_, one)| one.is_stale(now));
        for index in stale.map(|(index, _)| index).collect::<Vec<_>>() {
            let target = self.targets.remove(index);
            self.indices.remove(&target.address);
            target.close(node);
        }
    }
}
