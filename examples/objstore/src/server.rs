//! Answers requests: the network on tokio's workers, and the disk on its blocking threads.

use std::io;
use std::sync::Arc;

use ulnet_async::{Body, Bytes, Client, Refusal, Request, Server};

use crate::Directory;
use crate::protocol::{self, Entry, Failure, LIST, Name, Outcome, PING, Part, READ, STAT, WRITE};

/// Answers `server`'s requests until it ends. `client` passes writes on to other servers.
pub async fn serve(directory: Directory, mut server: Server, client: Client) {
    let directory = Arc::new(directory);
    while let Some(mut request) = server.accept().await {
        let (directory, client) = (directory.clone(), client.clone());
        tokio::spawn(async move {
            let handler = Handler { directory, client };
            let outcome = handler.handle(&mut request).await;
            request.reply_typed(outcome)
        });
    }
}

struct Handler {
    directory: Arc<Directory>,
    client: Client,
}

impl Handler {
    async fn handle(&self, request: &mut Request) -> Result<Body, Refusal> {
        Ok(if let Some(()) = request.arguments(PING)? {
            PING.encode_reply(&Ok(()))
        } else if let Some(name) = request.arguments(STAT)? {
            STAT.encode_reply(&self.on_disk(move |disk| disk.read(&name, 0, &mut [])).await)
        } else if let Some(()) = request.arguments(LIST)? {
            LIST.encode_reply(&self.on_disk(Directory::list).await)
        } else if let Some((name, offset)) = request.arguments(READ)? {
            READ.encode_reply(&self.read(request, name, offset).await)
        } else if let Some((part, chain)) = request.arguments(WRITE)? {
            WRITE.encode_reply(&self.write(request, part, chain).await)
        } else {
            return Err(request.unknown_method());
        })
    }

    /// Reads straight into the memory that the bytes are sent from.
    async fn read(&self, request: &mut Request, name: Name, offset: u64) -> Outcome<Entry> {
        let mut data = request.node().buffer(request.len).await?;
        let fill = move |disk: &Directory| Ok((disk.read(&name, offset, &mut data)?, data));
        let (entry, mut data) = self.on_disk(fill).await?;
        data.set_len(entry.part_len(offset).min(request.len));
        request.push(data).await?;
        Ok(entry)
    }

    /// Writes to the disk and to the rest of the chain at once, from the same memory.
    async fn write(&self, request: &mut Request, part: Part, chain: Vec<String>) -> Outcome<()> {
        let chain: Vec<_> = chain
            .iter()
            .map(|id| id.parse())
            .collect::<Result<_, _>>()?;
        let mut data = Bytes::new();
        if request.len > 0 {
            let sink = request.node().buffer(request.len).await?;
            data = Bytes::from_owner(request.pull(sink).await?);
        }
        let onward = protocol::write(
            &self.client,
            &chain,
            (part.clone(), data.clone()),
            Some(request),
        );
        let onward = async {
            // A stopped successor must not hold this request's room after the client has moved on.
            tokio::select! {
                outcome = onward => outcome,
                () = request.abandoned() => Err(io::Error::other("nobody awaits it").into()),
            }
        };
        let (here, onward) =
            tokio::join!(self.on_disk(move |disk| disk.write(&part, &data)), onward);
        here.and(onward.map_err(|Failure { hop, why }| Failure { hop: hop + 1, why }))
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Directory) -> io::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let directory = self.directory.clone();
        Ok(tokio::task::spawn_blocking(move || work(&directory)).await??)
    }
}
