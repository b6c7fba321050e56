use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Which of a device's features to use.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How sinks are exposed.
    pub windows: WindowUse,
    /// Put short messages in the work request itself, as far as the device allows. On by default.
    pub inline: bool,
    /// Where connections come from.
    pub source_port: SourcePort,
    /// Tells how long a message has waited to be polled. By default it is the system's coarse clock.
    pub clock: fn() -> Duration,
}

/// The port that a connection comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SourcePort {
    /// A free one above 1023.
    #[default]
    Any,
    /// The highest free one below 1024; any other if there is none, or the process may not.
    Privileged {
        /// A port that a listener may come to want.
        except: u16,
    },
}

/// When to expose sinks through type 2 memory windows.
///
/// Without windows each sink is registered by itself. That costs two system calls, and its key
/// works on any of the fabric's connections.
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
            source_port: SourcePort::default(),
            clock: || {
                Duration::try_from(clock_gettime(ClockId::MonotonicCoarse)).unwrap_or_default()
            },
        }
    }
}
