//! Polling, blocking, and sleeping in the caller's own loop.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::event::ulnet_event_t;
use crate::handle::ulnet_node_t;
use crate::pointer::Out;
use crate::registry::with;
use crate::state::State;

/// Events that clients and servers may take in one poll. Without a limit, a flood of requests that
/// are turned away would keep it from returning.
const HIDDEN_PER_POLL: usize = 4096;

impl State {
    #[inline]
    fn poll(&mut self, event: Out<ulnet_event_t>) -> Result {
        // After a shutdown nothing more arrives, and 0 must mean that no final event is left.
        let mut turns = 0..if self.has_shut_down {
            usize::MAX
        } else {
            HIDDEN_PER_POLL
        };
        self.next_event(event, |node| turns.next().and_then(|_| node.poll()))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_poll(node: ulnet_node_t, event: Out<ulnet_event_t>) -> c_int {
    with(node, |state| state.poll(event))
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_wait(
    node: ulnet_node_t,
    timeout_ms: c_int,
    event: Out<ulnet_event_t>,
) -> c_int {
    with(node, |state| match u64::try_from(timeout_ms) {
        Err(_) => state.next_event(event, |node| node.wait(Duration::MAX)),
        Ok(0) => state.poll(event),
        Ok(timeout) => {
            let deadline = Instant::now() + Duration::from_millis(timeout);
            let mut left = Some(Duration::from_millis(timeout));
            state.next_event(event, |node| {
                let rest = || deadline.checked_duration_since(Instant::now());
                node.wait(left.take().or_else(rest)?)
            })
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_node_fd(node: ulnet_node_t) -> c_int {
    with(node, |state| Ok(state.node.descriptor()?.as_raw_fd()))
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_node_arm(node: ulnet_node_t) -> c_int {
    with(node, |state| {
        if !state.endpoints.completions.is_empty() {
            return Ok(0);
        }
        // Rounded up, or the caller would spin through the last millisecond before a deadline.
        let millis = state.node.arm().as_nanos().div_ceil(1_000_000);
        Ok(millis.try_into().unwrap_or(c_int::MAX))
    })
}
