//! Turns errnos, completion statuses and reject codes into errors that say what to do.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::{fs, io};

use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::sys;
use crate::FabricError;

/// A call failed that pins at least `bytes`.
pub fn refusal(action: &'static str, source: io::Error, bytes: u64) -> FabricError {
    let pinning = matches!(source.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    let limit = getrlimit(Resource::Memlock).current.filter(|_| pinning);
    limit
        .and_then(|limit| memlock(limit, pinned_bytes(), bytes))
        .unwrap_or(FabricError::System { action, source })
}

fn memlock(limit: u64, pinned: u64, bytes: u64) -> Option<FabricError> {
    // Drivers round queues up, but not this far: with more headroom the limit is not the cause.
    const ROUNDING: u64 = 16;
    (pinned + ROUNDING * bytes.max(4096) > limit).then(|| FabricError::Memlock {
        limit,
        need: (pinned + bytes).max(limit + 1),
    })
}

fn pinned_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("VmPin:"));
    let kib = field.and_then(|field| field.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(0u64) * 1024
}

pub fn no_device(address: Ipv4Addr, reason: impl Into<String>) -> FabricError {
    FabricError::NoDevice {
        address,
        reason: reason.into(),
    }
}

pub const NOT_RDMA: &str = "the address is not on an RDMA device";

pub fn iwarp(address: Ipv4Addr) -> FabricError {
    FabricError::Unsupported(format!(
        "the device of {address} runs iWARP, and ulnet supports only InfiniBand, Omni-Path and RoCE; \
         switch the card to RoCE, or use a tcp NID"
    ))
}

pub fn no_channel(address: Ipv4Addr, error: io::Error) -> FabricError {
    // libibverbs passes over a device that it may not open.
    let is_closed = access("/dev/infiniband/uverbs0", Access::WRITE_OK) == Err(Errno::ACCESS);
    let reason = match error.raw_os_error() {
        _ if is_closed => "this user may not open the files in /dev/infiniband",
        Some(libc::ENODEV | libc::ENOENT | libc::ENOSYS) => {
            "this host has none, or its provider or the rdma_ucm module is missing"
        }
        Some(libc::EACCES | libc::EPERM) => "this user may not open /dev/infiniband/rdma_cm",
        _ => return FabricError::system("open rdma_cm")(error),
    };
    no_device(address, reason)
}

pub fn bind_failure(address: SocketAddrV4, error: io::Error) -> FabricError {
    match error.raw_os_error() {
        Some(libc::EADDRNOTAVAIL) => no_device(*address.ip(), "the address is not on this host"),
        Some(libc::ENODEV | libc::ENOENT) => no_device(*address.ip(), NOT_RDMA),
        Some(libc::EACCES) if address.port() != 0 => FabricError::PrivilegedPort(address.port()),
        Some(libc::EADDRINUSE) => FabricError::PortInUse(address),
        _ => FabricError::system("bind an rdma_cm id")(error),
    }
}

/// What a `REJECTED` event means to the side that connected.
#[derive(Debug, PartialEq, Eq)]
pub enum Rejection {
    /// The listener refused.
    ByListener,
    /// Nothing listens on the port.
    NoListener,
    /// The peer still knows our queue pair number from an earlier connection.
    Stale,
    /// The peer's connection manager refused.
    Other,
}

/// From the connection manager's reason code.
pub fn rejection(reason: i32) -> Rejection {
    match reason {
        28 => Rejection::ByListener,
        8 => Rejection::NoListener,
        10 => Rejection::Stale,
        _ => Rejection::Other,
    }
}

/// An `ibv_wc_status` in words, where there is no library to ask. The kernel's numbers are the same.
pub fn completion_name(status: u32) -> &'static str {
    match status {
        sys::IBV_WC_LOC_LEN_ERR => "local length error",
        2 => "local queue pair error",
        sys::IBV_WC_LOC_PROT_ERR => "local protection error",
        sys::IBV_WC_WR_FLUSH_ERR => "flushed after an earlier error or a close",
        sys::IBV_WC_MW_BIND_ERR => "memory bind error",
        7 => "bad response",
        8 => "local access error",
        sys::IBV_WC_REM_INV_REQ_ERR => "remote invalid request",
        sys::IBV_WC_REM_ACCESS_ERR => "remote access error",
        sys::IBV_WC_REM_OP_ERR => "remote operation error",
        sys::IBV_WC_RETRY_EXC_ERR => "retries exceeded",
        sys::IBV_WC_RNR_RETRY_EXC_ERR => "receiver not ready, retries exceeded",
        19 => "fatal error",
        20 => "response timeout",
        _ => "another error",
    }
}

/// What to make of an `ibv_wc_status`.
pub fn completion_hint(status: u32) -> &'static str {
    match status {
        sys::IBV_WC_RETRY_EXC_ERR => {
            "the peer is down or the path loses packets; check the link and the MTU"
        }
        sys::IBV_WC_RNR_RETRY_EXC_ERR => "the peer had no receive posted; check that it is running",
        sys::IBV_WC_REM_ACCESS_ERR => {
            "the peer refused the key or range of a write; it may have timed out"
        }
        sys::IBV_WC_REM_INV_REQ_ERR | sys::IBV_WC_REM_OP_ERR | sys::IBV_WC_LOC_LEN_ERR => {
            "a message may be longer than its receive; check that both sides agree on the size"
        }
        sys::IBV_WC_LOC_PROT_ERR | sys::IBV_WC_MW_BIND_ERR => {
            "the device refused local memory; see dmesg"
        }
        _ => "see dmesg on both hosts",
    }
}

/// One of the asynchronous events that put a queue pair in the error state.
pub fn queue_pair_event(kind: u32) -> FabricError {
    match kind {
        sys::IBV_EVENT_QP_ACCESS_ERR => {
            FabricError::Violation("it wrote with a wrong key or range".into())
        }
        sys::IBV_EVENT_QP_REQ_ERR => FabricError::Violation("it sent an invalid request".into()),
        _ => FabricError::Broken("the device reported a fatal queue pair error; see dmesg".into()),
    }
}

/// Requests were flushed, and nothing said why.
pub fn flushed() -> FabricError {
    FabricError::Broken(
        "the device stopped the queue pair; the peer may have closed it or used a wrong key".into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memlock_limit_is_blamed_only_when_it_is_near() {
        let text = memlock(64 << 10, 32 << 10, 256 << 10).unwrap().to_string();
        assert!(text.contains("is 64 KiB and at least 288 KiB"), "{text}");
        assert!(memlock(1 << 30, 32 << 10, 256 << 10).is_none());
    }
}
