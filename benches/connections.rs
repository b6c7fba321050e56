//! What a connection costs in memory, measured over 1,000 of them at depth 8.
//!
//!     cargo bench --bench connections -- 192.0.2.1@o2ib [shared]
//!
//! `shared` gives each node a shared receive queue, whose fixed cost is not counted.
//! Both ends are in this process, so each figure is halved. It exits with 1 above the target.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use ulnet::{Entry, Nid, Node, Put};

const PEERS: usize = 20;
const CONNECTIONS_PER_PEER: usize = 50;
/// With receives of its own, and with shared ones.
const TARGET_KIB: [f64; 2] = [130.0, 24.0];
const PORTAL: u32 = 9;

/// KiB of send, receive and completion queues that the driver has mapped into this process. A
/// driver that has the library allocate them pins them instead.
fn mapped_queues() -> f64 {
    let maps = std::fs::read_to_string("/proc/self/maps").expect("/proc is mounted");
    let bytes = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
    };
    let queues = maps.lines().filter(|line| line.contains("/uverbs"));
    queues.filter_map(bytes).sum::<u64>() as f64 / 1024.0
}

/// In KiB: pinned, queues and resident in this process, and in use in the whole system.
fn memory() -> [f64; 4] {
    let field = |path: &str, name: &str| -> f64 {
        let text = std::fs::read_to_string(path).expect("/proc is mounted");
        let line = text.lines().find_map(|line| line.strip_prefix(name));
        let number = line.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        number.expect("Linux has the field")
    };
    [
        field("/proc/self/status", "VmPin:"),
        mapped_queues(),
        field("/proc/self/status", "VmRSS:"),
        -field("/proc/meminfo", "MemAvailable:"),
    ]
}

fn is_shared() -> bool {
    std::env::args().any(|word| word == "shared")
}

fn node(nid: Nid, connections: usize) -> Result<Node, ulnet::Error> {
    let builder = Node::builder().nid(nid).set("peer_credits", 8);
    let builder = builder.set("conns_per_peer", connections as i64);
    let builder = builder.set("shared_receives", 255 * i64::from(is_shared()));
    let mut node = builder.set("use_privileged_port", 0).build()?;
    let inbox = node.buffer(8192)?;
    let entry = Entry::for_put(PORTAL, 0).unlimited().remote_offsets();
    node.attach(entry, inbox)?;
    Ok(node)
}

/// Opens `count` connections, and makes a bulk transfer on each.
fn connect(from: &mut Node, to: &mut Node, count: usize) -> Result<(), ulnet::Error> {
    let (wanted, started) = (to.connections().len() + count, Instant::now());
    let (mut source, mut sent) = (Some(from.buffer(8192)?.into()), 0);
    while sent < count || source.is_none() {
        assert!(started.elapsed() < Duration::from_secs(120), "it hangs");
        if let Some(memory) = source.take() {
            from.put(Put::new(to.id(), PORTAL, 0), memory as ulnet::Memory)?;
            sent += usize::from(to.connections().len() == wanted);
        }
        to.poll();
        if let Some(event) = from.poll() {
            event.status?;
            source = event.memory;
        }
    }
    Ok(())
}

fn main() -> Result<ExitCode, ulnet::Error> {
    let Some(nid) = std::env::args().skip(1).find(|word| word != "--bench") else {
        println!("SKIPPED: memory per connection, because no NID on an RDMA device was given");
        return Ok(ExitCode::SUCCESS);
    };
    let nid = nid.parse()?;
    let (mut hub, mut first) = (node(nid, CONNECTIONS_PER_PEER)?, node(nid, 1)?);
    let peers: Result<Vec<_>, _> = (0..PEERS).map(|_| node(nid, 1)).collect();
    let mut peers = peers?;
    // What a node needs once, at its first connection, is not counted.
    for node in peers.iter_mut().chain([&mut hub]) {
        connect(&mut first, node, 1)?;
    }
    let before = memory();
    for peer in &mut peers {
        connect(&mut hub, peer, CONNECTIONS_PER_PEER)?;
    }
    let after = memory();

    let target = TARGET_KIB[usize::from(is_shared())];
    let count = hub.connections().len() - 1;
    let [pinned, queues, resident, system] =
        [0, 1, 2, 3].map(|i| (after[i] - before[i]) / 2.0 / count as f64);
    println!(
        "{count} connections over {} at depth 8; KiB for one end of one:",
        hub.fabric()
    );
    println!("  pinned    {pinned:6.1}");
    println!("  queues    {queues:6.1}");
    println!(
        "  both      {:6.1}  (target: {target} at most)",
        pinned + queues
    );
    println!("  resident  {resident:6.1}  (with the heap)");
    println!("  system    {system:6.1}  (with the kernel's objects, and anything else that ran)");
    Ok(ExitCode::from(u8::from(pinned + queues > target)))
}
