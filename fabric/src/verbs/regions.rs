//! The registered regions of the user's pool.

use ulnet_memory::{Pool, Region, Span};

use super::device::{Device, Registration};
use super::sys;
use crate::FabricError;

#[derive(Debug)]
pub struct Regions {
    /// By [`Region::index`]. Dropped before the pool.
    table: Vec<Option<(Region, Registration)>>,
    access: u32,
    pool: Pool,
}

impl Regions {
    /// No region allows remote access: only an exposure does.
    pub fn new(pool: &Pool, windows: bool) -> Self {
        let bind = if windows { sys::IBV_ACCESS_MW_BIND } else { 0 };
        Self {
            table: Vec::new(),
            access: sys::IBV_ACCESS_LOCAL_WRITE | bind,
            pool: pool.clone(),
        }
    }

    #[inline]
    pub fn register(&mut self, device: &Device, region: Region) -> Result<(), FabricError> {
        match self.table.get(region.index as usize) {
            Some(Some((known, _))) if *known == region => Ok(()),
            _ => self.add(device, region),
        }
    }

    #[cold]
    fn add(&mut self, device: &Device, region: Region) -> Result<(), FabricError> {
        let index = region.index as usize;
        if self.pool.regions().nth(index) != Some(region) {
            return Err(FabricError::Unsupported(format!(
                "{region:?} is not part of this fabric's pool"
            )));
        }
        // The pool ends only empty regions, so nothing uses their registrations.
        for place in &mut self.table {
            place.take_if(|(known, _)| {
                self.pool.regions().nth(known.index as usize) != Some(*known)
            });
        }
        // SAFETY: we keep the pool mapped, and the device only touches spans lent to the fabric.
        let registration = unsafe { device.register(region.address, region.len, self.access) }?;
        if self.table.len() <= index {
            self.table.resize_with(index + 1, || None);
        }
        self.table[index] = Some((region, registration));
        Ok(())
    }

    /// The registration that holds all of `span`, which must not be empty: some cards read a
    /// length of zero as 2 GiB.
    #[inline]
    pub fn holding(&self, span: Span) -> Result<&Registration, FabricError> {
        match self.table.get(span.region as usize) {
            Some(Some((region, registration)))
                if span.len > 0
                    && contains(region.address, region.len, span.address, span.len as usize) =>
            {
                Ok(registration)
            }
            _ => Err(outside(span)),
        }
    }
}

#[inline]
fn contains(outer: u64, outer_len: usize, inner: u64, inner_len: usize) -> bool {
    inner >= outer && inner_len <= outer_len && inner - outer <= (outer_len - inner_len) as u64
}

#[cold]
fn outside(span: Span) -> FabricError {
    FabricError::Unsupported(format!(
        "{span:?} is empty or outside the registered regions"
    ))
}
