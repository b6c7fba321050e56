//! Bad arguments are refused at once, with the cause, and the memory comes back.

use ulnet::{Builder, Entry, ErrorKind, Get, MAX_PAYLOAD, Nid, Node, ProcessId, Put, Refused};
use ulnet_testkit::pair::{End, PORTAL, Pair};

fn nid(text: &str) -> Nid {
    text.parse().unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Refused>, len: usize, cause: &str) {
    let refused = result.unwrap_err();
    assert!(refused.to_string().contains(cause), "{refused}");
    assert_eq!(refused.memory.len(), len);
}

#[test]
fn bad_operations_give_their_memory_back() {
    let (mut end, mut other) = (End::new(Node::builder()), End::new(Node::builder()));
    let own = end.node.id();
    let puts: [(ProcessId, u32, &[usize], &str); 7] = [
        (own, 0, &[8], "portal 0 is LNet's own"),
        (own, 64, &[8], "portal 64"),
        (own, PORTAL, &[MAX_PAYLOAD, 1], "has 1048577"),
        (own, PORTAL, &[1; 257], "has 257"),
        (ProcessId::ANY, PORTAL, &[8], "wildcard"),
        (
            nid("127.0.0.1@o2ib1").into(),
            PORTAL,
            &[8],
            "different networks",
        ),
        (
            nid("192.0.2.1@o2ib").into(),
            PORTAL,
            &[8],
            "pairs with nothing else",
        ),
    ];
    for (target, portal, lens, cause) in puts {
        let (source, len) = (end.sink(lens), lens.iter().sum());
        assert_refused(
            end.node.put(Put::new(target, portal, 1), source),
            len,
            cause,
        );
    }
    let foreign = other.sink(&[8]);
    assert_refused(
        end.node.get(Get::new(own, PORTAL, 1), foreign),
        8,
        "another node",
    );

    let entry = Entry::for_put(PORTAL, 1);
    for (entry, cause) in [
        (Entry::for_get(0, 1), "portal 0"),
        (Entry::for_get(64, 1), "portal 64"),
        (entry.threshold(0), "threshold 0"),
        (entry.max_size(9), "max_size is 9"),
        (entry.fail_with_source(), "wildcard"),
    ] {
        let sink = end.sink(&[8]);
        assert_refused(end.node.attach(entry, sink), 8, cause);
    }
    assert!(end.node.set_lazy(0, true).is_err() && end.node.set_lazy(64, true).is_err());
    end.assert_all_returned();
}

#[test]
fn bad_settings_are_named() {
    let on = |text| Node::builder().nid(nid(text));
    let cases: [(Builder, &str); 6] = [
        (on("7@gni"), "only o2ib and tcp"),
        (on("0@lo"), "only o2ib"),
        (on("0.0.0.0@o2ib"), "one interface"),
        (on("224.0.0.1@o2ib"), "multicast"),
        (Node::builder().set("peer_credit", 8), "peer_credits"),
        (Node::builder().set("retry_count", 8), "must be 0 to 7"),
    ];
    for (builder, cause) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_port_has_one_owner() {
    let first = Node::builder().build().unwrap();
    let same = Node::builder().port(first.id().user_port().unwrap());
    let error = same.clone().build().unwrap_err();
    assert!(error.to_string().contains("in use"), "{error}");
}

#[test]
fn the_memory_limit_is_enforced_and_freed_memory_is_reused() {
    let mut node = Node::builder()
        .set("memory_limit", 2 << 20)
        .build()
        .unwrap();
    let held = node.buffer(1 << 20).unwrap();
    let error = node.buffer(1 << 20).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted);
    drop(held);
    node.buffer(1 << 20).unwrap();
    node.buffer(3 << 19).unwrap();
    let error = node.buffer(1 << 32).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn one_address_has_a_limit_of_connections_whatever_its_pids() {
    // A peer on tcp opens three.
    for (net, limit) in [("o2ib", 2), ("tcp", 6)] {
        let on = |host: u8| Node::builder().nid(nid(&format!("127.0.0.{host}@{net}")));
        let mut server = End::new(on(1).set("max_conns_per_host", limit));
        let mut clients = [2, 2, 2, 3].map(|host| End::new(on(host)));
        let send = |client: &mut End, server: &mut End| {
            let (source, sink) = (client.sink(&[8]), server.sink(&[8]));
            server.node.attach(Entry::for_put(PORTAL, 1), sink).unwrap();
            let put = Put::new(server.node.id(), PORTAL, 1).ack();
            let put = client.node.put(put, source).unwrap();
            ulnet_testkit::eventually(|| {
                server.turn();
                client.turn();
                client.take(put).filter(|event| event.memory.is_some())
            })
            .status
        };
        let outcomes = clients.each_mut().map(|one| send(one, &mut server).is_ok());
        assert_eq!(outcomes, [true, true, false, true], "{net}");
        assert!(server.node.stats().connections_rejected > 0);

        clients[0].node.shutdown(std::time::Duration::ZERO);
        ulnet_testkit::eventually(|| send(&mut clients[2], &mut server).ok());
    }
}

#[test]
fn a_node_off_the_allow_list_is_rejected() {
    let allowed = "127.0.1.[1-9]@o2ib".parse().unwrap();
    let mut server = End::new(Node::builder().allow(allowed));
    for (client, admitted) in [("127.0.1.9@o2ib", true), ("127.0.1.10@o2ib", false)] {
        let client = End::new(Node::builder().nid(nid(client)));
        let mut pair = Pair { client, server };
        let source = pair.client.sink(&[8]);
        let put = Put::new(pair.server.node.id(), PORTAL, 1);
        let put = pair.client.node.put(put, source).unwrap();
        let kind = pair.client_event(put).status.map_err(|error| error.kind());
        assert_eq!(
            kind,
            if admitted {
                Ok(())
            } else {
                Err(ErrorKind::Rejected)
            }
        );
        server = pair.server;
    }
}
