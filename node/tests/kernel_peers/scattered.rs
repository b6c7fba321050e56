//! Scattered memory against the real kernel's selftest, whose RPCs are laid out here by hand.

use std::time::Duration;

use ulnet::{Entry, ErrorKind, Get, Handle, Memory, Nid, Node, Put};
use ulnet_testkit::{pattern, scatter};

const FRAMEWORK: u32 = 51;
const TESTS: u32 = 50;
const RDMA: u32 = 52;
/// Each is a service and the type of its request.
const MAKE_SESSION: (u64, u32) = (1, 0);
const REMOVE_SESSION: (u64, u32) = (2, 2);
const BATCH: (u64, u32) = (3, 4);
const ADD_TEST: (u64, u32) = (4, 8);
const BRW: (u64, u32) = (11, 12);
const READ: u32 = 1;
const WRITE: u32 = 2;
const FULL_CHECK: u32 = 3;
const WORD: [u8; 8] = 0xeeb0_eeb1_eeb2_eeb3_u64.to_ne_bytes();
const REPLY_ID: u64 = 1;
const BULK_ID: u64 = 2;

const LEN: u32 = (1 << 20) - 512;
const LAYOUTS: [&str; 2] = ["4096x25,3584,4096x230", "1048064"];
/// A `fragment_rule` and a `sink_mapping`.
const WAYS: [(&str, &str); 6] = [
    ("ulnet", "auto"),
    ("ulnet", "window"),
    ("ulnet", "register"),
    ("ulnet", "fragments"),
    ("ulnet", "bounce"),
    ("2.12", "auto"),
];

struct Console {
    node: Node,
    kernel: Nid,
}

impl Console {
    fn message(&mut self, kind: u32, body: &[&[u8]]) -> Memory {
        let header = [0xeeb0_f00d, 1, kind, 0, 0, 1].map(u32::to_ne_bytes);
        let bytes = [header.concat(), body.concat()].concat();
        let mut buffer = self.node.buffer(160).unwrap();
        buffer[..bytes.len()].copy_from_slice(&bytes);
        buffer.into()
    }

    fn attach(&mut self, entry: Entry, memory: impl Into<Memory>) -> Handle {
        let entry = entry.timeout(Duration::from_secs(60));
        self.node.attach(entry, memory).unwrap()
    }

    #[track_caller]
    fn finish(&mut self, handle: Handle) -> Memory {
        let event = self.node.finish(handle).unwrap();
        event.status.unwrap();
        event.memory.unwrap()
    }

    #[track_caller]
    fn call(&mut self, (service, kind): (u64, u32), body: &[&[u8]]) {
        let reply = self.node.buffer(160).unwrap();
        let reply = self.attach(Entry::for_put(RDMA, REPLY_ID), reply);
        let request = self.message(kind, &[&REPLY_ID.to_ne_bytes(), &body.concat()]);
        let portal = if service == BRW.0 { TESTS } else { FRAMEWORK };
        let put = self
            .node
            .put(Put::new(self.kernel, portal, service), request);
        self.finish(put.unwrap());
        let reply = pattern::contents(&self.finish(reply));
        assert_eq!(reply[24..28], [0; 4], "the status of service {service}");
    }

    fn own_nid(&self) -> [u8; 8] {
        let address = self.node.id().nid().ipv4().unwrap();
        (5 << 48 | u64::from(address.to_bits())).to_ne_bytes()
    }

    fn session(&self) -> Vec<u8> {
        [self.own_nid(), 1u64.to_ne_bytes()].concat()
    }

    /// A test of whole-length writes: to the kernel, or from it to this node.
    fn add_test(&mut self, is_client: bool, loops: u32) {
        let counts = [BRW.0 as u32, loops, 1].map(u32::to_ne_bytes).concat();
        let parameters = [WRITE as u16, FULL_CHECK as u16].map(u16::to_ne_bytes);
        let body: [&[u8]; 8] = [
            &BULK_ID.to_ne_bytes(),
            &self.session(),
            &1u64.to_ne_bytes(),
            &counts,
            &[is_client.into(), 1],
            &u32::from(is_client).to_ne_bytes(),
            &parameters.concat(),
            &LEN.to_ne_bytes(),
        ];
        self.call(ADD_TEST, &body);
    }

    fn follow(&mut self, (rule, mapping): (&str, &str)) {
        for (name, value) in [("fragment_rule", rule), ("sink_mapping", mapping)] {
            let value = ulnet::tunable(name).unwrap().parse(value).unwrap();
            self.node.set(name, value).unwrap();
        }
    }

    fn scattered(&mut self, layout: &str) -> (Memory, scatter::Guards) {
        let make = |len| self.node.buffer(len).unwrap();
        scatter::pages(&scatter::lens(layout), 1, make)
    }

    /// The kernel PUTs to `layout`, and then GETs the same memory and checks it.
    fn read_and_write(&mut self, layout: &str) {
        let (mut memory, guards) = self.scattered(layout);
        for operation in [READ, WRITE] {
            let bulk = self.attach(Entry::for_put_and_get(RDMA, BULK_ID), memory);
            let fields = [operation, LEN, FULL_CHECK].map(u32::to_ne_bytes);
            self.call(BRW, &[&BULK_ID.to_ne_bytes(), &fields.concat()]);
            memory = self.finish(bulk);
            assert_written(&memory, &guards);
        }
    }

    /// Serves one write of the kernel's, by a GET_REQ.
    fn serve(&mut self, layout: &str) {
        let request = self.node.buffer(160).unwrap();
        let request = self.attach(Entry::for_put(TESTS, BRW.0), request);
        let request = pattern::contents(&self.finish(request));
        let id = |at: usize| u64::from_ne_bytes(request[at..at + 8].try_into().unwrap());
        let (sink, guards) = self.scattered(layout);
        let get = (self.node).get(Get::new(self.kernel, RDMA, id(32)).exact(), sink);
        assert_written(&self.finish(get.unwrap()), &guards);
        let reply = self.message(BRW.1 + 1, &[]);
        let put = self.node.put(Put::new(self.kernel, RDMA, id(24)), reply);
        self.finish(put.unwrap());
    }
}

#[track_caller]
fn assert_written(memory: &Memory, guards: &scatter::Guards) {
    assert!(pattern::contents(memory) == WORD.repeat(LEN as usize / 8));
    guards.check();
}

#[test]
#[ignore = "needs kernel LNet: run tests/kernel/run"]
fn every_mapping_works_in_each_direction() {
    let kernel = std::env::var("ULNET_KERNEL_NID").expect("ULNET_KERNEL_NID");
    let kernel = kernel.parse().unwrap();
    let builder = Node::builder().towards(kernel).service_port();
    let node = builder.set("memory_windows", 2).build().unwrap();
    let mut console = Console { node, kernel };
    let session = console.session();
    console.call(MAKE_SESSION, &[&session, &1u32.to_ne_bytes(), b"scattered"]);
    console.add_test(false, 8);
    for way in WAYS {
        console.follow(way);
        LAYOUTS.iter().for_each(|one| console.read_and_write(one));
    }

    let mut destination = console.node.buffer(12).unwrap();
    destination.copy_from_slice(&[&console.own_nid()[..], &12_345u32.to_ne_bytes()].concat());
    let destination = console.attach(Entry::for_get(RDMA, BULK_ID), destination);
    console.add_test(true, (WAYS.len() * LAYOUTS.len()) as u32);
    console.finish(destination);
    console.node.set_lazy(TESTS, true).unwrap();
    console.call(BATCH, &[&session, &1u64.to_ne_bytes(), &1u32.to_ne_bytes()]);
    for way in WAYS {
        console.follow(way);
        LAYOUTS.iter().for_each(|one| console.serve(one));
    }
    let used = console.node.fragmentation().total.mappings;
    let used = [used.window, used.register, used.fragments, used.bounce];
    assert_eq!(used, [8, 2, 2, 12]);

    // Only a GET_REQ is told that nothing matches.
    let sink = console.node.buffer(8192).unwrap();
    let get = console.node.get(Get::new(kernel, RDMA, 0).exact(), sink);
    let error = console.node.finish(get.unwrap()).unwrap().status;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::NoMatch);
    console.call(REMOVE_SESSION, &[&session]);
}
