//! Maps memory files, once sure that touching them cannot fault.

use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::fs::{self, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use ulnet_memory::RawBytes;

use crate::FabricError;

/// A shared mapping of a whole memory file.
#[derive(Debug)]
pub struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and only hands out raw addresses.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(file: BorrowedFd<'_>, access: ProtFlags) -> Result<Self, FabricError> {
        let len = fixed_size(file)?;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let base = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) }
            .map_err(FabricError::system("map shared memory"))?;
        let mapping = Self {
            base: base.cast(),
            len,
        };
        // A core dump would otherwise allocate and write every page of the sparse file.
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range is exactly the mapping made above, and its content is unchanged.
            unsafe { mm::madvise(base, len, advice) }
                .map_err(FabricError::system("protect shared memory"))?;
        }
        Ok(mapping)
    }

    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    #[inline]
    pub fn bytes(&self) -> RawBytes<'_> {
        // SAFETY: the file cannot shrink, and stays mapped while `self` is borrowed.
        unsafe { RawBytes::new(self.base, self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every view borrows the mapping. A failure is only a leak.
        let _ = unsafe { mm::munmap(self.base.cast(), self.len) };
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
