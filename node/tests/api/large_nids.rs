//! Nodes with IPv6 addresses.

use ulnet::{Entry, ErrorKind, Nid, NidPattern, Node, ProcessId, Put, Route};
use ulnet_testkit::pair::{End, PORTAL, Pair};
use ulnet_testkit::pattern;

fn nid(text: &str) -> Nid {
    text.parse().unwrap()
}

#[test]
fn short_and_long_messages_arrive_whole() {
    if !ulnet_testkit::has_ipv6() {
        return;
    }
    let [client, server] = [(); 2].map(|()| End::new(Node::builder().nid(nid("::1@tcp"))));
    let mut pair = Pair { client, server };
    for len in [0, 160, 4097, 1 << 20] {
        let (sink, source) = (pair.server.sink(&[len]), pair.client.source(&[len], 7));
        let entry = pair.server.node.attach(Entry::for_put(PORTAL, 1), sink);
        let put = Put::new(pair.server.node.id(), PORTAL, 1);
        pair.client.node.put(put, source).unwrap();
        let event = pair.server_event(entry.unwrap());
        assert_eq!((event.peer, event.length), (pair.client.node.id(), len));
        pattern::check(&event.memory.unwrap(), 7, len);
    }
}

#[test]
fn ipv4_and_ipv6_do_not_pair() {
    let end = End::new(Node::builder().nid(nid("127.0.0.1@tcp")));
    let error = end
        .node
        .ways(ProcessId::user(nid("::1@tcp"), 4000))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains("do not pair"), "{error}");
}

#[test]
fn a_link_local_address_is_refused() {
    let (local, peer) = (nid("fe80::1@tcp"), nid("192.0.2.1@tcp"));
    let mut node = End::new(Node::builder().nid(nid("127.0.0.1@tcp"))).node;
    let route = Route::new("tcp7".parse().unwrap(), local);
    for error in [
        Node::builder().nid(local).build().unwrap_err(),
        node.add_route(route).unwrap_err(),
        node.add_peer(local, &[], true).unwrap_err(),
        node.add_peer(peer, &[local], true).unwrap_err(),
    ] {
        assert!(error.to_string().contains("needs a zone"), "{error}");
    }
}

#[test]
fn the_8_bytes_of_a_large_nid_name_nobody() {
    let end = End::new(Node::builder().nid(nid("127.0.0.1@tcp")));
    let stranger = Nid::from_wire(nid("::1@tcp").to_wire());
    let everyone: NidPattern = "*@tcp".parse().unwrap();
    assert!(stranger.ip().is_none() && !everyone.matches(stranger));
    let error = end.node.ways(stranger).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
}
