//! The mapping behind a pool: of a memory file, or private.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Birth, MemoryError, Pool, fork};

/// A pool's first bytes keep small pages, so that a node which needs little stays small.
const SMALL_PAGED_BYTES: usize = 4 << 20;

/// What kind of memory a pool has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// A memory file, which peers on shared memory can map.
    File,
    /// Transparent huge pages, which spare a card most of its address translations. By default Linux
    /// gives a memory file none.
    HugePages {
        /// The NUMA node to take them from, while it has any.
        node: Option<u32>,
    },
}

/// Pages cost nothing until they are touched.
#[derive(Debug)]
pub(crate) struct Arena {
    pub(crate) file: Option<OwnedFd>,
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
    /// Of `parts` of `part_len` bytes each.
    pub(crate) fn new(
        parts: usize,
        part_len: usize,
        backing: Backing,
    ) -> Result<Self, MemoryError> {
        let len = part_len.saturating_mul(parts);
        let Backing::HugePages { node } = backing else {
            return Self::of_file(len);
        };
        // Where overcommit is forbidden, only a file is charged as it is touched.
        let Ok(arena) = Self::map(None, 0, len) else {
            return Self::of_file(len);
        };
        for start in (0..len)
            .step_by(part_len)
            .filter(|_| part_len > SMALL_PAGED_BYTES)
        {
            arena.advise(start..start + SMALL_PAGED_BYTES, Advice::LinuxNoHugepage);
            arena.advise(
                start + SMALL_PAGED_BYTES..start + part_len,
                Advice::LinuxHugepage,
            );
        }
        node.inspect(|&node| arena.prefer(node));
        Ok(arena)
    }

    fn of_file(len: usize) -> Result<Self, MemoryError> {
        let need = len as u64;
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&max| max < need) {
            return Err(MemoryError::FileSizeLimit { limit, need });
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut id = [0; 8];
        getrandom(&mut id, GetRandomFlags::empty()).map_err(failed("name", len))?;
        let id = u64::from_ne_bytes(id);
        let file = fs::memfd_create(Pool::file_name(id), flags).map_err(failed("create", len))?;
        fs::ftruncate(&file, need).map_err(failed("size", len))?;
        // A peer that maps the file would fault if it shrank. There is no seal against writing,
        // since the kernel releases no page of a file that has one.
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        fs::fcntl_add_seals(&file, seals).map_err(failed("seal", len))?;
        Self::map(Some(file), id, len)
    }

    fn map(file: Option<OwnedFd>, id: u64, len: usize) -> Result<Self, MemoryError> {
        let (anywhere, access) = (ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let base = unsafe {
            match &file {
                Some(file) => mm::mmap(anywhere, len, access, MapFlags::SHARED, file, 0),
                None => mm::mmap_anonymous(
                    anywhere,
                    len,
                    access,
                    MapFlags::PRIVATE | MapFlags::NORESERVE,
                ),
            }
        };
        let base = base.and_then(|base| NonNull::new(base.cast()).ok_or(Errno::NOMEM));
        let base = base.map_err(failed("map", len))?;
        let arena = Self {
            file,
            base,
            len,
            id,
            birth: Birth::here(),
        };
        fork::watch(base.as_ptr().expose_provenance(), len).map_err(failed("protect", len))?;
        // A core dump would otherwise allocate and write every page.
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range is exactly the mapping made above, and its content is unchanged.
            unsafe { mm::madvise(base.as_ptr().cast(), len, advice) }
                .map_err(failed("protect", len))?;
        }
        Ok(arena)
    }

    /// A kernel without huge pages refuses, which changes nothing but speed.
    fn advise(&self, range: Range<usize>, page_size: Advice) {
        // SAFETY: the range lies in the mapping, and its content is unchanged.
        let _ = unsafe {
            mm::madvise(
                self.base.add(range.start).as_ptr().cast(),
                range.len(),
                page_size,
            )
        };
    }

    /// The same goes for one without NUMA, and for a container that forbids the call.
    fn prefer(&self, node: u32) {
        let mut nodes = vec![0 as libc::c_ulong; (node / libc::c_ulong::BITS) as usize + 1];
        nodes[(node / libc::c_ulong::BITS) as usize] = 1 << (node % libc::c_ulong::BITS);
        // The kernel reads one bit fewer than it is told.
        let bits = nodes.len() * libc::c_ulong::BITS as usize + 1;
        let (base, mode) = (self.base.as_ptr(), libc::MPOL_PREFERRED);
        // SAFETY: the range is the mapping, and the mask has that many bits.
        unsafe {
            libc::syscall(
                libc::SYS_mbind,
                base,
                self.len,
                mode,
                nodes.as_ptr(),
                bits,
                0,
            )
        };
    }

    /// Gives whole pages back to the kernel, which takes them out of every mapping of the file.
    ///
    /// # Safety
    /// They lie in the arena, and no buffer has any of their bytes.
    pub(crate) unsafe fn release(&self, pages: Range<usize>) {
        let advice = (self.file.as_ref()).map_or(Advice::LinuxDontNeed, |_| Advice::LinuxRemove);
        // SAFETY: the caller's promise. The pages stay mapped, and read as zeroes.
        // It fails on pages that the process has locked, which it then wants to keep.
        let _ = unsafe {
            let start = self.base.add(pages.start).as_ptr().cast();
            mm::madvise(start, pages.len(), advice)
        };
    }
}

fn failed(action: &'static str, size: usize) -> impl Fn(Errno) -> MemoryError {
    move |errno| MemoryError::System {
        action,
        size,
        source: errno.into(),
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
