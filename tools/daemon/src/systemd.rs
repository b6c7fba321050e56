//! Tells a service manager how the daemon is doing, as sd_notify(3) describes.

use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, io};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Sends `state`, such as `READY=1`, if `NOTIFY_SOCKET` is set.
pub fn notify(state: &str) {
    let Some(socket) = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else {
        return;
    };
    if let Err(cause) = send(&socket, state) {
        tracing::warn!("cannot send {state} to NOTIFY_SOCKET {socket:?}: {cause}");
    }
}

fn send(name: &OsStr, state: &str) -> io::Result<usize> {
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.send_to_addr(state.as_bytes(), &address)
}
