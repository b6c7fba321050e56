//! Counts a thread's heap allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static BYTES_HELD: Cell<isize> = const { Cell::new(0) };
}

/// A test binary installs this with `#[global_allocator]`.
#[derive(Debug)]
pub struct Counting;

fn count(layout: Layout) {
    ALLOCATIONS.set(ALLOCATIONS.get() + 1);
    BYTES_HELD.set(BYTES_HELD.get() + layout.size() as isize);
}

// SAFETY: the system's allocator does the work. The provided `realloc` calls `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    // The provided one touches every page, and tests offer gigabytes that they never use.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        BYTES_HELD.set(BYTES_HELD.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

/// How often `work` allocates on this thread.
pub fn during(work: impl FnOnce()) -> u64 {
    let idle = ALLOCATIONS.get();
    drop(std::hint::black_box(Box::new(0)));
    let before = ALLOCATIONS.get();
    assert!(before > idle, "the counting allocator is not installed");
    work();
    ALLOCATIONS.get() - before
}

/// How many more bytes `work` frees on this thread than it allocates.
pub fn freed_by(work: impl FnOnce()) -> isize {
    let before = BYTES_HELD.get();
    during(work);
    before - BYTES_HELD.get()
}
