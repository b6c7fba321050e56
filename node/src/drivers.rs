//! A worker's LNDs together: giving them work, flushing them, and making memory usable by them all.

use std::ops::{Deref, DerefMut};

use ulnet_core::{Core, Error, ErrorKind, Lnd, Loopback, NiId, PeerId, Sent, Shortcut, error};
use ulnet_memory::{Buffer, Memory, MemoryError, Pool, Region};

use crate::fork;
use crate::interface::Driver;

/// It dereferences to the interfaces other than the loopback one, oldest first.
#[derive(Default)]
pub(crate) struct Drivers {
    pub(crate) loopback: Loopback,
    drivers: Vec<Driver>,
    flushing: Flushing,
}

/// What has been done for the work that the LNDs were last given.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Flushing {
    Due,
    Light,
    #[default]
    Done,
}

impl Drivers {
    /// Has the LNDs take all the core's work.
    #[inline(always)]
    pub(crate) fn transmit(&mut self, core: &mut Core) {
        if core.has_work() {
            self.transmit_all(core);
        }
    }

    #[inline(never)]
    fn transmit_all(&mut self, core: &mut Core) {
        while let Some(ni) = core.pending_ni() {
            match self.drivers.iter_mut().find(|driver| driver.ni == ni) {
                Some(driver) => driver.lnd.transmit(core),
                None => self.loopback.transmit(core),
            }
            self.flushing = Flushing::Due;
        }
    }

    #[inline(always)]
    pub(crate) fn send_now(&mut self, core: &mut Core, shortcut: &Shortcut<'_>) -> bool {
        let Some(driver) = self.drivers.iter_mut().find(|one| one.ni == shortcut.ni) else {
            return false;
        };
        let sent = driver.lnd.send_now(core, shortcut);
        self.flushing = match sent {
            Sent::Left if self.flushing != Flushing::Due => Flushing::Light,
            _ => Flushing::Due,
        };
        sent != Sent::No
    }

    pub(crate) fn await_backlog(&mut self, ni: NiId, peer: PeerId) -> bool {
        let driver = self.drivers.iter_mut().find(|one| one.ni == ni);
        driver.is_some_and(|one| one.lnd.await_backlog(peer))
    }

    /// The oldest interface on an address listens for all, so the next takes over from one that was at `index`.
    pub(crate) fn pass_port_on(&mut self, index: usize, removed: Driver) {
        let (nid, did_listen) = (removed.nid, removed.listener.is_none());
        drop(removed);
        let oldest = self.iter().position(|one| one.nid.shares_address(nid));
        if let Some(next) = oldest.filter(|&next| did_listen && next >= index)
            && let Err(cause) = self[next].lnd.listen()
        {
            tracing::error!("no peer can connect to {}: {cause}", self[next].nid);
        }
    }

    /// They may have something to push out.
    #[inline]
    pub(crate) fn need_flush(&mut self) {
        self.flushing = Flushing::Due;
    }

    #[inline(always)]
    pub(crate) fn flush(&mut self) {
        if std::mem::replace(&mut self.flushing, Flushing::Done) != Flushing::Done {
            self.drivers.iter_mut().for_each(|one| one.lnd.flush());
        }
    }

    #[inline(always)]
    pub(crate) fn flush_lightly(&mut self) {
        if self.flushing == Flushing::Due {
            self.flushing = Flushing::Light;
            self.drivers
                .iter_mut()
                .for_each(|one| one.lnd.flush_lightly());
        }
    }

    pub(crate) fn register(&mut self, region: Region) -> Result<(), Error> {
        (self.drivers.iter_mut()).try_for_each(|one| one.lnd.register(region))
    }

    /// Registers the regions in which other workers made `memory`, unless that has been done.
    #[inline]
    pub(crate) fn register_siblings(&mut self, pool: &Pool, memory: &Memory) -> Result<(), Error> {
        if memory.buffers().iter().all(|buffer| pool.owns(buffer)) || pool.is_inherited() {
            return Ok(());
        }
        (pool.siblings_regions(memory)).try_for_each(|region| self.register(region))
    }

    /// A zeroed buffer that every interface can use.
    pub(crate) fn allocate(&mut self, pool: &Pool, len: usize) -> Result<Buffer, Error> {
        let mut buffer = self.reserve(pool, len)?;
        buffer.fill(0);
        Ok(buffer)
    }

    /// The same, with the bytes that their last user left.
    pub(crate) fn reserve(&mut self, pool: &Pool, len: usize) -> Result<Buffer, Error> {
        let buffer = pool.reserve(len).map_err(|cause| match cause {
            MemoryError::TooLong(_) => error(ErrorKind::InvalidInput, cause),
            MemoryError::Inherited => fork::inherited(),
            _ => error(ErrorKind::Exhausted, cause),
        })?;
        if let Err(cause) = self.register(pool.region_of(&buffer)) {
            pool.retract(buffer);
            return Err(cause);
        }
        Ok(buffer)
    }
}

impl Deref for Drivers {
    type Target = Vec<Driver>;

    #[inline]
    fn deref(&self) -> &Vec<Driver> {
        &self.drivers
    }
}

impl DerefMut for Drivers {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<Driver> {
        &mut self.drivers
    }
}
