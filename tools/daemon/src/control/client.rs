//! The client's end: finds a daemon, and asks it one thing.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::process::geteuid;
use serde::de::DeserializeOwned;
use ulnet_types::Failure;

use super::Name;
use super::directory::Directory;
use super::wire::{self, Envelope, Reply, TIMEOUT, VERSION, Versioned};
use crate::Request;

/// Which daemon to talk to.
#[derive(Clone, Debug)]
pub enum Selector {
    /// The one on this socket.
    Socket(PathBuf),
    /// This user's daemon of that name.
    Name(Name),
    /// The one that `ULNET_SOCKET` names, or else this user's only live one.
    Default,
}

impl Selector {
    /// The daemon that it means now, whichever others start later.
    pub fn pinned(&self) -> Result<Self, Failure> {
        self.socket().map(Self::Socket).map_err(Failure::Run)
    }

    fn socket(&self) -> Result<PathBuf, String> {
        let directory = Directory::of_this_user();
        let variable = env::var_os("ULNET_SOCKET").filter(|value| !value.is_empty());
        match (self, variable) {
            (Self::Socket(path), _) => Ok(path.clone()),
            (Self::Name(name), _) => Ok(directory.socket(name)),
            (_, Some(path)) if path.as_bytes().contains(&b'/') => Ok(path.into()),
            (_, Some(name)) => match name.to_string_lossy().parse() {
                Ok(name) => Ok(directory.socket(&name)),
                Err(why) => Err(format!("ULNET_SOCKET is {name:?}: {why}; a path has a /")),
            },
            (_, None) => only_live(&directory),
        }
    }
}

fn only_live(directory: &Directory) -> Result<PathBuf, String> {
    let path = directory.path();
    let names = directory.live_names();
    match &names.map_err(|cause| format!("cannot look for daemons in {path:?}: {cause}"))?[..] {
        [] => Err(format!(
            "no daemon has a socket in {path:?}; start one with `ulnet serve`"
        )),
        [name] => Ok(directory.socket(name)),
        names => {
            let names: Vec<_> = names.iter().map(Name::to_string).collect();
            Err(format!(
                "several daemons are running: {}; choose one with --name or ULNET_SOCKET",
                names.join(", ")
            ))
        }
    }
}

/// Sends one request and returns its answer, which may take the daemon up to `needs`.
///
/// A daemon that is stopped fails within seconds whatever that is, and is sent nothing.
pub fn call<T: DeserializeOwned>(
    selector: &Selector,
    request: &Request,
    needs: Duration,
) -> Result<T, Failure> {
    let path = selector.socket().map_err(Failure::Run)?;
    let stream = open(&path).map_err(|cause| {
        Failure::Run(match cause.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                format!("no daemon listens on {path:?}; start one with `ulnet serve`")
            }
            ErrorKind::TimedOut | ErrorKind::WouldBlock => {
                format!("the daemon on {path:?} does not answer; see whether it is stopped")
            }
            _ => format!("cannot use the daemon on {path:?}: {cause}"),
        })
    })?;
    exchange(&stream, request, needs).map_err(|cause| {
        let what = match cause.kind() {
            ErrorKind::TimedOut => "did not answer in time, and may still act".into(),
            ErrorKind::UnexpectedEof => "ended before it answered".into(),
            _ => format!("gave no answer: {cause}"),
        };
        Failure::Run(format!("the daemon on {path:?} {what}"))
    })
}

fn open(path: &Path) -> io::Result<UnixStream> {
    let deadline = Instant::now() + TIMEOUT;
    let stream = wire::connect(path, TIMEOUT)?;
    check_user(wire::peer_user(&stream)?, path)?;
    match receive(&stream, deadline)? {
        Versioned { version: VERSION } => Ok(stream),
        Versioned { version } => Err(io::Error::other(format!(
            "it speaks version {version}, and this program {VERSION}; restart it"
        ))),
    }
}

/// Root may also talk to the user whose directory it is, as it must to the service.
fn check_user(daemon: u32, socket: &Path) -> io::Result<()> {
    let user = geteuid().as_raw();
    let owner = || fs::metadata(socket.with_file_name(".")).map(|found| found.uid());
    if daemon == user || daemon == 0 || (user == 0 && daemon == owner()?) {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "it is run by another user, {daemon}"
    )))
}

fn exchange<T: DeserializeOwned>(
    stream: &UnixStream,
    request: &Request,
    needs: Duration,
) -> io::Result<T> {
    let version = VERSION;
    let line = wire::encode(&Envelope { version, request })?;
    if line.len() > wire::MAX_REQUEST_BYTES {
        return Err(wire::too_long(wire::MAX_REQUEST_BYTES));
    }
    wire::send(stream, &line, Instant::now() + TIMEOUT)?;
    let needs = needs.min(Duration::from_secs(u32::MAX.into()));
    receive(stream, Instant::now() + TIMEOUT + needs)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream, deadline: Instant) -> io::Result<T> {
    let line = wire::receive(stream, wire::MAX_REPLY_BYTES, deadline)?;
    match serde_json::from_slice(&line)? {
        Reply::Answer(answer) => Ok(answer),
        Reply::Error(why) => Err(io::Error::other(why)),
    }
}
