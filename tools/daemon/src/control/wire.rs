//! What passes over a connection: a line of JSON each for the daemon's greeting, the client's
//! request and the daemon's reply.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use serde::{Deserialize, Serialize};

/// Changes whenever a request or an answer changes its meaning.
pub(super) const VERSION: u32 = 2;
/// Room for the largest configuration file, with its newlines and quotes escaped.
pub(super) const MAX_REQUEST_BYTES: usize = 48 << 20;
pub(super) const MAX_REPLY_BYTES: usize = 1 << 30;
/// For connecting and greeting, and for each line to pass once it is due.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

/// The greeting, and the part of a request that every version shares.
#[derive(Serialize, Deserialize)]
pub(super) struct Versioned {
    pub(super) version: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope<R> {
    pub(super) version: u32,
    pub(super) request: R,
}

/// The greeting and the reply are each one of these.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply<T> {
    Answer(T),
    Error(String),
}

pub(super) fn encode(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

pub(crate) fn reply(outcome: Result<impl Serialize, String>) -> Vec<u8> {
    encode(&outcome.map_or_else(Reply::Error, Reply::Answer))
        .unwrap_or_else(|cause| refusal(format!("cannot encode the answer: {cause}")))
}

pub(super) fn refusal(why: String) -> Vec<u8> {
    encode(&Reply::<()>::Error(why)).expect("text is plain data")
}

/// Unlike the standard library's, it gives up on a listener whose queue stays full.
pub(super) fn connect(path: &Path, timeout: Duration) -> io::Result<UnixStream> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
    let socket = socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket.into())
}

pub(super) fn peer_user(stream: &UnixStream) -> io::Result<u32> {
    Ok(socket_peercred(stream)?.uid.as_raw())
}

/// Reads a line. Each side waits for the other's before it sends again, so nothing follows it.
pub(super) fn receive(
    mut stream: &UnixStream,
    limit: usize,
    deadline: Instant,
) -> io::Result<Vec<u8>> {
    let (mut line, mut chunk) = (Vec::new(), [0; 16 << 10]);
    loop {
        stream.set_read_timeout(Some(time_left(deadline)?))?;
        let count = match stream.read(&mut chunk) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => count,
            Err(cause) if is_transient(&cause) => continue,
            Err(cause) => return Err(cause),
        };
        let end = chunk[..count].iter().position(|&byte| byte == b'\n');
        line.extend_from_slice(&chunk[..end.unwrap_or(count)]);
        if line.len() > limit {
            return Err(too_long(limit));
        }
        if end.is_some() {
            return Ok(line);
        }
    }
}

pub(super) fn send(mut stream: &UnixStream, mut line: &[u8], deadline: Instant) -> io::Result<()> {
    while !line.is_empty() {
        stream.set_write_timeout(Some(time_left(deadline)?))?;
        // The timeout is for each wait, and one long write can have many.
        match stream.write(&line[..line.len().min(16 << 10)]) {
            Ok(count) => line = &line[count..],
            Err(cause) if is_transient(&cause) => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}

pub(super) fn too_long(limit: usize) -> io::Error {
    io::Error::other(format!("a message may have {} MiB", limit >> 20))
}

pub(crate) fn is_transient(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}

pub(crate) fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.checked_duration_since(Instant::now());
    (left.filter(|left| !left.is_zero())).ok_or(ErrorKind::TimedOut.into())
}
