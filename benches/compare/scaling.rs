//! What idle peers and match entries cost the one busy peer of a server.
//!
//! Two servers run in this process, on one CPU, and only the first has those peers or entries. `ulnet selftest`
//! loads each in turn, while the other sleeps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit, setrlimit};
use ulnet::{Entry, Node, ProcessId};
use ulnet_selftest::{Server, Test, host};

use crate::contest::alternate;
use crate::process::CommandLine;
use crate::report::Outcome;
use crate::row::{Row, SMALL};
use crate::{Comparison, Options, Result, ours};

const IDLE_PEERS: usize = 1000;
const ENTRIES: u64 = 100_000;
/// The portals at which the requests of `ping` and the messages of `stream` are matched.
const PORTALS: [u32; 2] = [50, 53];
/// Far from any bits that the selftest uses.
const FIRST_BITS: u64 = 0x5eed << 48;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Extra {
    IdlePeers,
    Entries,
}

pub fn compare(comparison: &mut Comparison) {
    let extras = [
        (
            Extra::IdlePeers,
            "beside 1,000 idle peers / alone",
            0.9,
            1.0,
        ),
        (Extra::Entries, "with 100,000 entries / without", 0.8, 0.95),
    ];
    for (extra, name, mark, goal) in extras {
        // A stream may be held back by its sender, and would then hide a slower server.
        for test in [Test::Stream, Test::Ping] {
            let row = Row::new("shm", test, SMALL, name).mark(mark).goal(goal);
            comparison.run(&row, |options| measure(options, &row, extra));
        }
    }
}

fn measure(options: &Options, row: &Row, extra: Extra) -> Result<Outcome> {
    let [client_cpu, server_cpu] = options.cpus;
    let schedule = options.local_schedule();
    let mut nodes = [Node::builder().build()?, Node::builder().build()?];
    if extra == Extra::Entries {
        attach_entries(&mut nodes[0])?;
    }
    let burdened = nodes[0].id();
    let lines = nodes.each_ref().map(|node| {
        let (selftest, id) = (ours::selftest(row, schedule.seconds), node.id());
        let arguments = format!("{selftest} --cpus {client_cpu} --to {id}");
        CommandLine::default().word(ours::PROGRAM).words(arguments)
    });
    let figures = while_serving(&mut nodes, server_cpu, || {
        let mut peers = match extra {
            Extra::IdlePeers => connect_peers(burdened)?,
            Extra::Entries => Vec::new(),
        };
        let figures = alternate(schedule.rounds, |side| ours::figure(row, &lines[side]))?;
        if peers.iter_mut().all(is_connected) {
            Ok(figures)
        } else {
            Err("an idle peer lost its connection".into())
        }
    })?;
    Ok(Outcome::of_pairs(figures, lines.each_ref(), Vec::new()))
}

fn serve(node: &mut Node, mut server: Server, stop: &AtomicBool) {
    while !stop.load(Ordering::Relaxed) {
        if let Some(event) = node.wait(Duration::MAX) {
            server.handle(node, event);
        }
    }
    server.drain(node, Instant::now() + Duration::from_secs(2));
    node.shutdown(Duration::from_secs(2));
}

fn while_serving<T>(nodes: &mut [Node], cpu: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let servers = nodes.iter_mut().map(Server::open);
    let servers = servers.collect::<std::result::Result<Vec<_>, _>>()?;
    let wakers: Vec<_> = nodes.iter().map(Node::waker).collect();
    let stop = &AtomicBool::new(false);
    thread::scope(|scope| {
        let start = |(node, server)| {
            scope.spawn(move || {
                host::pin(cpu as usize).map_err(|cause| cause.to_string())?;
                serve(node, server, stop);
                Ok::<_, String>(())
            })
        };
        let threads: Vec<_> = nodes.iter_mut().zip(servers).map(start).collect();
        let outcome = work();
        stop.store(true, Ordering::Relaxed);
        wakers.iter().for_each(|waker| waker.wake());
        for thread in threads {
            thread.join().map_err(|_| "a server panicked")??;
        }
        outcome
    })
}

/// So many on each portal, with match bits that no message has. They come before the server's own.
fn attach_entries(node: &mut Node) -> Result<()> {
    for portal in PORTALS {
        for number in 0..ENTRIES {
            let buffer = node.buffer(SMALL as usize)?;
            node.attach(Entry::for_put(portal, FIRST_BITS + number), buffer)?;
        }
    }
    Ok(())
}

fn connect_peers(server: ProcessId) -> Result<Vec<Node>> {
    // Each takes several descriptors.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;
    let connect = |_| {
        let mut peer = Node::builder().set("memory_limit", 16 << 20).build()?;
        peer.ping(server, PATIENCE)?;
        Ok(peer)
    };
    (0..IDLE_PEERS).map(connect).collect()
}

fn is_connected(peer: &mut Node) -> bool {
    peer.poll();
    !peer.connections().is_empty()
}
