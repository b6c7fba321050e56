//! Carries one operation past the failure of a minority of the servers.

use std::io;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use ulnet::ProcessId;
use ulnet_async::{Bytes, Client, Method};

use crate::protocol::{self, Entry, Name, Outcome, PART, PING, Part, READ, STAT, call_to};

/// Once a majority has answered, the other servers have this long to join a chain.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Quorum {
    client: Client,
    /// Those that have not failed this operation.
    servers: Vec<ProcessId>,
    majority: usize,
    /// A server that does not answer a ping in this time counts as stopped.
    patience: Duration,
}

impl Quorum {
    pub fn new(client: Client, servers: &[ProcessId]) -> Self {
        Self {
            client,
            servers: servers.into(),
            majority: servers.len() / 2 + 1,
            patience: Duration::from_secs(1),
        }
    }

    /// The answers of a majority of the servers, and of those that follow within `grace`.
    pub async fn ask<A: Serialize, R: DeserializeOwned>(
        &self,
        method: Method<A, Outcome<R>>,
        arguments: &A,
        grace: Duration,
    ) -> io::Result<Vec<(R, ProcessId)>> {
        let call = async |server| -> Outcome<_> {
            Ok((
                self.client
                    .invoke(call_to(server), method, arguments)
                    .await??,
                server,
            ))
        };
        let mut calls = FuturesUnordered::from_iter(self.servers.iter().copied().map(call));
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        while answers.len() < self.majority {
            match calls.next().await {
                Some(Ok(answer)) => answers.push(answer),
                Some(Err(failure)) => failures.push(failure.why),
                None => return Err(io::Error::other(failures.join("; "))),
            }
        }
        while let Ok(Some(outcome)) = timeout(grace, calls.next()).await {
            answers.extend(outcome);
        }
        Ok(answers)
    }

    /// An entry that is no older than any that has been acknowledged, and a server that has it.
    pub async fn newest(&self, name: &Name) -> io::Result<(Entry, ProcessId)> {
        let answers = self.ask(STAT, name, Duration::ZERO).await?.into_iter();
        Ok(answers
            .max_by_key(|(entry, _)| *entry)
            .expect("a majority is not empty"))
    }

    pub async fn read(&mut self, name: &Name, offset: u64) -> io::Result<(Entry, Bytes)> {
        let (client, arguments) = (self.client.clone(), (name.clone(), offset));
        loop {
            let (entry, server) = self.newest(name).await?;
            if entry.part_len(offset) == 0 {
                return Ok((entry, Bytes::new()));
            }
            // With room to spare, in case a longer object replaces it just now.
            let sink = client
                .node()
                .buffer(PART.min(2 * entry.part_len(offset)))
                .await?;
            let read = async {
                let (entry, reply) = client
                    .invoke_read(call_to(server), READ, &arguments, sink)
                    .await?;
                Ok((entry?, reply.into_bytes()))
            };
            let found = self.attempt(&[server], read).await?;
            if let Some(whole) = found.filter(|(entry, data)| data.len() == entry.part_len(offset))
            {
                return Ok(whole);
            }
        }
    }

    pub async fn write(&mut self, part: Part, data: Bytes) -> io::Result<()> {
        let client = self.client.clone();
        loop {
            let (alive, mut chain) = (self.ask(PING, &(), GRACE).await?, self.servers.clone());
            chain.retain(|&server| alive.contains(&((), server)));
            let write = protocol::write(&client, &chain, (part.clone(), data.clone()), None);
            if let Some(()) = self.attempt(&chain, write).await? {
                return Ok(());
            }
        }
    }

    /// Runs a call that needs every server of `chain`. With `None`, it is to be made again.
    async fn attempt<T>(
        &mut self,
        chain: &[ProcessId],
        call: impl Future<Output = Outcome<T>>,
    ) -> io::Result<Option<T>> {
        let has_spare = self.servers.len() > self.majority;
        tokio::select! {
            outcome = call => match outcome {
                Ok(value) => return Ok(Some(value)),
                Err(failure) => match chain.get(failure.hop).filter(|_| has_spare) {
                    Some(failed) => self.servers.retain(|server| server != failed),
                    None => return Err(io::Error::other(failure.why)),
                },
            },
            // The server may only be slow, and then a later attempt must be able to finish.
            () = self.silence(chain), if has_spare => self.patience = self.patience.saturating_mul(2),
        }
        Ok(None)
    }

    /// Resolves when a server of `chain` stops answering. No error would tell of that.
    async fn silence(&self, chain: &[ProcessId]) {
        let ping = |&server| {
            self.client
                .invoke(call_to(server).timeout(self.patience), PING, &())
        };
        sleep(GRACE).await;
        while try_join_all(chain.iter().map(ping)).await.is_ok() {
            sleep(GRACE).await;
        }
    }
}
