//! The fabrics' mappings: of memory files, once sure that touching them cannot fault, and anonymous.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::fs::{self, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use ulnet_memory::RawBytes;

use crate::FabricError;

/// Pages that a forked child does not inherit.
#[derive(Debug)]
pub struct Mapping {
    base: *mut c_void,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and only hands out raw addresses.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// A shared mapping of a whole memory file.
    pub fn of_file(file: BorrowedFd<'_>, access: ProtFlags) -> Result<Self, FabricError> {
        let len = fixed_size(file)?;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let base = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) }
            .map_err(FabricError::system("map shared memory"))?;
        let mapping = Self { base, len };
        // A core dump would otherwise allocate and write every page of the sparse file.
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range is exactly the mapping made above, and its content is unchanged.
            unsafe { mm::madvise(base, len, advice) }
                .map_err(FabricError::system("protect shared memory"))?;
        }
        Ok(mapping)
    }

    /// Private zeroed pages, for a card to pin.
    pub fn anonymous(len: usize) -> rustix::io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        let mapping = Self { base, len };
        // Copy-on-write after a fork would part us from the pinned pages on older kernels.
        // SAFETY: the range is exactly the mapping, and its content is unchanged.
        unsafe { mm::madvise(base, len, Advice::LinuxDontFork) }?;
        Ok(mapping)
    }

    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base.cast()
    }

    #[inline]
    pub fn bytes(&self) -> RawBytes<'_> {
        // SAFETY: the memory cannot shrink, and stays mapped while `self` is borrowed.
        unsafe { RawBytes::new(self.base(), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every view borrows the mapping. Pages that a card failed to deregister stay pinned
        // and are never reused, so a late write harms nothing. A failure is only a leak.
        let _ = unsafe { mm::munmap(self.base, self.len) };
    }
}

/// The size of a file that cannot shrink. Huge pages are refused, as a fault in them can fail.
fn fixed_size(file: BorrowedFd<'_>) -> Result<usize, FabricError> {
    let sealed = fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    let plain = fs::fstatfs(file).is_ok_and(|fs| fs.f_type as u64 == libc::TMPFS_MAGIC as u64);
    let size = fs::fstat(file)
        .ok()
        .and_then(|stat| usize::try_from(stat.st_size).ok());
    size.filter(|&size| sealed && plain && size > 0)
        .ok_or_else(|| {
            FabricError::Violation("it shared something other than a sealed memory file".into())
        })
}

/// Zeroed pages that are unmapped when this is dropped. So a key that outlasts them reaches nothing
/// that the process uses, as it would in the heap or a pool.
#[derive(Debug)]
pub struct OwnPages(Mapping);

impl OwnPages {
    /// Of `len` bytes.
    pub fn new(len: usize) -> Result<Self, FabricError> {
        let mapping = Mapping::anonymous(len).map_err(FabricError::system("map a bounce buffer"));
        mapping.map(Self)
    }
}

impl AsMut<[u8]> for OwnPages {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is private, writable and ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.0.base(), self.0.len) }
    }
}
