//! The registered regions of the user's pool.

use ulnet_memory::{Pool, Region, RegionTable, Span};

use super::device::{Device, Registration};
use super::sys;
use crate::FabricError;

#[derive(Debug)]
pub struct Regions {
    /// Dropped before the pool.
    table: RegionTable<Registration>,
    /// [`Pool::endings`] when the table was last pruned.
    endings: u64,
    access: u32,
    pool: Pool,
}

impl Regions {
    /// No region allows remote access: only an exposure does.
    pub fn new(pool: &Pool, windows: bool) -> Self {
        let bind = if windows { sys::IBV_ACCESS_MW_BIND } else { 0 };
        Self {
            table: RegionTable::default(),
            endings: 0,
            access: sys::IBV_ACCESS_LOCAL_WRITE | bind,
            pool: pool.clone(),
        }
    }

    #[inline]
    pub fn register(&mut self, device: &Device, region: Region) -> Result<(), FabricError> {
        if self.table.contains(region) {
            Ok(())
        } else {
            self.add(device, region)
        }
    }

    #[cold]
    fn add(&mut self, device: &Device, region: Region) -> Result<(), FabricError> {
        if !self.pool.pin(region) {
            return Err(FabricError::Unsupported(format!(
                "{region:?} is not part of this fabric's pool"
            )));
        }
        self.prune();
        // SAFETY: the device only touches spans lent to the fabric, whose buffers keep them mapped.
        let registration = unsafe { device.register(region.address, region.len, self.access) }?;
        self.table.insert(region, registration);
        Ok(())
    }

    /// Unpins adopted memory whose last buffer has gone, and regions that the pool has released.
    #[inline]
    pub fn release_ended(&mut self) {
        if self.endings != self.pool.endings() {
            self.prune();
        }
    }

    /// Only empty regions end, so nothing uses their registrations.
    #[cold]
    fn prune(&mut self) {
        self.endings = self.pool.endings();
        self.table.retain(|region| self.pool.has(region));
    }

    /// The registration that holds all of `span`, which must not be empty: some cards read a
    /// length of zero as 2 GiB.
    #[inline]
    pub fn holding(&self, span: Span) -> Result<&Registration, FabricError> {
        let found = self.table.holding(span).filter(|_| span.len > 0);
        found.ok_or_else(|| outside(span))
    }
}

#[cold]
fn outside(span: Span) -> FabricError {
    FabricError::Unsupported(format!(
        "{span:?} is empty or outside the registered regions"
    ))
}
