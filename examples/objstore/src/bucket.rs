//! Puts, gets, deletes and lists objects.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, UNIX_EPOCH};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use ulnet::ProcessId;
use ulnet_async::{Bytes, Client};

use crate::protocol::{Entry, LIST, Name, PART, Part, Then};
use crate::quorum::Quorum;

/// The objects of a set of servers. Every client must name the same set.
///
/// A name is 1 to 255 bytes, has no `/` or control character, and does not start with a dot. A put or
/// delete that succeeds is on the disks of a majority. One that fails may still take effect.
#[derive(Clone, Debug)]
pub struct Bucket(Quorum);

impl Bucket {
    /// Writes pass through `servers` in this order. There may be 1 to 16.
    pub fn new(client: Client, servers: &[ProcessId]) -> io::Result<Self> {
        let has_repeat = (0..servers.len()).any(|place| servers[..place].contains(&servers[place]));
        if has_repeat || !(1..=16).contains(&servers.len()) {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "name 1 to 16 different servers",
            ));
        }
        Ok(Self(Quorum::new(client, servers)))
    }

    /// Stores all of `source` in place of any object of that name, and returns its size.
    pub async fn put(&self, name: &str, mut source: impl AsyncRead + Unpin) -> io::Result<u64> {
        let (name, mut quorum) = (Name::try_from(name.to_owned())?, self.0.clone());
        let mut part = successor(quorum.newest(&name).await?.0, name, Then::AwaitMore);
        while part.then == Then::AwaitMore {
            let mut data = Vec::new();
            let len = (&mut source)
                .take(PART as u64)
                .read_to_end(&mut data)
                .await?;
            if len < PART {
                part.then = Then::Commit;
            }
            quorum.write(part.clone(), data.into()).await?;
            part.offset += len as u64;
        }
        Ok(part.offset)
    }

    /// Writes an object to `target`, and returns its size. It fails if the object is over 64 MiB, and
    /// is replaced or deleted meanwhile.
    pub async fn get(&self, name: &str, mut target: impl AsyncWrite + Unpin) -> io::Result<u64> {
        let (name, mut quorum) = (Name::try_from(name.to_owned())?, self.0.clone());
        let (entry, data) = quorum.read(&name, 0).await?;
        let size = entry.size.ok_or_else(|| missing(&name))?;
        target.write_all(&data).await?;
        for offset in (0..size).step_by(PART).skip(1) {
            let (now, data) = quorum.read(&name, offset).await?;
            if now != entry {
                return Err(io::Error::other("the object has changed while it was read"));
            }
            target.write_all(&data).await?;
        }
        target.flush().await.map(|()| size)
    }

    /// Removes an object. Its version stays, or a server that missed this would bring it back.
    pub async fn delete(&self, name: &str) -> io::Result<()> {
        let (name, mut quorum) = (Name::try_from(name.to_owned())?, self.0.clone());
        let (entry, _) = quorum.newest(&name).await?;
        // Also if it seems deleted, since a delete that failed may have reached only one server.
        if entry != Entry::default() {
            quorum
                .write(successor(entry, name.clone(), Then::Delete), Bytes::new())
                .await?;
        }
        entry.size.map(drop).ok_or_else(|| missing(&name))
    }

    /// Every name, in order.
    pub async fn list(&self) -> io::Result<Vec<String>> {
        let mut newest = BTreeMap::<Name, Entry>::new();
        let lists = self.0.ask(LIST, &(), Duration::ZERO).await?;
        for (name, entry) in lists.into_iter().flat_map(|(list, _)| list) {
            let known = newest.entry(name).or_default();
            *known = entry.max(*known);
        }
        newest.retain(|_, entry| entry.size.is_some());
        Ok(newest.into_keys().map(|name| name.0).collect())
    }
}

/// The first part of a write that replaces `entry`. Its version is a count, and then a random number
/// for clients that choose the same. The clock puts it after failed writes that `entry` does not show.
fn successor(entry: Entry, name: Name, then: Then) -> Part {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let count = now.max((entry.version >> 64) + 1);
    Part {
        name,
        version: count << 64 | u128::from(fastrand::u64(..)),
        offset: 0,
        then,
    }
}

fn missing(name: &Name) -> io::Error {
    io::Error::new(
        ErrorKind::NotFound,
        format!("there is no object {:?}", name.0),
    )
}
