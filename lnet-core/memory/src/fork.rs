//! What a forked child finds of its parent's pools.
//!
//! A pool is left out of the child, which must neither change the parent's bytes nor see them change.
//! Its buffers can still be reached there, so a fork handler puts private zeroes in its place.
//! A fork concerns the whole process, which is why this state is global.

use std::cell::UnsafeCell;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// The forks between the first process that had a pool and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);
/// What installing them returned.
static HANDLERS: OnceLock<i32> = OnceLock::new();
static ARENAS: Arenas = Arenas {
    is_locked: AtomicBool::new(false),
    ranges: UnsafeCell::new(Vec::new()),
};

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub struct Birth(u64);

impl Birth {
    /// This process.
    pub fn here() -> Self {
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this process is a fork of that one. It costs one load.
    #[inline(always)]
    pub fn is_inherited(self) -> bool {
        FORKS.load(Ordering::Relaxed) != self.0
    }
}

/// Addresses and lengths. The lock is held across a fork, which no guard can do.
struct Arenas {
    is_locked: AtomicBool,
    ranges: UnsafeCell<Vec<(usize, usize)>>,
}

// SAFETY: `ranges` is used only under the lock.
unsafe impl Sync for Arenas {}

fn lock() {
    while ARENAS.is_locked.swap(true, Ordering::Acquire) {
        std::thread::yield_now();
    }
}

extern "C" fn unlock() {
    ARENAS.is_locked.store(false, Ordering::Release);
}

/// After `ibv_fork_init`, libibverbs lets children inherit each range that it deregisters.
extern "C" fn prepare() {
    lock();
    // SAFETY: the lock is held.
    for &(address, len) in unsafe { &*ARENAS.ranges.get() } {
        let start = ptr::with_exposed_provenance_mut(address);
        // SAFETY: the range is an arena's mapping, and its content is unchanged.
        let _ = unsafe { mm::madvise(start, len, Advice::LinuxDontFork) };
    }
}

extern "C" fn enter_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
    // SAFETY: the lock was taken before the fork.
    for (address, len) in unsafe { (*ARENAS.ranges.get()).drain(..) } {
        let start = ptr::with_exposed_provenance_mut(address);
        // SAFETY: it replaces nothing. It fails only where overcommit is forbidden.
        let _ = unsafe { mm::mmap_anonymous(start, len, access, flags) };
    }
    unlock();
}

fn edit(change: impl FnOnce(&mut Vec<(usize, usize)>)) {
    lock();
    // SAFETY: the lock is held.
    change(unsafe { &mut *ARENAS.ranges.get() });
    unlock();
}

/// Has a mapping that children do not inherit replaced in them.
pub(crate) fn watch(address: usize, len: usize) -> Result<(), Errno> {
    // SAFETY: the handlers make only calls that are allowed in a child.
    let install =
        || unsafe { libc::pthread_atfork(Some(prepare), Some(unlock), Some(enter_child)) };
    match *HANDLERS.get_or_init(install) {
        0 => edit(|ranges| ranges.push((address, len))),
        errno => return Err(Errno::from_raw_os_error(errno)),
    }
    Ok(())
}

pub(crate) fn forget(address: usize) {
    edit(|ranges| {
        ranges.retain(|&(other, _)| other != address);
        // A leak checker finds nothing once the last pool is gone.
        ranges.shrink_to_fit();
    });
}
