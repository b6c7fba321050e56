use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use ulnet_memory::MemoryError;

/// A step of making a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectStep {
    /// Resolving the IP address to a device's.
    Address,
    /// Resolving the path, which on InfiniBand needs the subnet manager.
    Route,
    /// Sending the request, and waiting for its answer.
    Connect,
}

/// Why a fabric could not do something. Each is one line that says what to change.
#[derive(Debug, thiserror::Error)]
pub enum FabricError {
    /// libibverbs or librdmacm is not installed, or is too old.
    #[error(
        "cannot load {library} ({reason}); install rdma-core \
         (Debian: librdmacm1 ibverbs-providers; RHEL: librdmacm libibverbs)"
    )]
    NoLibrary {
        /// The file that was looked for.
        library: &'static str,
        /// What the loader said.
        reason: String,
    },
    /// No usable RDMA device has the address.
    #[error(
        "no RDMA device for {address}: {reason}; see `rdma link` and `ip address`, \
         or use a NID in 127.0.0.0/8 for shared memory"
    )]
    NoDevice {
        /// The NID's address.
        address: Ipv4Addr,
        /// What is missing.
        reason: String,
    },
    /// Registering memory would pin more than the process may.
    #[error(
        "the memlock limit is {} KiB and at least {} KiB are needed; raise it \
         (ulimit -l unlimited, or LimitMEMLOCK=infinity in a systemd unit)",
        limit / 1024,
        need.div_ceil(1024)
    )]
    Memlock {
        /// `RLIMIT_MEMLOCK`, in bytes.
        limit: u64,
        /// Bytes pinned so far, plus those refused.
        need: u64,
    },
    /// Ports below 1024 are reserved.
    #[error(
        "port {0} needs CAP_NET_BIND_SERVICE; grant it (setcap cap_net_bind_service+ep) \
         or choose a port above 1023"
    )]
    PrivilegedPort(u16),
    /// Something else listens there.
    #[error(
        "{0} is in use by another process or by kernel LNet; stop that, or choose another port"
    )]
    PortInUse(SocketAddrV4),
    /// The host answered, but nothing listens on the port.
    #[error(
        "nobody is listening on {0}; start the service or `ulnet serve` there{user}, or check the port",
        user = if .0.ip().is_loopback() { " as this user" } else { "" }
    )]
    NoListener(SocketAddrV4),
    /// The host did not answer.
    #[error(
        "cannot reach {address}: {reason}; check the address, the link and the subnet manager, \
         and that `ulnet serve` runs there"
    )]
    Unreachable {
        /// Where we tried to connect.
        address: SocketAddrV4,
        /// How far it came.
        step: ConnectStep,
        /// What failed and how, with the state of the local port if that explains it.
        reason: String,
    },
    /// The peer closed the connection or died.
    #[error("the peer closed the connection or exited")]
    Disconnected,
    /// The peer broke the fabric's rules: a bad key, bounds, length or shared state.
    #[error("the peer broke the fabric's rules: {0}")]
    Violation(String),
    /// A work request failed, and the queue pair with it.
    #[error("the connection broke: {0}")]
    Broken(String),
    /// The request is beyond what the device or this fabric can do.
    #[error("{0}")]
    Unsupported(String),
    /// No memory for the fabric's own buffers.
    #[error(transparent)]
    Memory(#[from] MemoryError),
    /// Any other failure of a system or library call.
    #[error("cannot {action}: {source}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The answer.
        source: io::Error,
    },
}

impl FabricError {
    /// Whether it may pass once memory or keys are given back.
    pub fn is_shortage(&self) -> bool {
        match self {
            Self::Memlock { .. } | Self::Memory(MemoryError::Exhausted { .. }) => true,
            Self::System { source, .. } => source.kind() == io::ErrorKind::OutOfMemory,
            _ => false,
        }
    }

    /// For `map_err`: wraps the failure of `action`.
    pub fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |source| Self::System {
            action,
            source: source.into(),
        }
    }
}
