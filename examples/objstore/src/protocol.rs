//! The bodies of requests and replies. Numbers are little-endian.
//!
//! A reply whose code is not 0 has an `errno` there, and the reason as its body.

use std::io::{self, ErrorKind};

use rustix::io::Errno;
use ulnet_async::Reply;

/// Where the server takes requests.
pub const PORTAL: u32 = 28;
/// The most data in one call.
pub const CHUNK: usize = 4 << 20;
const VERSION: u8 = 1;

/// The RPC layer may deliver a request twice, so each of these can be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Starts the `session` in which an object is written.
    Create,
    /// Takes bulk data for `position`.
    Write,
    /// Makes the object, of `position` bytes, visible and durable.
    Commit,
    /// Starts a `session` on an object as it is now, and replies with its size.
    Open,
    /// Sends bulk data from `position`.
    Read,
    /// Ends a session.
    Close,
    Delete,
    /// Sends the first names after `name` that fit, as bulk data, each followed by a newline.
    List,
}

const VERBS: [Verb; 8] = {
    use Verb::*;
    [Create, Write, Commit, Open, Read, Close, Delete, List]
};

/// Every request has the same fields, and its verb says which count.
#[derive(Clone, Debug)]
pub struct Command {
    pub verb: Verb,
    /// Chosen at random by the client.
    pub session: u64,
    pub position: u64,
    pub name: String,
}

impl Command {
    pub fn encode(&self) -> Vec<u8> {
        let (head, name) = ([VERSION, self.verb as u8], self.name.as_bytes());
        let (session, position) = (self.session.to_le_bytes(), self.position.to_le_bytes());
        [&head[..], &session, &position, name].concat()
    }

    pub fn decode(body: &[u8]) -> io::Result<Self> {
        let read = || {
            let (&[version, verb], rest) = body.split_first_chunk()?;
            let (&session, rest) = rest.split_first_chunk()?;
            let (&position, name) = rest.split_first_chunk()?;
            Some(Self {
                verb: *VERBS
                    .get(usize::from(verb))
                    .filter(|_| version == VERSION)?,
                session: u64::from_le_bytes(session),
                position: u64::from_le_bytes(position),
                name: str::from_utf8(name).ok()?.into(),
            })
        };
        read().ok_or_else(|| invalid("the request is malformed, or of another version"))
    }
}

pub fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why.into())
}

/// The code of a reply that reports `error`.
pub fn code_of(error: &io::Error) -> u32 {
    let errno = match error.kind() {
        ErrorKind::InvalidInput => Errno::INVAL,
        ErrorKind::NotFound => Errno::NOENT,
        ErrorKind::ResourceBusy => Errno::BUSY,
        ErrorKind::StaleNetworkFileHandle => Errno::STALE,
        _ => Errno::IO,
    };
    error.raw_os_error().unwrap_or(errno.raw_os_error()) as u32
}

/// The reply, or the error that it reports.
pub fn checked<M>(reply: Reply<M>) -> io::Result<Reply<M>> {
    if reply.code == 0 {
        return Ok(reply);
    }
    let kind = io::Error::from_raw_os_error(reply.code as i32).kind();
    let why = String::from_utf8_lossy(&reply.body).replace(char::is_control, " ");
    Err(io::Error::new(kind, why))
}
