//! The memory file behind a pool, and its mapping.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Birth, MemoryError, Pool, fork};

/// A shared mapping of a whole memory file. Pages cost nothing until they are touched.
#[derive(Debug)]
pub(crate) struct Arena {
    pub(crate) file: OwnedFd,
    pub(crate) base: NonNull<u8>,
    pub(crate) len: usize,
    pub(crate) id: u64,
    pub(crate) birth: Birth,
}

// SAFETY: the arena only hands out its address; buffers decide who may touch which bytes.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    pub(crate) fn new(len: usize) -> Result<Self, MemoryError> {
        let need = len as u64;
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&max| max < need) {
            return Err(MemoryError::FileSizeLimit { limit, need });
        }
        let failed = |action| {
            move |errno: Errno| MemoryError::System {
                action,
                size: len,
                source: errno.into(),
            }
        };
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut id = [0; 8];
        getrandom(&mut id, GetRandomFlags::empty()).map_err(failed("name"))?;
        let id = u64::from_ne_bytes(id);
        let file = fs::memfd_create(Pool::file_name(id), flags).map_err(failed("create"))?;
        fs::ftruncate(&file, need).map_err(failed("size"))?;

        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let base = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, &file, 0) }
            .map_err(failed("map"))?;
        let base = NonNull::new(base.cast()).ok_or(failed("map")(Errno::NOMEM))?;
        let arena = Self {
            file,
            base,
            len,
            id,
            birth: Birth::here(),
        };
        fork::watch(base.as_ptr().expose_provenance(), len).map_err(failed("protect"))?;

        // A core dump would otherwise allocate and write every page of the sparse file.
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range is exactly the mapping made above, and its content is unchanged.
            unsafe { mm::madvise(base.as_ptr().cast(), len, advice) }.map_err(failed("protect"))?;
        }
        // A peer that maps the file would fault if it shrank. There is no seal against writing,
        // since the kernel releases no page of a file that has one.
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        fs::fcntl_add_seals(&arena.file, seals).map_err(failed("seal"))?;
        Ok(arena)
    }

    /// Gives whole pages back to the kernel, which takes them out of every mapping of the file.
    ///
    /// # Safety
    /// They lie in the arena, and no buffer has any of their bytes.
    pub(crate) unsafe fn release(&self, pages: Range<usize>) {
        // SAFETY: the caller's promise. The pages stay mapped, and read as zeroes.
        // It fails on pages that the process has locked, which it then wants to keep.
        let _ = unsafe {
            let start = self.base.add(pages.start).as_ptr().cast();
            mm::madvise(start, pages.len(), Advice::LinuxRemove)
        };
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // The range may be another mapping's, if the fork handler could not fill it.
        if self.birth.is_inherited() {
            return;
        }
        fork::forget(self.base.addr().get());
        // SAFETY: no buffer is left. A stopped peer that maps the file would keep its pages.
        unsafe { self.release(0..self.len) };
        // SAFETY: every buffer holds the arena alive, so nothing points into the mapping now.
        // A failure leaves the mapping in place, which is only a leak.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.len) };
    }
}
