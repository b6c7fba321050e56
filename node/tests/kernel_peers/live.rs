//! The library against the real kernel at `ULNET_KERNEL_NID`.

use ulnet::{ErrorKind, Get, Memory, Nid, Node, PingInfo};
use ulnet_testkit::pattern;

use crate::rig::PING;

fn node_and_kernel() -> (Node, Nid) {
    let kernel = std::env::var("ULNET_KERNEL_NID").expect("ULNET_KERNEL_NID");
    let kernel = kernel.parse().unwrap();
    (Node::builder().towards(kernel).build().unwrap(), kernel)
}

/// By GET_REQ, a kernel would write none of it and report success.
#[test]
#[ignore = "needs kernel LNet: run tests/kernel/run"]
fn a_reply_that_is_shorter_than_its_sink_arrives_whole() {
    let (mut node, kernel) = node_and_kernel();
    for len in [3976, 3977, 8192, 1 << 20] {
        let mut sink = Memory::from(node.buffer(len).unwrap());
        pattern::poison(&mut sink);
        let get = node.get(Get::new(kernel, PING.portal, PING.match_bits), sink);
        let reply = node.finish(get.unwrap()).unwrap();
        let contents = pattern::contents(reply.memory.as_ref().unwrap());
        assert!(
            contents[reply.length..]
                .iter()
                .all(|&byte| byte == pattern::POISON)
        );
        assert_eq!(
            PingInfo::from_reply(reply).unwrap().interfaces[0].nid,
            kernel
        );
    }
}

/// The offset is inside the kernel's buffer, so that a failure of this test harms nothing.
#[test]
#[ignore = "needs kernel LNet: run tests/kernel/run"]
fn an_offset_is_refused() {
    let (mut node, kernel) = node_and_kernel();
    let sink = node.buffer(16).unwrap();
    let get = node.get(
        Get::new(kernel, PING.portal, PING.match_bits).offset(16),
        sink,
    );
    let error = node.finish(get.unwrap()).unwrap().status.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
}
