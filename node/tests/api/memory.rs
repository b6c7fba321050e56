//! What a node keeps resident as time passes. The nodes are on shared memory, with a given clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ulnet::simulated::{Simulated, Timeline};
use ulnet::{Buffer, Entry, Node, Put, Route, Routing};
use ulnet_fabric::shm::Shm;
use ulnet_memory::Pool;
use ulnet_testkit::eventually;
use ulnet_testkit::pair::PORTAL;

const MIB: usize = 1 << 20;
const STEP: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Clock(Arc<AtomicU64>);

impl Clock {
    fn node(&self, nids: &[&str]) -> Node {
        let timeline = Timeline::new(self.0.clone()).unwrap();
        let pool = Pool::new(1 << 30).unwrap();
        let host = Simulated::new(&timeline, fastrand::u64(..), pool, Shm::open);
        let nids = nids.iter().map(|nid| nid.parse().unwrap());
        let builder = nids.fold(Node::builder(), |builder, nid| builder.nid(nid));
        builder.simulated(host).build().unwrap()
    }

    fn advance(&self, time: Duration) {
        self.0.fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    fn run(&self, seconds: u32, mut step: impl FnMut()) {
        for _ in 0..seconds * 10 {
            self.advance(STEP);
            step();
        }
    }
}

fn resident_mib(node: &Node) -> usize {
    let file = node.pool().file().unwrap();
    rustix::fs::fstat(file).unwrap().st_blocks as usize * 512 / MIB
}

fn buffers(node: &mut Node, mebibytes: usize) -> Vec<Buffer> {
    (0..mebibytes).map(|_| node.buffer(MIB).unwrap()).collect()
}

#[test]
fn a_small_load_does_not_keep_a_burst() {
    let clock = Clock::default();
    let mut node = clock.node(&[]);
    drop(buffers(&mut node, 96));
    assert_eq!(resident_mib(&node), 96);
    clock.run(10, || {
        drop(buffers(&mut node, 1));
        node.poll();
    });
    assert_eq!(resident_mib(&node), 1);
}

#[test]
fn a_load_that_returns_every_few_seconds_keeps_its_pages() {
    let clock = Clock::default();
    let mut node = clock.node(&[]);
    for _ in 0..12 {
        drop(buffers(&mut node, 16));
        clock.run(4, || {
            node.poll();
            assert_eq!(resident_mib(&node), 16);
        });
    }
}

#[test]
fn a_node_wakes_until_it_has_released_and_then_sleeps_on() {
    let clock = Clock::default();
    let mut node = clock.node(&[]);
    let held = buffers(&mut node, 64);
    let mut sleep = node.arm();
    drop(held);
    let mut slept = Duration::ZERO;
    while sleep < Duration::from_secs(3600) {
        slept += sleep;
        assert!(slept < Duration::from_secs(20));
        clock.advance(sleep);
        node.poll();
        sleep = node.arm();
    }
    assert_eq!(resident_mib(&node), 0);
}

#[test]
fn a_router_that_goes_on_forwarding_gives_back_a_bursts_buffers() {
    let clock = Clock::default();
    let mut router = clock.node(&["127.2.1.1@o2ib1", "127.2.2.1@o2ib2"]);
    router.set_routing(Routing::On);
    let [client, server] = [(1, 2), (2, 1)].map(|(near, far)| {
        let nid = format!("127.2.{near}.1@o2ib{near}");
        let mut node = clock.node(&[&nid]);
        let gateway = ulnet::ProcessId::new(nid.parse().unwrap(), router.id().pid());
        let route = Route::new(format!("o2ib{far}").parse().unwrap(), gateway);
        node.add_route(route).unwrap();
        node
    });
    let mut nodes = [client, router, server];
    // The server is not polled until the router holds all of the messages.
    let forward = |[client, router, server]: &mut [Node; 3], count: usize| {
        for _ in 0..count {
            let (source, sink) = (client.buffer(MIB).unwrap(), server.buffer(MIB).unwrap());
            server.attach(Entry::for_put(PORTAL, 0), sink).unwrap();
            let put = Put::new(server.id(), PORTAL, 0);
            client.put(put, source).unwrap();
        }
        let (mut events, mut is_held) = (0, count == 1);
        eventually(|| {
            clock.advance(Duration::from_micros(10));
            is_held |= router.router().pools[2].in_use == count as u32;
            let received = is_held.then(|| server.poll()).flatten();
            for event in [client.poll(), router.poll(), received]
                .into_iter()
                .flatten()
            {
                event.status.unwrap();
                events += 1;
            }
            (events == 2 * count).then_some(())
        });
    };
    forward(&mut nodes, 1);
    forward(&mut nodes, 8);
    assert_eq!(resident_mib(&nodes[1]), 8);
    clock.run(19, || forward(&mut nodes, 1));
    assert!(nodes[1].router().pools[2].allocated <= 2);
    assert!(resident_mib(&nodes[1]) <= 2);
}

#[test]
fn a_buffer_that_outlives_its_node_keeps_only_its_own_pages() {
    let mut node = Node::builder().build().unwrap();
    let pool = node.pool().clone();
    let _kept = buffers(&mut node, 16).pop();
    drop(node);
    let bytes = rustix::fs::fstat(pool.file().unwrap()).unwrap().st_blocks as usize * 512;
    assert_eq!(bytes / MIB, 1);
}

#[test]
fn buffers_are_aligned_as_the_manual_says() {
    let mut node = Node::builder().build().unwrap();
    let mut held = Vec::new();
    for len in [0, 1, 63, 100, 4000, 4095, 4096, 4097, 12_289, MIB, MIB + 1].repeat(4) {
        let mut buffer = node.buffer(len).unwrap();
        let boundary = if len >= 4096 { 4096 } else { 64 };
        assert_eq!(buffer.as_ptr().addr() % boundary, 0, "{len} bytes");
        // Leaves a gap that begins at an odd address.
        if len > 7 {
            drop(buffer.split_off(7));
        }
        held.push(buffer);
    }
}
