use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use ulnet::{Builder, Node};
use ulnet_async::AsyncNode;
use ulnet_testkit::eventually;

pub const PORTAL: u32 = 9;
pub const SERVICE: u32 = 28;
pub const SOON: Duration = Duration::from_millis(30);

pub fn spawn(builder: Builder) -> AsyncNode {
    AsyncNode::spawn(builder.build().unwrap()).unwrap()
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
pub fn holdings(node: &AsyncNode) -> (u64, u64) {
    let stats = pollster::block_on(node.inspect(Node::stats)).unwrap();
    (stats.handles, stats.buffer_bytes)
}

#[track_caller]
pub fn wait_until(mut is_so: impl FnMut() -> bool) {
    eventually(|| {
        std::thread::sleep(Duration::from_millis(1));
        is_so().then_some(())
    });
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
