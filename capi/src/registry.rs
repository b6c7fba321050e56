//! The process's nodes: the only state that is global, since a freed handle must be checked
//! against something that outlives it.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError, RwLock, TryLockError};

use ulnet::Waker;

use crate::error::{
    Result, ULNET_E_BAD_HANDLE, ULNET_E_BUSY, ULNET_E_EXHAUSTED, ULNET_E_INTERNAL, ULNET_OK,
    failure, guard,
};
use crate::handle::{bad_handle, random, ulnet_node_t};
use crate::state::State;

pub const ULNET_MAX_NODES: usize = 1024;

const FREE: u64 = 0;
/// Being filled or emptied; or, for good, the parent's in a child made by `fork`.
const RESERVED: u64 = 1;
/// Set in every handle, so that none is one of the two above.
const LIVE: u64 = 1 << 63;

/// Has its cache lines to itself, so that nodes do not slow one another.
#[repr(align(128))]
struct Slot {
    handle: AtomicU64,
    /// Never waited for by a call on the node: finding it taken is the caller's mistake.
    state: Mutex<Option<Box<State>>>,
    waker: RwLock<Option<Waker>>,
}

static SLOTS: [Slot; ULNET_MAX_NODES] = [const {
    Slot {
        handle: AtomicU64::new(FREE),
        state: Mutex::new(None),
        waker: RwLock::new(None),
    }
}; ULNET_MAX_NODES];

type Held = MutexGuard<'static, Option<Box<State>>>;

#[inline]
fn find(node: ulnet_node_t) -> Option<&'static Slot> {
    let slot = &SLOTS[node.bits as usize % ULNET_MAX_NODES];
    (node.bits & LIVE != 0 && slot.handle.load(Ordering::Acquire) == node.bits).then_some(slot)
}

/// The slot, locked, and whether a panic struck its node.
#[inline]
fn hold(node: ulnet_node_t) -> Result<(&'static Slot, Held, bool)> {
    let gone = || bad_handle("node", node.bits);
    let locked = match find(node).ok_or_else(gone)?.state.try_lock() {
        Ok(held) => Some((held, false)),
        Err(TryLockError::Poisoned(poisoned)) => Some((poisoned.into_inner(), true)),
        Err(TryLockError::WouldBlock) => None,
    };
    // Another thread may have freed the node between the first look and the lock.
    let slot = find(node).ok_or_else(gone)?;
    let text = "another call on this node has not returned; use a node from one thread at a time";
    let (held, is_broken) = locked.ok_or_else(|| failure(ULNET_E_BUSY, text))?;
    Ok((slot, held, is_broken))
}

/// Runs the body of an exported function on its node.
#[inline(always)]
pub fn with(node: ulnet_node_t, body: impl FnOnce(&mut State) -> Result) -> c_int {
    guard(|| match hold(node)? {
        (_, mut held, false) => body(held.as_mut().expect("a live slot is full")),
        (_, _, true) => {
            let text = "an earlier call met a bug in ulnet; this node can only be freed";
            Err(failure(ULNET_E_INTERNAL, text))
        }
    })
}

pub fn insert(state: State) -> Result<ulnet_node_t> {
    static WATCH_FORKS: Once = Once::new();
    // SAFETY: the handler uses only atomics, and the C library forgets it if we are unloaded.
    WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(disown_all)) });

    let reserve = |slot: &Slot| {
        let handle = &slot.handle;
        (handle.compare_exchange(FREE, RESERVED, Ordering::Acquire, Ordering::Relaxed)).is_ok()
    };
    let index = SLOTS.iter().position(reserve).ok_or_else(|| {
        let text = format_args!("the process has {ULNET_MAX_NODES} nodes already");
        failure(ULNET_E_EXHAUSTED, text)
    })?;
    let slot = &SLOTS[index];
    slot.set_waker(Some(state.node.waker()));
    *slot.state.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(state));
    let bits = LIVE | random().wrapping_mul(ULNET_MAX_NODES as u64) | index as u64;
    slot.handle.store(bits, Ordering::Release);
    Ok(ulnet_node_t { bits })
}

/// A child has none of its parent's buffers mapped, and must not close its connections.
extern "C" fn disown_all() {
    for Slot { handle, .. } in &SLOTS {
        if handle.load(Ordering::Relaxed) != FREE {
            handle.store(RESERVED, Ordering::Relaxed);
        }
    }
}

impl Slot {
    fn set_waker(&self, waker: Option<Waker>) {
        *self.waker.write().unwrap_or_else(PoisonError::into_inner) = waker;
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_node_free(node: ulnet_node_t) -> c_int {
    guard(|| {
        let (slot, mut held, is_broken) = hold(node)?;
        slot.handle.store(RESERVED, Ordering::Release);
        let state = held.take();
        drop(held);
        slot.state.clear_poison();
        slot.set_waker(None);
        slot.handle.store(FREE, Ordering::Release);
        if is_broken {
            // A node that is dropped during a panic closes its devices and runs nothing else.
            let _ = catch_unwind(AssertUnwindSafe(move || {
                let _state = state;
                resume_unwind(Box::new(()))
            }));
        }
        Ok(ULNET_OK)
    })
}

/// It neither blocks nor allocates, so that a signal handler can call it.
#[unsafe(no_mangle)]
pub extern "C" fn ulnet_wake(node: ulnet_node_t) -> c_int {
    let waker = find(node).and_then(|slot| slot.waker.try_read().ok());
    match waker.as_deref().filter(|_| find(node).is_some()) {
        Some(Some(waker)) => {
            waker.wake();
            ULNET_OK
        }
        _ => ULNET_E_BAD_HANDLE,
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use ulnet::Node;

    use super::*;
    use crate::error::ulnet_last_error;

    fn new_node() -> ulnet_node_t {
        insert(State::new(Node::builder().build().unwrap())).unwrap()
    }

    #[test]
    fn a_panic_fails_one_node_and_leaves_its_slot_usable() {
        let (struck, other) = (new_node(), new_node());
        assert_eq!(with(struck, |_| panic!("oops")), ULNET_E_INTERNAL);
        // SAFETY: it is a C string, and nothing fails while it is read.
        let text = unsafe { CStr::from_ptr(ulnet_last_error()) };
        assert_eq!(text, c"a bug in ulnet: oops");

        let succeed = |node| with(node, |_| Ok(ULNET_OK));
        assert_eq!([struck, other].map(succeed), [ULNET_E_INTERNAL, ULNET_OK]);
        assert_eq!(ulnet_node_free(struck), ULNET_OK);
        let next = new_node();
        assert!(std::ptr::eq(find(next).unwrap(), &SLOTS[0]));
        assert_eq!([struck, next].map(succeed), [ULNET_E_BAD_HANDLE, ULNET_OK]);
        assert_eq!([other, next].map(|node| ulnet_node_free(node)), [0, 0]);
    }
}
