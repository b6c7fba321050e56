//! Steps a client and a server on one thread, which shows that neither blocks.

use std::time::{Duration, Instant};

use ulnet::Node;
use ulnet_testkit::allocations::{self, Counting};

use crate::client::Client;
use crate::flow::FlowClient;
use crate::report::Tally;
use crate::{Check, Destination, Load, Server, Spec, Test};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const PATIENCE: Duration = Duration::from_secs(60);

struct Bench {
    server: Server,
    server_node: Node,
    /// What the server's node holds when idle.
    server_handles: u64,
    node: Option<Node>,
    client: Box<dyn Client>,
    tally: Tally,
    spec: Spec,
}

impl Bench {
    fn start(test: Test, size: u64, concurrency: u32, is_ulnet: bool) -> Self {
        let spec = Spec {
            test,
            size,
            concurrency,
            check: Check::Full,
            duration: PATIENCE,
            timeout: PATIENCE,
        };
        let [mut server_node, mut node] = [(); 2].map(|()| Node::builder().build().unwrap());
        let id = server_node.id();
        let servers = [Destination { id, is_ulnet }];
        let (mut client, mut tally): (Box<dyn Client>, _) = (
            match test {
                Test::Pingpong | Test::Stream => {
                    Box::new(FlowClient::new(&mut node, &spec, &servers).unwrap())
                }
                _ => Box::new(Load::of_test(&mut node, &spec, &servers).unwrap()),
            },
            Tally::new(&node, test),
        );
        client.open(&mut node, &mut tally);
        let mut bench = Self {
            server: Server::open(&mut server_node).unwrap(),
            server_handles: server_node.stats().handles,
            server_node,
            node: Some(node),
            client,
            tally,
            spec,
        };
        bench.step_until(|bench| bench.client.is_idle());
        bench.tally.restart(bench.node.as_ref().unwrap(), PATIENCE);
        (bench.client).start(bench.node.as_mut().unwrap(), &mut bench.tally);
        bench
    }

    fn step_until(&mut self, done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !done(self) {
            assert!(Instant::now() < deadline, "{:?} hangs", self.spec);
            while let Some(event) = self.server_node.poll() {
                assert!(self.server.handle(&mut self.server_node, event).is_none());
            }
            if let Some(node) = &mut self.node
                && let Some(event) = node.poll()
            {
                self.client.handle(node, event, &mut self.tally);
            }
        }
    }

    fn exchange(&mut self, messages: u64) {
        let received = |bench: &Self| bench.server_node.stats().messages_received;
        let goal = received(self) + messages;
        self.step_until(|bench| received(bench) >= goal || bench.tally.has_failed());
        self.assert_no_errors();
    }

    fn finish(mut self) {
        self.tally
            .restart(self.node.as_ref().unwrap(), Duration::ZERO);
        (self.client).tick(self.node.as_mut().unwrap(), &mut self.tally);
        self.step_until(|bench| bench.client.is_idle());
        self.client.close(self.node.as_mut().unwrap());
        self.step_until(|bench| bench.client.is_idle() && bench.is_server_idle());
        self.assert_no_errors();
        assert!(self.tally.completed > 0);
        assert_eq!(self.node.unwrap().stats().handles, 0);
    }

    fn assert_no_errors(&self) {
        let report = self.tally.report(&self.spec, "shm", PATIENCE);
        assert_eq!(report.errors, 0, "{report:?}");
    }

    fn is_server_idle(&self) -> bool {
        self.server.in_progress() == 0 && self.server_node.stats().handles == self.server_handles
    }
}

const LOADS: [(Test, u64, u32); 7] = [
    (Test::Ping, 160, 8),
    (Test::Write, 1024, 8),
    (Test::Write, 8192, 8),
    (Test::Read, 8192, 8),
    (Test::Pingpong, 160, 1),
    (Test::Stream, 160, 32),
    (Test::Stream, 8192, 8),
];

#[test]
fn steady_load_allocates_nothing_and_ends_with_every_buffer_back() {
    for (test, size, concurrency) in LOADS {
        let mut bench = Bench::start(test, size, concurrency, true);
        bench.exchange(5000);
        assert_eq!(allocations::during(|| bench.exchange(5000)), 0, "{test:?}");
        bench.finish();
    }
}

#[test]
fn a_client_that_vanishes_leaves_nothing_on_the_server() {
    for (test, size, concurrency) in LOADS.into_iter().chain([(Test::Write, 65_536, 1024)]) {
        let mut bench = Bench::start(test, size, concurrency, true);
        bench.exchange(100);
        bench.node.take().unwrap().shutdown(Duration::ZERO);
        bench.step_until(Bench::is_server_idle);
    }
}

#[test]
fn the_kernels_pattern_passes_in_both_directions() {
    for test in [Test::Write, Test::Read] {
        let mut bench = Bench::start(test, 20 << 10, 4, false);
        bench.exchange(100);
        bench.finish();
    }
}

#[test]
fn requests_past_the_servers_budget_wait_their_turn() {
    for (test, size, concurrency) in [(Test::Write, 1024, 1024), (Test::Read, 1 << 20, 40)] {
        let mut bench = Bench::start(test, size, concurrency, true);
        bench.exchange(2 * u64::from(concurrency));
        bench.finish();
    }
}
