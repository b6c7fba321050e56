use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use ulnet::{Builder, Node};
use ulnet_async::{AsyncNode, Form, Local, LocalNode, Threaded};

pub const PORTAL: u32 = 9;
pub const SERVICE: u32 = 28;
pub const SOON: Duration = Duration::from_millis(30);

pub fn spawn(builder: Builder) -> AsyncNode {
    AsyncNode::spawn(builder.build().unwrap()).unwrap()
}

/// A form of node, for the tests that run on both. They run in a `LocalSet`.
pub trait Rig: Form + Sized {
    async fn node(builder: Builder) -> AsyncNode<Self>;
}

impl Rig for Threaded {
    async fn node(builder: Builder) -> AsyncNode {
        spawn(builder)
    }
}

impl Rig for Local {
    /// It runs in a task of its own, until the test ends.
    async fn node(builder: Builder) -> LocalNode {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        tokio::task::spawn_local(LocalNode::run(builder.build().unwrap(), async |node| {
            sender.send(node).unwrap();
            std::future::pending::<()>().await;
        }));
        receiver.await.unwrap()
    }
}

pub async fn in_local_set<T>(test: impl Future<Output = T>) -> T {
    tokio::task::LocalSet::new().run_until(test).await
}

pub fn shm() -> AsyncNode {
    spawn(Node::builder())
}

/// A future that has been polled once, and has not ended.
#[track_caller]
pub fn started<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    let first = future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()));
    assert!(first.is_pending());
    future
}

/// A node's operations and entries, and the bytes of its buffers.
pub async fn holdings_of<F: Form>(node: &AsyncNode<F>) -> (u64, u64) {
    let stats = node.inspect(Node::stats).await.unwrap();
    (stats.handles, stats.buffer_bytes)
}

pub fn holdings(node: &AsyncNode) -> (u64, u64) {
    pollster::block_on(holdings_of(node))
}

/// Keeps the node's thread from doing anything, until the result is dropped.
pub fn hold_up(node: &AsyncNode) -> impl Drop + use<> {
    let (gate, opened) = std::sync::mpsc::channel::<()>();
    let (arrived, arrival) = std::sync::mpsc::channel();
    let holding = started(node.inspect(move |_| (arrived.send(()), opened.recv())));
    arrival.recv().unwrap();
    drop(holding);
    Box::new(gate)
}
