//! The registered regions of the user's pool.

use ulnet_memory::{Pool, Region, RegionTable, Span};

use super::background::JobThread;
use super::device::{Device, Registration};
use super::sys;
use crate::FabricError;

/// What registers, and what deregisters.
type Means<'a> = (&'a Device, &'a mut JobThread);

#[derive(Debug)]
pub struct Regions {
    /// Dropped before the pool.
    table: RegionTable<(Region, Registration)>,
    /// Those that peers can write to.
    writable: RegionTable<Registration>,
    /// [`Pool::endings`] when the table was last pruned.
    endings: u64,
    access: u32,
    pool: Pool,
}

impl Regions {
    pub fn new(pool: &Pool, windows: bool) -> Self {
        let bind = if windows { sys::IBV_ACCESS_MW_BIND } else { 0 };
        Self {
            table: RegionTable::default(),
            writable: RegionTable::default(),
            endings: 0,
            access: sys::IBV_ACCESS_LOCAL_WRITE | bind,
            pool: pool.clone(),
        }
    }

    /// That allows no remote access: only an exposure does.
    #[inline]
    pub fn register(&mut self, with: Means<'_>, region: Region) -> Result<(), FabricError> {
        if !self.table.contains(region) {
            let registration = self.pin(with, region, self.access)?;
            self.table.insert(region, (region, registration));
        }
        Ok(())
    }

    pub fn register_writable(
        &mut self,
        with: Means<'_>,
        region: Region,
    ) -> Result<(), FabricError> {
        if !self.writable.contains(region) {
            let access = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
            let registration = self.pin(with, region, access)?;
            self.writable.insert(region, registration);
        }
        Ok(())
    }

    /// The key with which peers can write to all of the region that holds `span`.
    #[inline]
    pub fn key_of_region(&mut self, with: Means<'_>, span: Span) -> Result<u32, FabricError> {
        // The table may still have a region that has ended, at the same addresses.
        self.release_ended(with.1);
        if self.writable.holding(span).is_none() {
            let &(region, _) = self.table.holding(span).ok_or_else(|| outside(span))?;
            self.register_writable(with, region)?;
        }
        Ok(self
            .writable
            .holding(span)
            .ok_or_else(|| outside(span))?
            .rkey)
    }

    #[cold]
    fn pin(
        &mut self,
        (device, teardown): Means<'_>,
        region: Region,
        access: u32,
    ) -> Result<Registration, FabricError> {
        if !self.pool.pin(region) {
            return Err(FabricError::Unsupported(format!(
                "{region:?} is not part of this fabric's pool"
            )));
        }
        self.prune(teardown);
        // SAFETY: the device only touches spans lent to the fabric, whose buffers keep them mapped.
        let register = || unsafe { device.register(region.address, region.len, access) };
        register().or_else(|cause| {
            if !cause.is_shortage() {
                return Err(cause);
            }
            // What waits to be deregistered counts against the memlock limit.
            teardown.finish();
            register()
        })
    }

    /// Unpins adopted memory whose last buffer has gone, and regions that the pool has released.
    #[inline]
    pub fn release_ended(&mut self, teardown: &mut JobThread) {
        if self.endings != self.pool.endings() {
            self.prune(teardown);
        }
    }

    /// Only empty regions end, so nothing uses their registrations.
    #[cold]
    fn prune(&mut self, teardown: &mut JobThread) {
        self.endings = self.pool.endings();
        let has_ended = |region| !self.pool.has(region);
        let local = self.table.remove_if(has_ended).into_iter().map(|one| one.1);
        for registration in local.chain(self.writable.remove_if(has_ended)) {
            teardown.drop_later(registration);
        }
    }

    /// The registration that holds all of `span`, which must not be empty: some cards read a
    /// length of zero as 2 GiB.
    #[inline]
    pub fn holding(&self, span: Span) -> Result<&Registration, FabricError> {
        let found = self.table.holding(span).filter(|_| span.len > 0);
        found.map(|one| &one.1).ok_or_else(|| outside(span))
    }
}

#[cold]
fn outside(span: Span) -> FabricError {
    FabricError::Unsupported(format!(
        "{span:?} is empty or outside the registered regions"
    ))
}
