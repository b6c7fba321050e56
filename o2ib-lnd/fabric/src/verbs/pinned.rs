//! Registered memory of the fabric's own, outside the user's pool.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::device::{Device, Registration};
use super::sys;
use crate::FabricError;
use crate::costs::{PAGE, SAMPLE_PAGES, best_time};

/// Whole zeroed pages, reached only by address.
#[derive(Debug)]
pub struct Pinned {
    // Deregistered before it is unmapped.
    registration: Registration,
    mapping: Mapping,
}

#[derive(Debug)]
struct Mapping {
    address: usize,
    len: usize,
}

impl Pinned {
    pub fn new(device: &Device, len: usize, access: u32) -> Result<Self, FabricError> {
        let len = len.max(1).next_multiple_of(rustix::param::page_size());
        let mapping = Mapping::new(len).map_err(FabricError::system("map message buffers"))?;
        // SAFETY: the mapping outlives the registration, and we make no reference to it.
        let registration = unsafe { device.register(mapping.address as u64, len, access) }?;
        Ok(Self {
            registration,
            mapping,
        })
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.mapping.address as u64
    }

    #[inline]
    pub fn lkey(&self) -> u32 {
        self.registration.lkey
    }
}

/// What [`SAMPLE_PAGES`] more pages add to registering and deregistering. Without end if the
/// device refuses even so few.
pub fn pinning_time(device: &Device) -> Duration {
    let Ok(mapping) = Mapping::new((1 + SAMPLE_PAGES) * PAGE) else {
        return Duration::MAX;
    };
    let (address, mut refused) = (mapping.address as u64, false);
    let [one, all] = [PAGE, mapping.len].map(|len| {
        // SAFETY: the mapping outlives the registration, and we make no reference to it.
        let register = || unsafe { device.register(address, len, sys::IBV_ACCESS_LOCAL_WRITE) };
        best_time(|| refused |= register().is_err())
    });
    if refused {
        Duration::MAX
    } else {
        all.saturating_sub(one)
    }
}

impl Mapping {
    fn new(len: usize) -> rustix::io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        let mapping = Self {
            address: start.expose_provenance(),
            len,
        };
        // Copy-on-write after a fork would part us from the pinned pages on older kernels.
        // SAFETY: the range is exactly the mapping, and its content is unchanged.
        unsafe { mm::madvise(start, len, Advice::LinuxDontFork) }?;
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let start: *mut c_void = ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: nothing points into the mapping. If deregistering failed, the pages stay pinned
        // and are never reused, so a late write harms nothing.
        let _ = unsafe { mm::munmap(start, self.len) };
    }
}
