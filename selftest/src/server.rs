//! The servers of all the tests as one, and the loop for a node that only serves.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ulnet::{Error, Event, Node};

use crate::flow::FlowServer;
use crate::rpc::RpcServer;
use crate::token::Space;

/// How long the RPCs in progress get to finish when the server stops.
const DRAIN: Duration = Duration::from_secs(2);

/// Answers every test, for any number of clients. No method blocks.
#[derive(Debug)]
pub struct Server {
    rpcs: RpcServer,
    flows: FlowServer,
}

impl Server {
    /// Attaches the request buffers.
    pub fn open(node: &mut Node) -> Result<Self, Error> {
        Ok(Self {
            rpcs: RpcServer::open(node)?,
            flows: FlowServer::open(node)?,
        })
    }

    /// Takes an event, or hands it back if it is not the server's.
    #[inline]
    pub fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        match Space::of(event.token) {
            Space::FLOW_SERVER => self.flows.handle(node, event),
            Space::RPC_SERVER => self.rpcs.handle(node, event),
            _ => return Some(event),
        }
        None
    }

    /// The RPCs and flows that hold buffers.
    pub fn in_progress(&self) -> usize {
        self.rpcs.in_progress() + self.flows.in_progress()
    }

    /// Takes no more requests, and ends the flows. RPCs that have arrived go on.
    pub fn close(&mut self, node: &mut Node) {
        self.rpcs.close(node);
        self.flows.close(node);
    }
}

/// Serves until `stop` is set and the node is [woken](Node::waker), then drains and shuts it down.
pub fn serve(node: &mut Node, mut server: Server, stop: &AtomicBool) {
    while !stop.load(Ordering::Relaxed) {
        if let Some(event) = node.wait(Duration::MAX) {
            server.handle(node, event);
        }
    }
    tracing::debug!("stopping with {} in progress", server.in_progress());
    server.close(node);
    let deadline = Instant::now() + DRAIN;
    let left = || deadline.saturating_duration_since(Instant::now());
    while server.in_progress() > 0 && !left().is_zero() {
        if let Some(event) = node.wait(left()) {
            server.handle(node, event);
        }
    }
    node.shutdown(left());
}
