//! Registered memory of the fabric's own, outside the user's pool.

use std::time::Duration;

use super::device::{Device, Registration};
use super::sys;
use crate::FabricError;
use crate::costs::{PAGE, SAMPLE_PAGES, best_time};
use crate::mapping::Mapping;

/// Whole zeroed pages, reached only by address.
#[derive(Debug)]
pub struct Pinned {
    // Deregistered before it is unmapped.
    registration: Registration,
    mapping: Mapping,
}

impl Pinned {
    pub fn new(device: &Device, len: usize, access: u32) -> Result<Self, FabricError> {
        let len = len.max(1).next_multiple_of(rustix::param::page_size());
        let mapping =
            Mapping::anonymous(len).map_err(FabricError::system("map message buffers"))?;
        let address = mapping.base().expose_provenance() as u64;
        // SAFETY: the mapping outlives the registration, and we make no reference to it.
        let registration = unsafe { device.register(address, len, access) }?;
        Ok(Self {
            registration,
            mapping,
        })
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.mapping.base().addr() as u64
    }

    #[inline]
    pub fn lkey(&self) -> u32 {
        self.registration.lkey
    }
}

/// Asks for relaxed ordering from now on, unless the device takes only registrations without it, as
/// with rdma-core before 28.
pub fn relax_ordering(device: &mut Device) {
    device.ordering = sys::IBV_ACCESS_RELAXED_ORDERING;
    if let Err(FabricError::System { source, .. }) =
        Pinned::new(device, 1, sys::IBV_ACCESS_LOCAL_WRITE)
        && matches!(source.raw_os_error(), Some(libc::EINVAL | libc::EOPNOTSUPP))
    {
        device.ordering = 0;
    }
}

/// How long it takes to register and deregister one page, and [`SAMPLE_PAGES`] more. `None` if the
/// device refuses even so few.
pub fn pinning_times(device: &Device) -> Option<[Duration; 2]> {
    let mapping = Mapping::anonymous((1 + SAMPLE_PAGES) * PAGE).ok()?;
    let (address, mut refused) = (mapping.base().expose_provenance() as u64, false);
    let times = [PAGE, mapping.bytes().len()].map(|len| {
        // SAFETY: the mapping outlives the registration, and we make no reference to it.
        let register = || unsafe { device.register(address, len, sys::IBV_ACCESS_LOCAL_WRITE) };
        best_time(|| refused |= register().is_err())
    });
    (!refused).then_some(times)
}
