//! Streams objects to and from a server.

use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use ulnet::{Buffer, ProcessId};
use ulnet_async::{AsyncNode, Bytes, Call, Client, ClientOptions, Reply};

use crate::protocol::{CHUNK, Command, PORTAL, Verb, checked};

/// Chunks in flight for one object.
const WINDOW: usize = 4;
const LIST_BYTES: usize = 64 << 10;
/// A session that cannot be closed quickly is left to expire.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The objects of one server.
///
/// A name is 1 to 255 bytes, has no `/` or control character, and does not start with a dot.
#[derive(Clone, Debug)]
pub struct Bucket {
    client: Client,
    /// A queue of its own, or a close would expire behind the data of other objects.
    closer: Client,
    server: ProcessId,
}

impl Bucket {
    /// Each RPC has `timeout`. The connection is made, and made again, as calls need it.
    pub async fn new(node: &AsyncNode, server: ProcessId, timeout: Duration) -> io::Result<Self> {
        let mut options = ClientOptions::new(1);
        options.timeout = timeout;
        let client = Client::with_options(node, options).await?;
        let closer = Client::new(node).await?;
        Ok(Self {
            client,
            closer,
            server,
        })
    }

    /// Stores all of `data` in place of any object of that name, and returns its size.
    ///
    /// After a success it is durable. After a failure the name has the old object or the new one.
    pub async fn put(&self, name: &str, data: impl AsyncRead + Unpin) -> io::Result<u64> {
        let session = fastrand::u64(..);
        self.call(Verb::Create, session, 0, name).await?;
        let stored = self.upload(session, data).await;
        self.close(session).await;
        stored
    }

    async fn upload(&self, session: u64, data: impl AsyncRead + Unpin) -> io::Result<u64> {
        let chunks = stream::try_unfold((data, 0), |(mut data, position)| async move {
            let chunk = fill(self.client.node().buffer(CHUNK).await?, &mut data).await?;
            let next = (data, position + chunk.len() as u64);
            io::Result::Ok((!chunk.is_empty()).then_some(((position, chunk), next)))
        });
        let writes = chunks.map_ok(|(position, chunk)| async move {
            let (body, len) = (encode(Verb::Write, session, position, ""), chunk.len());
            let reply = checked(self.client.write(self.with(&body), chunk).await?)?;
            whole(reply.moved, len)
        });
        let add = |size, len| async move { Ok(size + len as u64) };
        let size = writes.try_buffer_unordered(WINDOW).try_fold(0, add).await?;
        self.call(Verb::Commit, session, size, "").await?;
        Ok(size)
    }

    /// Writes an object to `target`, and returns its size. A put or delete meanwhile changes nothing.
    pub async fn get(&self, name: &str, target: impl AsyncWrite + Unpin) -> io::Result<u64> {
        let session = fastrand::u64(..);
        let size = self.call(Verb::Open, session, 0, name).await?;
        let size = u64::from_le_bytes(size.first_chunk().copied().ok_or(ErrorKind::InvalidData)?);
        let fetched = self.download(session, size, target).await;
        self.close(session).await;
        fetched.map(|()| size)
    }

    async fn download(
        &self,
        session: u64,
        size: u64,
        mut target: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let reads = stream::iter((0..size).step_by(CHUNK)).map(|position| async move {
            let len = (size - position).min(CHUNK as u64) as usize;
            let chunk = (self.read(&encode(Verb::Read, session, position, ""), len)).await?;
            whole(chunk.len(), len).map(|_| chunk)
        });
        let mut chunks = reads.buffered(WINDOW);
        while let Some(chunk) = chunks.try_next().await? {
            target.write_all(&chunk).await?;
        }
        target.flush().await
    }

    /// Removes an object, durably.
    pub async fn delete(&self, name: &str) -> io::Result<()> {
        self.call(Verb::Delete, 0, 0, name).await.map(drop)
    }

    /// Every name, in order.
    pub async fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::<String>::new();
        loop {
            let last = names.last().map_or("", String::as_str);
            let page = (self.read(&encode(Verb::List, 0, 0, last), LIST_BYTES)).await?;
            if page.is_empty() {
                return Ok(names);
            }
            names.extend(String::from_utf8_lossy(&page).lines().map(String::from));
        }
    }

    fn with<'a>(&self, body: &'a [u8]) -> Call<'a> {
        Call::new(self.server, PORTAL).body(body)
    }

    async fn call(&self, verb: Verb, session: u64, at: u64, name: &str) -> io::Result<Vec<u8>> {
        let body = encode(verb, session, at, name);
        Ok(checked(self.client.call(self.with(&body)).await?)?
            .body
            .to_vec())
    }

    async fn read(&self, body: &[u8], len: usize) -> io::Result<Bytes> {
        let sink = self.client.node().buffer(len).await?;
        checked(self.client.read(self.with(body), sink).await?).map(Reply::into_bytes)
    }

    async fn close(&self, session: u64) {
        let body = encode(Verb::Close, session, 0, "");
        let _ = (self.closer.call(self.with(&body).timeout(CLOSE_TIMEOUT))).await;
    }
}

fn encode(verb: Verb, session: u64, position: u64, name: &str) -> Vec<u8> {
    let name = name.into();
    let command = Command {
        verb,
        session,
        position,
        name,
    };
    command.encode()
}

/// Reads straight into the memory that the server will take the bytes from.
async fn fill(mut chunk: Buffer, data: &mut (impl AsyncRead + Unpin)) -> io::Result<Buffer> {
    let mut len = 0;
    while len < chunk.len() {
        match data.read(&mut chunk[len..]).await? {
            0 => chunk.set_len(len),
            more => len += more,
        }
    }
    Ok(chunk)
}

fn whole(moved: usize, len: usize) -> io::Result<usize> {
    let short = || format!("the server moved {moved} bytes of {len}");
    (moved == len)
        .then_some(len)
        .ok_or_else(|| io::Error::new(ErrorKind::UnexpectedEof, short()))
}
