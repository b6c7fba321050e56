//! Answers requests: the network on tokio's workers, and the disk on its blocking threads.

mod directory;
mod sessions;

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use ulnet::Buffer;
use ulnet_async::{Request, Server};

use self::directory::{Directory, Name};
use self::sessions::{IDLE_LIMIT, Sessions, State, stale};
use crate::protocol::{CHUNK, Command, Verb, code_of, invalid};

/// A directory of objects.
#[derive(Debug)]
pub struct Store {
    directory: Arc<Directory>,
    sessions: Sessions,
}

impl Store {
    /// Locks an existing directory, and removes the unfinished objects of a server that crashed.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (directory, sessions) = (Directory::open(path)?, Sessions::default());
        Ok(Self {
            directory,
            sessions,
        })
    }

    /// Answers `server`'s requests until its node has gone.
    pub async fn serve(self, mut server: Server) {
        let (store, mut chores) = (Arc::new(self), tokio::time::interval(IDLE_LIMIT / 4));
        loop {
            let store = store.clone();
            tokio::select! {
                request = server.accept() => match request {
                    Some(request) => tokio::spawn(store.answer(request)),
                    None => return,
                },
                _ = chores.tick() => {
                    tokio::task::spawn_blocking(move || store.sessions.expire(IDLE_LIMIT))
                }
            };
        }
    }

    async fn answer(self: Arc<Self>, mut request: Request) {
        // Only a node that has shut down refuses a reply.
        let _ = match self.handle(&mut request).await {
            Ok(body) => request.reply(0, &body),
            Err(error) => request.reply(code_of(&error), error.to_string().as_bytes()),
        };
    }

    async fn handle(self: Arc<Self>, request: &mut Request) -> io::Result<Vec<u8>> {
        let (mut command, is_replay) = (Command::decode(&request.body)?, request.is_replay);
        if !matches!(command.verb, Verb::Write | Verb::Read | Verb::List) {
            return on_disk(move || self.change(&command, is_replay)).await;
        }
        if !(1..=CHUNK).contains(&request.len) {
            return Err(invalid(format!("a request moves 1 to {CHUNK} bytes")));
        }
        // A call that is longer than an RPC arrives in parts.
        command.position = command.position.saturating_add(request.offset as u64);
        let buffer = request.node().buffer(request.len).await?;
        if command.verb == Verb::Write {
            let data = request.pull(buffer).await?;
            on_disk(move || self.write(&command, &data)).await?;
        } else {
            let data = on_disk(move || self.fill(&command, buffer)).await?;
            request.push(data).await?;
        }
        Ok(Vec::new())
    }

    /// The verbs that have no bulk data.
    fn change(&self, command: &Command, is_replay: bool) -> io::Result<Vec<u8>> {
        let (name, id) = (Name::new(&command.name), command.session);
        match command.verb {
            Verb::Create => {
                let draft = self.directory.create(name?)?;
                self.sessions.start(id, State::Writing(draft))?;
            }
            Verb::Commit => self.commit(id, command.position)?,
            Verb::Open => {
                let file = self.directory.read(&name?)?;
                let session = self.sessions.start(id, State::Reading(file))?;
                let State::Reading(file) = &*session.read().map_err(|_| stale())? else {
                    return Err(stale());
                };
                return Ok(file.metadata()?.len().to_le_bytes().into());
            }
            Verb::Delete => match self.directory.delete(&name?) {
                Err(error) if is_replay && error.kind() == ErrorKind::NotFound => {}
                deleted => deleted?,
            },
            _ => self.sessions.end(id),
        }
        Ok(Vec::new())
    }

    fn commit(&self, id: u64, size: u64) -> io::Result<()> {
        let session = self.sessions.get(id)?;
        let mut state = session.write().map_err(|_| stale())?;
        match std::mem::replace(&mut *state, State::Failed) {
            State::Writing(draft) => draft.commit(size)?,
            State::Committed => {}
            _ => return Err(stale()),
        }
        *state = State::Committed;
        Ok(())
    }

    fn write(&self, command: &Command, data: &[u8]) -> io::Result<()> {
        let session = self.sessions.get(command.session)?;
        match &*session.read().map_err(|_| stale())? {
            State::Writing(draft) => draft.file.write_all_at(data, command.position),
            _ => Err(stale()),
        }
    }

    /// Reads straight into the memory that the bytes are sent from.
    fn fill(&self, command: &Command, mut buffer: Buffer) -> io::Result<Buffer> {
        if command.verb == Verb::List {
            let page = self.directory.list(&command.name, buffer.len())?;
            buffer.set_len(page.len());
            buffer.copy_from_slice(page.as_bytes());
            return Ok(buffer);
        }
        let session = self.sessions.get(command.session)?;
        match &*session.read().map_err(|_| stale())? {
            State::Reading(file) => file.read_exact_at(&mut buffer, command.position)?,
            _ => return Err(stale()),
        }
        Ok(buffer)
    }
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
