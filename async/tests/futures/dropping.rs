//! Futures dropped at random points, beside others that must succeed.
//!
//! The pools are small, so memory is reused as soon as they have it back. A late write then spoils
//! a canary, and a late read sends the wrong bytes. `ULNET_DROPS` sets the count.

use std::pin::pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use fastrand::Rng;
use futures_util::future::join_all;
use ulnet::{Buffer, Builder, Entry, Error, Get, Node, ProcessId, Put};
use ulnet_async::{
    AsyncNode, Bytes, Call, Client, ClientOptions, Direction, Form, Request, Server,
};
use ulnet_testkit::pattern::{self, POISON};
use ulnet_testkit::tasks;

use crate::rig::{PORTAL, Rig, SERVICE, holdings_of};

const TASKS: u64 = 6;
const LONGEST: usize = 40_000;
/// The most that a node keeps for short messages such as these.
const SEND_BUFFERS: u64 = 256 * 256;
const SHIFTS: u32 = 4096;
/// A transfer's data starts at its own shift.
static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| pattern::data(1, LONGEST + SHIFTS as usize));
static CANARY: [u8; LONGEST] = [POISON; LONGEST];

fn data(shift: u32, len: usize) -> &'static [u8] {
    &TABLE[shift as usize..][..len]
}

async fn holding<F: Form>(node: &AsyncNode<F>, bytes: &[u8]) -> Result<Buffer, Error> {
    let mut buffer = node.buffer(bytes.len()).await?;
    buffer.copy_from_slice(bytes);
    Ok(buffer)
}

/// Polls `future` up to `polls` times, and lets other threads run in between.
async fn for_a_while<F: Future>(polls: u32, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    for poll in 1..=polls {
        let polled = std::future::poll_fn(|context| Poll::Ready(future.as_mut().poll(context)));
        if let Poll::Ready(output) = polled.await {
            return Some(output);
        }
        if poll < polls {
            std::thread::yield_now();
            tokio::task::yield_now().await;
        }
    }
    None
}

#[derive(Clone)]
struct Caller<F: Form> {
    client: Client<F>,
    server: ProcessId,
}

impl<F: Form> Caller<F> {
    /// Returns whether it was dropped before its end. It has no `polls` if it must succeed.
    async fn transfer(&self, rng: &mut Rng, polls: Option<u32>) -> bool {
        let (node, server) = (self.client.node(), self.server);
        let (kind, shift) = (rng.u8(..6), rng.u32(..SHIFTS));
        let len = [rng.usize(1..4000), rng.usize(4000..=LONGEST)][rng.usize(..2)];
        let wanted = data(shift, len);
        let buffer = holding(node, if kind < 4 { wanted } else { &CANARY[..len] });
        let buffer = buffer.await.unwrap();
        // The handler of a doomed call may drop its own future too.
        let handlers_polls = polls.map_or(0, |_| rng.u32(..8).saturating_sub(4));
        let body = [shift, handlers_polls].map(u32::to_le_bytes).concat();
        let call = Call::new(server, SERVICE).body(&body);
        let put = Put::new(server, PORTAL, 1).header_data(shift.into()).ack();
        let work = async {
            let moved = match kind {
                0 => node.put(put, buffer).await?.len,
                1 => node.put(put, Bytes::from_owner(buffer)).await?.len,
                2 => self.client.write(call, buffer).await?.moved,
                3 => (self.client.write(call, Bytes::from_owner(buffer)).await?).moved,
                _ => {
                    let get = Get::new(server, PORTAL, 2).offset(shift);
                    let got = match kind {
                        4 => node.get(get, buffer).await?.into_bytes(),
                        _ => self.client.read(call, buffer).await?.into_bytes(),
                    };
                    assert!(wanted.starts_with(&got), "wrong bytes arrived");
                    got.len()
                }
            };
            assert!(moved == len || handlers_polls > 0);
            Ok::<_, Error>(())
        };
        let outcome = match polls {
            Some(polls) => for_a_while(polls, work).await,
            None => Some(work.await),
        };
        outcome.map(Result::unwrap).is_none()
    }

    async fn drop_futures(self, seed: u64, count: u64) {
        let (mut rng, mut dropped) = (Rng::with_seed(seed), 0);
        while dropped < count {
            let mut canaries = Vec::new();
            for _ in 0..8 {
                let most = 1 << rng.u32(..6);
                let polls = rng.u32(1..=most);
                dropped += u64::from(self.transfer(&mut rng, Some(polls)).await);
                let canary = holding(self.client.node(), &CANARY[..rng.usize(1..=LONGEST)]);
                canaries.push(canary.await.unwrap());
            }
            self.transfer(&mut rng, None).await;
            assert!(canaries.iter().all(|canary| CANARY.starts_with(canary)));
        }
    }
}

async fn handle<F: Form>(mut request: Request<F>, wrong: &AtomicU64) -> Result<(), Error> {
    let word =
        |index: usize| u32::from_le_bytes(request.body[4 * index..][..4].try_into().unwrap());
    let (wanted, polls) = (data(word(0), request.len), word(1));
    let is_read = request.direction == Some(Direction::Read);
    let contents = if is_read {
        wanted
    } else {
        &CANARY[..request.len]
    };
    let buffer = holding(request.node(), contents).await?;
    let work = async {
        if is_read {
            request.push(buffer).await?;
        } else if *request.pull(buffer).await? != *wanted {
            wrong.fetch_add(1, Ordering::Relaxed);
        }
        Ok::<_, Error>(())
    };
    match polls {
        0 => work.await?,
        polls => for_a_while(polls, work).await.unwrap_or(Ok(()))?,
    }
    request.reply(0, &[])
}

async fn take_puts<F: Form>(node: &AsyncNode<F>, wrong: &AtomicU64) {
    loop {
        let buffer = holding(node, &CANARY).await.unwrap();
        let mut entry = node
            .attach(Entry::for_put(PORTAL, 1), buffer)
            .await
            .unwrap();
        // A PUT that is cancelled before its transfer fails here too.
        if let Ok(event) = entry.next_event().await.unwrap() {
            let got = entry.detach().await.unwrap();
            let is_whole = got.starts_with(data(event.header_data as u32, event.length));
            wrong.fetch_add(u64::from(!is_whole), Ordering::Relaxed);
        }
    }
}

pub async fn dropped_futures_harm_nothing<F: Rig>(builder: Builder) {
    let drops = std::env::var("ULNET_DROPS").map_or(3000, |count| count.parse::<u64>().unwrap());
    let builder = builder.set("memory_limit", 8 << 20);
    let nodes = [F::node(builder.clone()).await, F::node(builder).await];
    let ([near, far], at_first) = (&nodes, join_all(nodes.iter().map(holdings_of)).await);
    let wrong = AtomicU64::new(0);

    far.set_lazy(PORTAL, true).await.unwrap();
    let table = Entry::for_get(PORTAL, 2).unlimited().remote_offsets();
    let table = far.attach(table, holding(far, &TABLE).await.unwrap());
    let mut table = table.await.unwrap();
    let server = Server::open(far, SERVICE).await.unwrap();
    let serving = async {
        tokio::join!(
            server.serve(|request| handle(request, &wrong)),
            join_all((0..8).map(|_| take_puts(far, &wrong))),
            async move { while table.next_event().await.is_some() {} },
        )
    };

    // A replay would hide a broken connection.
    let mut options = ClientOptions::default();
    options.max_replays = 0;
    let client = Client::with_options(near, options).await.unwrap();
    let server = far.id();
    let callers = std::iter::repeat_n(Caller { client, server }, TASKS as usize);
    let tasks = (callers.zip(0..)).map(|(caller, seed)| {
        tokio::task::spawn_local(caller.drop_futures(seed, drops.div_ceil(TASKS)))
    });
    tokio::select! {
        ends = join_all(tasks) => ends.into_iter().for_each(Result::unwrap),
        _ = serving => unreachable!(),
    }
    assert_eq!(wrong.into_inner(), 0, "wrong bytes were sent");

    far.set_lazy(PORTAL, false).await.unwrap();
    for (node, (handles, bytes)) in nodes.iter().zip(at_first) {
        tasks::until(async || {
            let now = holdings_of(node).await;
            now.0 == handles && now.1 <= bytes + SEND_BUFFERS
        })
        .await;
        let stats = node.inspect(Node::stats).await.unwrap();
        assert_eq!((stats.timeouts, stats.connections_closed), (0, 0));
    }
}
