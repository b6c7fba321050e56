//! What clients and servers say to each other. Every method is idempotent.

use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};
use ulnet::ProcessId;
use ulnet_async::{Bytes, Call, Client, MAX_BULK, Method, Request};

/// Where a server takes requests.
pub const PORTAL: u32 = 28;
/// An object that is longer than this moves in several calls.
pub const PART: usize = MAX_BULK;

pub const PING: Method<(), Outcome<()>> = Method::new("ping");
pub const STAT: Method<Name, Outcome<Entry>> = Method::new("stat");
pub const LIST: Method<(), Outcome<Vec<(Name, Entry)>>> = Method::new("list");
/// Sends the object's bytes from that offset, as bulk data.
pub const READ: Method<(Name, u64), Outcome<Entry>> = Method::new("read");
/// Takes the part's bytes as bulk data, and passes them on to the servers with these ids.
pub const WRITE: Method<(Part, Vec<String>), Outcome<()>> = Method::new("write");

pub type Outcome<T> = Result<T, Failure>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    /// How far down the chain it was: 0 is the server that was called.
    pub hop: usize,
    pub why: String,
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(cause: E) -> Self {
        let why = cause.to_string();
        Self { hop: 0, why }
    }
}

/// What a server has under a name. The default is nothing, and a later write compares as greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub version: u128,
    /// A deleted object has none, but keeps its version.
    pub size: Option<u64>,
}

impl Entry {
    pub fn part_len(self, offset: u64) -> usize {
        let rest = self.size.unwrap_or(0).saturating_sub(offset);
        rest.min(PART as u64) as usize
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub name: Name,
    pub version: u128,
    pub offset: u64,
    pub then: Then,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Then {
    AwaitMore,
    Commit,
    Delete,
}

/// A file's name that stays in its directory, and can be printed on a line. No other decodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = io::Error;

    fn try_from(name: String) -> io::Result<Self> {
        let why = if !(1..=255).contains(&name.len()) {
            "it must have 1 to 255 bytes"
        } else if name.starts_with('.') {
            "it starts with a dot"
        } else if name.contains(|c: char| c == '/' || c.is_control()) {
            "it has a slash or a control character"
        } else {
            return Ok(Self(name));
        };
        let start: String = name.chars().take(40).collect();
        let text = format!("{start:?} is no object's name: {why}");
        Err(io::Error::new(ErrorKind::InvalidInput, text))
    }
}

pub fn call_to(server: ProcessId) -> Call<'static> {
    Call::new(server, PORTAL).idempotent()
}

/// Has every server of `chain` store a part. A server that passes one on gives its `request`.
pub async fn write(
    client: &Client,
    chain: &[ProcessId],
    (part, data): (Part, Bytes),
    request: Option<&Request>,
) -> Outcome<()> {
    let Some((&next, rest)) = chain.split_first() else {
        return Ok(());
    };
    let call = request.map_or(call_to(next), |request| call_to(next).on_behalf_of(request));
    let arguments = (part, rest.iter().map(ProcessId::to_string).collect());
    client.invoke_write(call, WRITE, &arguments, data).await?.0
}
