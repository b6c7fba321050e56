//! Who maps whose pool on shared memory. Each side is a process, which is this program run again.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use rustix::process::{DumpableBehavior, geteuid, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use ulnet::{Entry, Get, Memory, Node, ProcessId, Put};
use ulnet_testkit::{PATIENCE, pattern};

const PORTAL: u32 = 9;
const SIDE: &str = "ULNET_TEST_SIDE";
const SERVER: &str = "ULNET_TEST_SERVER";
/// Around the ends of a ring's record, and up to the longest message.
const LAYOUTS: [&[usize]; 5] = [&[4080], &[4081], &[8160], &[1, 70_000, 4096, 3], &[1 << 20]];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    /// It has no capability.
    Ordinary,
    NotDumpable,
    /// It has one capability, which lets it read no other process.
    Capable,
    /// It has all of root's.
    Root,
}

fn memory(node: &mut Node, layout: &[usize]) -> Memory {
    let buffers = layout.iter().map(|&len| node.buffer(len).unwrap());
    buffers.collect::<Vec<_>>().into()
}

fn maps_peers_pool() -> bool {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    (maps.lines()).any(|line| line.contains("ulnet-pool") && line.contains(" r--s "))
}

/// Sends back whatever it is sent.
fn serve(node: &mut Node) {
    println!("\nid={}", node.id());
    for (bits, layout) in (0..).zip(LAYOUTS) {
        let sink = memory(node, &[layout.iter().sum()]);
        let entry = node.attach(Entry::for_put(PORTAL, bits).timeout(PATIENCE), sink);
        let received = node.finish(entry.unwrap()).unwrap();
        received.status.unwrap();
        if bits == 0 {
            println!("maps={}", maps_peers_pool());
        }
        let entry = Entry::for_get(PORTAL, bits).timeout(PATIENCE);
        node.attach(entry, received.memory.unwrap()).unwrap();
    }
    let last = node.attach(
        Entry::for_put(PORTAL, 99).timeout(PATIENCE),
        Memory::default(),
    );
    node.finish(last.unwrap()).unwrap().status.unwrap();
}

fn call(node: &mut Node, server: ProcessId) {
    for (bits, layout) in (0..).zip(LAYOUTS) {
        let (mut source, sink) = (memory(node, layout), memory(node, layout));
        pattern::fill(&mut source, bits);
        let put = node.put(Put::new(server, PORTAL, bits).ack(), source);
        node.finish(put.unwrap()).unwrap().status.unwrap();
        let get = node.get(Get::new(server, PORTAL, bits), sink).unwrap();
        let reply = node.finish(get).unwrap();
        reply.status.unwrap();
        pattern::check(&reply.memory.unwrap(), bits, layout.iter().sum());
    }
    println!("\nmaps={}", maps_peers_pool());
    let last = node.put(Put::new(server, PORTAL, 99), Memory::default());
    node.finish(last.unwrap()).unwrap().status.unwrap();
}

fn command(side: Side) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    let test = thread::current().name().unwrap().to_owned();
    command.args(["--exact", &test, "--include-ignored", "--nocapture"]);
    command
        .env(SIDE, format!("{side:?}"))
        .stdout(Stdio::piped());
    if geteuid().is_root() && side != Side::Root {
        // Root gets the bounding set when it runs a program.
        let kept = (side == Side::Capable).then_some(CapabilitySet::NET_BIND_SERVICE);
        let drop_others = move || {
            let all = (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
            for capability in all.filter(|&one| Some(one) != kept) {
                // It fails for those that this kernel does not have.
                let _ = remove_capability_from_bounding_set(capability);
            }
            Ok(())
        };
        // SAFETY: it only makes system calls.
        unsafe { command.pre_exec(drop_others) };
    }
    command
}

fn field(output: impl Read, name: &str) -> String {
    // A byte at a time, so that nothing past the line is taken.
    let mut lines = BufReader::with_capacity(1, output).lines();
    let value = lines.find_map(|line| Some(line.unwrap().strip_prefix(name)?.to_owned()));
    value.unwrap_or_else(|| panic!("a side ended before it gave {name}"))
}

/// Moves bulk data both ways, with each side as the server in turn.
fn assert_mapping(sides: [Side; 2], maps_other: [bool; 2]) {
    if let Ok(side) = env::var(SIDE) {
        if side == "NotDumpable" {
            set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
        }
        let mut node = Node::builder().build().unwrap();
        node.set_lazy(PORTAL, true).unwrap();
        return match env::var(SERVER) {
            Ok(server) => call(&mut node, server.parse().unwrap()),
            Err(_) => serve(&mut node),
        };
    }
    for order in [[0, 1], [1, 0]] {
        let mut server = command(sides[order[0]]).spawn().unwrap();
        let id = field(server.stdout.as_mut().unwrap(), "id=");
        let client = command(sides[order[1]]).env(SERVER, id).spawn().unwrap();
        for (mut child, index) in [(client, order[1]), (server, order[0])] {
            let maps = field(child.stdout.as_mut().unwrap(), "maps=");
            assert!(child.wait_with_output().unwrap().status.success());
            assert_eq!(maps, maps_other[index].to_string(), "{:?}", sides[index]);
        }
    }
}

#[test]
fn ordinary_processes_map_each_others_pools() {
    assert_mapping([Side::Ordinary; 2], [true; 2]);
}

#[test]
fn a_process_that_is_not_dumpable_shares_no_pool() {
    assert_mapping([Side::NotDumpable, Side::Ordinary], [true, false]);
}

#[test]
fn two_processes_that_are_not_dumpable_copy_both_ways() {
    assert_mapping([Side::NotDumpable; 2], [false; 2]);
}

#[test]
#[ignore = "needs root, to hand out capabilities"]
fn a_process_shares_no_pool_with_a_peer_that_lacks_its_capability() {
    assert_mapping([Side::Capable, Side::Ordinary], [true, false]);
}

#[test]
#[ignore = "needs root, to hand out capabilities"]
fn root_maps_the_pool_of_root() {
    assert_mapping([Side::Root; 2], [true; 2]);
}
