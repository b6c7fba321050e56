//! The waker of the future that a local node runs.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use futures_util::task::AtomicWaker;

thread_local! {
    /// The address of the flag whose node this thread is polling.
    static POLLED: Cell<usize> = const { Cell::new(0) };
}

/// A wake from within the node's own poll only sets a flag. Any other goes on to the executor.
#[derive(Default)]
pub(super) struct WakeFlag {
    /// Only the node's thread touches it.
    woken_here: AtomicBool,
    woken_elsewhere: AtomicBool,
    executor: AtomicWaker,
}

/// Lasts for one poll of the node.
pub(super) struct Polling(usize);

impl WakeFlag {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Names the node's task. It comes before a look at the flag.
    pub(super) fn register(&self, executor: &Waker) {
        self.executor.register(executor);
    }

    pub(super) fn begin_poll(&self) -> Polling {
        Polling(POLLED.replace(self.address()))
    }

    /// Has the node polled, but not its future.
    pub(super) fn wake_executor(&self) {
        self.executor.wake();
    }

    #[inline]
    pub(super) fn is_set(&self) -> bool {
        self.woken_here.load(Ordering::Relaxed) || self.woken_elsewhere.load(Ordering::Relaxed)
    }

    /// Whether it has been set since the last time.
    #[inline]
    pub(super) fn take(&self) -> bool {
        let here = self.woken_here.load(Ordering::Relaxed);
        self.woken_here.store(false, Ordering::Relaxed);
        let elsewhere = self.woken_elsewhere.load(Ordering::Relaxed)
            && self.woken_elsewhere.swap(false, Ordering::Acquire);
        here || elsewhere
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if POLLED.get() == self.address() {
            return self.woken_here.store(true, Ordering::Relaxed);
        }
        // A swap, so that `take` also sees what came before the earlier of two wakes.
        self.woken_elsewhere.swap(true, Ordering::AcqRel);
        self.executor.wake();
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        POLLED.set(self.0);
    }
}
