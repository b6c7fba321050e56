//! The daemon's end: claims a name, and gives each client a thread.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::fs::{Mode, fchmod};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use ulnet_types::Failure;

use super::directory::Directory;
use super::{Name, connection, wire};
use crate::RequestQueue;

const MAX_CLIENTS: usize = 128;
/// After a failure to accept, such as a lack of descriptors, which would recur at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// A socket on which requests are taken. Dropping it removes the file; its thread lasts as long as
/// the process.
#[derive(Debug)]
pub struct ControlSocket {
    path: PathBuf,
    inode: u64,
}

impl ControlSocket {
    /// Listens under `name` in this user's directory, unless a live daemon does.
    pub fn open(name: &Name, queue: RequestQueue) -> Result<Self, Failure> {
        let directory = Directory::of_this_user();
        let unusable = |cause: io::Error| {
            Failure::Run(format!(
                "cannot put the control socket in {:?}: {cause}; \
                 set RUNTIME_DIRECTORY to a directory of your own",
                directory.path()
            ))
        };
        directory.prepare().map_err(unusable)?;
        let _lock = directory.lock().map_err(unusable)?;
        directory.remove_stale().map_err(unusable)?;
        let path = directory.socket(name);
        let listener = listen(&path).map_err(|cause| match cause.kind() {
            ErrorKind::AddrInUse => Failure::Run(format!(
                "the name {name} is taken, at {path:?}; stop that daemon, or give another --name"
            )),
            _ => unusable(cause),
        })?;
        let inode = fs::symlink_metadata(&path).map_err(unusable)?.ino();
        let socket = Self { path, inode };
        let accepting = thread::Builder::new().name("control".into());
        (accepting.spawn(move || accept(&listener, queue)))
            .map_err(|cause| Failure::Run(format!("cannot start a thread: {cause}")))?;
        Ok(socket)
    }

    /// A file for the next daemon of this name. systemd removes the socket's directory at each
    /// stop, and keeps the state directory.
    pub(crate) fn state_file(&self, extension: &str) -> PathBuf {
        let beside = self.path.with_extension(extension);
        let given = env::var_os("STATE_DIRECTORY").filter(|list| !list.is_empty());
        let directory = given.and_then(|list| env::split_paths(&list).next());
        match (directory, beside.file_name()) {
            (Some(directory), Some(name)) => directory.join(name),
            _ => beside,
        }
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        // If somebody removed the file, the name may be another daemon's by now.
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
    let socket = socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    // Linux gives the file the socket's mode, so it is never open to others.
    fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    rustix::net::listen(&socket, MAX_CLIENTS as i32)?;
    Ok(socket.into())
}

fn accept(listener: &UnixListener, queue: RequestQueue) {
    // Each client's thread holds one reference.
    let queue = Arc::new(queue);
    for stream in listener.incoming() {
        let Ok(stream) = stream else {
            thread::sleep(ACCEPT_BACKOFF);
            continue;
        };
        if Arc::strong_count(&queue) > MAX_CLIENTS {
            let why = format!("the daemon has {MAX_CLIENTS} clients already; try again");
            // An empty socket has room for it.
            let deadline = Instant::now() + ACCEPT_BACKOFF;
            let _ = wire::send(&stream, &wire::refusal(why), deadline);
            continue;
        }
        let queue = queue.clone();
        let started = thread::Builder::new().spawn(move || connection::serve(&stream, &queue));
        if let Err(cause) = started {
            tracing::warn!("cannot start a thread for a control client: {cause}");
        }
    }
}
