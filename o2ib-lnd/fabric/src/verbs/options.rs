use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities};
use rustix::time::{ClockId, clock_gettime};

/// Which of a device's features to use.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How sinks are exposed.
    pub windows: WindowUse,
    /// Put short messages in the work request itself, as far as the device allows. On by default.
    pub inline: bool,
    /// Let the card's writes to memory pass one another, if the library can ask for that. A
    /// completion still follows all that it covers. On by default.
    pub relaxed_ordering: bool,
    /// The receives, of 4 KiB each, of one queue that all queue pairs share, in place of their own; 0 for none.
    pub shared_receives: u32,
    /// Where connections come from.
    pub source_port: SourcePort,
    /// The type of service, which selects a RoCE traffic class or an InfiniBand service level.
    pub tos: Option<u8>,
    /// The card waits 4.096 us times 2 to this power for an acknowledgement. Otherwise rdma_cm chooses.
    pub ack_timeout: Option<u8>,
    /// Tells how long a message has waited to be polled, and paces connecting. By default it is the system's coarse clock.
    pub clock: fn() -> Duration,
}

/// The port that a connection comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SourcePort {
    /// A free one above 1023.
    #[default]
    Any,
    /// A free one from 600 to 1023; any other if there is none, or the process may not.
    Privileged {
        /// A port that a listener may come to want.
        except: u16,
    },
}

/// When to expose sinks through type 2 memory windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WindowUse {
    /// If the device has them and keeps writes inside them.
    #[default]
    IfExact,
    /// Also on Soft-RoCE, to test the path that cards take. There, a peer that ignores a sink's
    /// bounds can overwrite other buffers of the pool.
    IfPresent,
    /// On no device.
    Never,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            windows: WindowUse::default(),
            inline: true,
            relaxed_ordering: true,
            shared_receives: 0,
            source_port: SourcePort::default(),
            tos: None,
            ack_timeout: None,
            clock: || {
                Duration::try_from(clock_gettime(ClockId::MonotonicCoarse)).unwrap_or_default()
            },
        }
    }
}

/// Whether the memlock limit is out of the way: 1 GiB or more, or waived by `CAP_IPC_LOCK`.
pub fn can_pin_freely() -> bool {
    let is_waived = |sets: CapabilitySets| sets.effective.contains(CapabilitySet::IPC_LOCK);
    (getrlimit(Resource::Memlock).current).is_none_or(|limit| limit >= 1 << 30)
        || capabilities(None).is_ok_and(is_waived)
}
