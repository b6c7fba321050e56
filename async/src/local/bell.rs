//! The waker of the future that a local node runs.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use futures_util::task::AtomicWaker;

thread_local! {
    /// The address of the bell whose node this thread is polling.
    static HEARD: Cell<usize> = const { Cell::new(0) };
}

/// A wake from within the node's own poll only sets a flag. Any other goes on to the executor.
#[derive(Default)]
pub(super) struct Bell {
    /// Only the node's thread touches it.
    rung_here: AtomicBool,
    rung_elsewhere: AtomicBool,
    executor: AtomicWaker,
}

/// Lasts for one poll of the node.
pub(super) struct Listening(usize);

impl Bell {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Names the node's task. It comes before a look at the bell.
    pub(super) fn register(&self, executor: &Waker) {
        self.executor.register(executor);
    }

    pub(super) fn listen(&self) -> Listening {
        Listening(HEARD.replace(self.address()))
    }

    /// Has the node polled, but not its future.
    pub(super) fn wake_executor(&self) {
        self.executor.wake();
    }

    #[inline]
    pub(super) fn is_rung(&self) -> bool {
        self.rung_here.load(Ordering::Relaxed) || self.rung_elsewhere.load(Ordering::Relaxed)
    }

    /// Whether it has been rung since the last time.
    #[inline]
    pub(super) fn take(&self) -> bool {
        let here = self.rung_here.load(Ordering::Relaxed);
        self.rung_here.store(false, Ordering::Relaxed);
        let elsewhere = self.rung_elsewhere.load(Ordering::Relaxed)
            && self.rung_elsewhere.swap(false, Ordering::Acquire);
        here || elsewhere
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if HEARD.get() == self.address() {
            return self.rung_here.store(true, Ordering::Relaxed);
        }
        // A swap, so that `take` also sees what came before the earlier of two wakes.
        self.rung_elsewhere.swap(true, Ordering::AcqRel);
        self.executor.wake();
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        HEARD.set(self.0);
    }
}
