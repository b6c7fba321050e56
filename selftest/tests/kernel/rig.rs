//! A node with its server and console, and a kernel, stepped on one thread.

use std::slice::from_mut;

use ulnet::Node;
use ulnet_selftest::Server;
use ulnet_selftest::console::{Command, Console, Outcome, Request};
use ulnet_testkit::eventually;

use crate::message::{FRAMEWORK, REPLIES, get};
use crate::peer::{Arrival, Kernel, pair};

pub struct Rig {
    pub node: Node,
    pub server: Server,
    pub console: Console,
    pub kernel: Kernel,
}

impl Rig {
    pub fn new() -> Self {
        let (mut node, kernel) = pair();
        let (server, console) = (
            Server::open(&mut node).unwrap(),
            Console::open(from_mut(&mut node)).unwrap(),
        );
        Self {
            node,
            server,
            console,
            kernel,
        }
    }

    pub fn step(&mut self) {
        if let Some(event) = self.node.poll()
            && let Some(event) = self.server.handle(&mut self.node, event)
        {
            assert!(
                self.console
                    .handle(from_mut(&mut self.node), 0, event)
                    .is_none()
            );
        }
    }

    #[track_caller]
    pub fn hear(&mut self, is_wanted: impl Fn(&Arrival) -> bool) -> Arrival {
        eventually(|| {
            self.step();
            self.kernel.take(&is_wanted)
        })
    }

    /// A reply or some bulk data.
    #[track_caller]
    pub fn hear_id(&mut self, id: u64) -> Vec<u8> {
        self.hear(|arrival| (arrival.portal, arrival.bits) == (REPLIES, id))
            .bytes
    }

    /// The next framework request, which must be for `service`.
    #[track_caller]
    pub fn hear_request(&mut self, service: u64) -> Vec<u8> {
        let request = self.hear(|arrival| arrival.portal == FRAMEWORK);
        assert_eq!(request.bits, service);
        request.bytes
    }

    pub fn answer(&mut self, request: &[u8], reply: &[u8]) {
        self.kernel.put(REPLIES, get(request, 24, 8), reply);
    }

    pub fn submit(&mut self, request: Request) {
        self.console
            .submit(from_mut(&mut self.node), Command { key: 1, request });
    }

    #[track_caller]
    pub fn outcome(&mut self) -> Outcome {
        eventually(|| {
            self.step();
            self.console.take().map(|(_, outcome)| outcome)
        })
    }

    /// For a request that the kernel has no part in.
    #[track_caller]
    pub fn ask(&mut self, request: Request) -> Outcome {
        self.submit(request);
        self.outcome()
    }
}
