//! A burst of 768 MiB, with default settings and on the real clock. It measures its whole process,
//! so it is a program of its own. `api/memory.rs` tests the rule on given times.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::event::{PollFd, PollFlags, poll};
use ulnet::{Builder, Entry, Memory, Node, Put};
use ulnet_testkit::{eventually, nodes, pattern};

const MIB: usize = 1 << 20;
const PORTAL: u32 = 9;
const PROMISE: Duration = Duration::from_secs(20);

fn status_mib(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes: usize = line.unwrap().trim_end_matches("kB").trim().parse().unwrap();
    kibibytes >> 10
}

/// With the pages of shared files, once for each mapping that has them, and those that a card pins.
fn resident_mib() -> usize {
    status_mib("VmRSS:") + status_mib("VmPin:")
}

/// The pages that pools hold, whether or not anybody maps them.
fn pools_mib() -> usize {
    let paths = fs::read_dir("/proc/self/fd").unwrap();
    let pools = paths.map(|entry| entry.unwrap().path()).filter(|path| {
        fs::read_link(path).is_ok_and(|name| name.to_string_lossy().contains("ulnet-pool"))
    });
    let blocks = pools.map(|path| rustix::fs::stat(path).unwrap().st_blocks as usize);
    blocks.sum::<usize>() * 512 / MIB
}

/// Moves `count` PUTs of 1 MiB, and returns the memory of both sides.
fn burst(client: &mut Node, server: &mut Node, count: u64) -> Vec<Memory> {
    let mut held = Vec::new();
    for number in 0..count {
        let (mut source, sink) = (client.buffer(MIB).unwrap(), server.buffer(MIB).unwrap());
        let data = pattern::data(number, 4096);
        source[MIB - 4096..].copy_from_slice(&data);
        server.attach(Entry::for_put(PORTAL, number), sink).unwrap();
        let put = Put::new(server.id(), PORTAL, number);
        client.put(put, source).unwrap();
        eventually(|| {
            for event in [client.poll(), server.poll()].into_iter().flatten() {
                event.status.unwrap();
                let memory = event.memory.unwrap();
                assert!(memory.buffers()[0].ends_with(&data));
                held.push(memory);
            }
            (held.len() as u64 == 2 * (number + 1)).then_some(())
        });
    }
    held
}

fn sleep_in_event_loop(node: &mut Node, is_over: &AtomicBool) {
    let descriptor = node.descriptor().unwrap().try_clone_to_owned().unwrap();
    while !is_over.load(Ordering::SeqCst) {
        assert!(node.poll().is_none());
        let timeout = node.arm().try_into().unwrap();
        if !is_over.load(Ordering::SeqCst) {
            poll(
                &mut [PollFd::new(&descriptor, PollFlags::IN)],
                Some(&timeout),
            )
            .unwrap();
        }
    }
}

/// The servers sleep in `wait` and the clients in an event loop, while this thread frees the burst.
fn a_burst_is_released(builders: &[Builder], mebibytes: u64) {
    let pair = |builder: &Builder| [(); 2].map(|()| builder.clone().build().unwrap());
    let mut pairs: Vec<_> = builders.iter().map(pair).collect();
    let before = resident_mib();
    let held: Vec<_> = (pairs.iter_mut())
        .map(|[client, server]| burst(client, server, mebibytes))
        .collect();
    let taken = 2 * pairs.len() * mebibytes as usize;
    assert!(resident_mib() >= taken);
    // A card's pool is in no file.
    assert_eq!(pools_mib() >= taken, pairs[0][0].fabric() != "verbs");

    let wakers: Vec<_> = pairs.iter().flatten().map(Node::waker).collect();
    let is_over = &AtomicBool::new(false);
    let left = thread::scope(|scope| {
        for [client, server] in &mut pairs {
            scope.spawn(move || sleep_in_event_loop(client, is_over));
            scope.spawn(move || assert!(server.wait(Duration::MAX).is_none()));
        }
        thread::sleep(Duration::from_millis(200));
        drop(held);
        let freed = Instant::now();
        let left = || resident_mib().saturating_sub(before).max(pools_mib());
        while left() > 16 && freed.elapsed() < PROMISE {
            thread::sleep(Duration::from_millis(100));
        }
        println!(
            "{} of {taken} MiB are left after {:?}",
            left(),
            freed.elapsed()
        );
        is_over.store(true, Ordering::SeqCst);
        wakers.iter().for_each(|waker| waker.wake());
        left()
    });
    assert!(left <= 16, "{left} MiB are still resident");

    // A card that kept the old pages would deliver zeroes.
    for [client, server] in &mut pairs {
        burst(client, server, 8);
    }
}

#[test]
fn a_burst_leaves_sleeping_nodes_and_their_peers_on_shm_and_tcp() {
    a_burst_is_released(&[nodes::shm(), nodes::tcp()], 768);
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn a_burst_is_deregistered_on_verbs() {
    // An emulated guest has little memory.
    a_burst_is_released(&[nodes::verbs()], 48);
}
