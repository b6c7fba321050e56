//! The directory that holds one user's control sockets.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::{Name, wire};

const SYSTEM: &str = "/run/ulnet";
const EXTENSION: &str = ".sock";
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Directory(PathBuf);

impl Directory {
    pub(super) fn of_this_user() -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let user = geteuid().as_raw();
        // The service's own user finds it there too.
        let owns_system = || fs::metadata(SYSTEM).is_ok_and(|found| found.uid() == user);
        // systemd joins several with colons.
        let given = variable("RUNTIME_DIRECTORY").and_then(|list| env::split_paths(&list).next());
        Self(match (given, variable("XDG_RUNTIME_DIR")) {
            (Some(path), _) => path,
            _ if user == 0 || owns_system() => SYSTEM.into(),
            (_, Some(path)) => Path::new(&path).join("ulnet"),
            _ => env::temp_dir().join(format!("ulnet-{user}")),
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn socket(&self, name: &Name) -> PathBuf {
        self.0.join(format!("{name}{EXTENSION}"))
    }

    /// Makes it if need be, and checks that nobody else can put a socket there.
    pub(super) fn prepare(&self) -> io::Result<()> {
        match DirBuilder::new().mode(0o700).create(&self.0) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
            _ => {}
        }
        let found = fs::symlink_metadata(&self.0)?;
        let fault = if !found.is_dir() {
            "it is a file or a link, not a directory"
        } else if found.uid() != geteuid().as_raw() {
            "it belongs to another user"
        } else if found.mode() & 0o022 != 0 {
            "other users can write to it"
        } else {
            return Ok(());
        };
        Err(io::Error::other(fault))
    }

    /// Keeps other daemons from starting, since a socket looks stale between `bind` and `listen`.
    pub(super) fn lock(&self) -> io::Result<File> {
        let (file, started) = (File::open(&self.0)?, Instant::now());
        loop {
            match flock(&file, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => return Ok(file),
                Err(Errno::AGAIN) if started.elapsed() < LOCK_TIMEOUT => {
                    thread::sleep(Duration::from_millis(2));
                }
                Err(Errno::AGAIN) => return Err(io::Error::other("another process has it locked")),
                Err(cause) => return Err(cause.into()),
            }
        }
    }

    /// The names of its sockets, in order.
    fn names(&self) -> io::Result<Vec<Name>> {
        let entries = match fs::read_dir(&self.0) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.flatten(),
        };
        let sockets = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()));
        let name = |entry: fs::DirEntry| {
            let file = entry.file_name();
            file.to_str()?.strip_suffix(EXTENSION)?.parse().ok()
        };
        let mut names: Vec<_> = sockets.filter_map(name).collect();
        names.sort();
        Ok(names)
    }

    pub(super) fn live_names(&self) -> io::Result<Vec<Name>> {
        let mut names = self.names()?;
        names.retain(|name| !self.is_stale(name));
        Ok(names)
    }

    /// Only a refusal shows that nobody listens: a stopped or busy daemon is alive.
    fn is_stale(&self, name: &Name) -> bool {
        let probe = wire::connect(&self.socket(name), Duration::from_millis(1));
        probe.is_err_and(|cause| cause.kind() == ErrorKind::ConnectionRefused)
    }

    /// Removes the sockets of daemons that were killed. The caller holds the lock.
    pub(super) fn remove_stale(&self) -> io::Result<()> {
        for name in self.names()?.iter().filter(|name| self.is_stale(name)) {
            // One that stays matters only to a daemon of its name, whose `bind` then fails.
            let _ = fs::remove_file(self.socket(name));
        }
        Ok(())
    }
}
