//! Nodes with several NIDs, which come and go, and what peers make of them.

use ulnet::{Entry, ErrorKind, Interface, Nid, Node, Ping, PingInfo, ProcessId, Put};
use ulnet_testkit::pair::{End, PORTAL, Pair, moved};
use ulnet_testkit::{PATIENCE, Polled, pattern};

fn nid(text: &str) -> Nid {
    text.parse().unwrap()
}

/// The client has two rails on the server's network.
fn two_rails() -> (Pair, [ProcessId; 2]) {
    let rails = [nid("127.0.2.1@o2ib"), nid("127.0.2.2@o2ib")];
    let client = End::new(Node::builder().nid(rails[0]).nid(rails[1]));
    let ids = rails.map(|nid| ProcessId::new(nid, client.node.id().pid()));
    let server = End::new(Node::builder());
    (Pair { client, server }, ids)
}

fn client_discovers_server(pair: &mut Pair) {
    let server = pair.server.node.id();
    let ping = pair.client.node.start_ping(Ping::new(server, PATIENCE));
    let info = PingInfo::from_reply(pair.client_event(ping.unwrap())).unwrap();
    pair.client.node.learn(server, &info).unwrap();
}

fn known_nids(end: &End) -> Vec<Vec<Nid>> {
    let peers = end.node.peers().into_iter();
    let nids = |peer: ulnet::PeerInfo| peer.interfaces.iter().map(|one| one.nid).collect();
    peers.map(nids).collect()
}

fn until_server_knows(pair: &mut Pair, nids: &[Nid]) {
    pair.until(|pair| (known_nids(&pair.server) == [nids]).then_some(()));
}

fn put_via(pair: &mut Pair, via: Nid, len: usize) {
    let source = pair.client.source(&[len], 1);
    let put = Put::new(pair.server.node.id(), PORTAL, 1).via(via);
    let put = pair.client.node.put(put, source).unwrap();
    let sent = pair.client_event(put);
    assert_eq!((sent.status.is_ok(), sent.via), (true, via));
}

#[test]
fn several_networks_share_an_address_whichever_is_removed() {
    for kind in ["o2ib", "tcp"] {
        let on = |host, net| nid(&format!("127.0.2.{host}@{kind}{net}"));
        let allowed = format!("127.0.2.9@{kind}2").parse().unwrap();
        let builder = Node::builder().nid(on(8, 0)).nid(on(8, 1)).allow(allowed);
        let mut server = End::new(builder);
        (server.node.add_interface(Interface::new(on(8, 2)))).unwrap();
        // Each client is new, and so has to connect.
        let ping = |server: End, net| {
            let target = ProcessId::new(on(8, net), server.node.id().pid());
            let client = End::new(Node::builder().nid(on(9, net)));
            let mut pair = Pair { client, server };
            let ping = pair
                .client
                .node
                .start_ping(Ping::new(target, PATIENCE / 100));
            let status = pair.client_event(ping.unwrap()).status;
            (pair.server, status.is_ok())
        };
        for (removed, net, is_answered) in [
            (None, 2, true),
            (None, 1, false),
            (Some(0), 2, true),
            (Some(1), 2, true),
        ] {
            if let Some(net) = removed {
                server.node.remove_interface(on(8, net)).unwrap();
            }
            let outcome = ping(server, net);
            assert_eq!(outcome.1, is_answered, "{kind}{net} after {removed:?}");
            server = outcome.0;
        }
    }
}

#[test]
fn an_entry_for_one_nid_takes_another_only_after_discovery() {
    let (mut pair, [first, second]) = two_rails();
    (pair.client.node.set("lnet_peer_discovery_disabled", 1)).unwrap();
    let sink = pair.server.sink(&[9000]);
    let entry = Entry::for_put(PORTAL, 1).source(first);
    let entry = pair.server.node.attach(entry, sink).unwrap();
    put_via(&mut pair, second.nid(), 9000);
    assert_eq!(pair.server.node.stats().messages_dropped, 1);

    (pair.client.node.set("lnet_peer_discovery_disabled", 0)).unwrap();
    client_discovers_server(&mut pair);
    until_server_knows(&mut pair, &[first.nid(), second.nid()]);
    put_via(&mut pair, second.nid(), 9000);
    let stored = pair.server_event(entry);
    assert_eq!(
        (stored.peer, stored.via),
        (first, pair.server.node.id().nid())
    );
    pattern::check(&moved(stored, 9000), 1, 9000);

    let traffic = pair.server.node.peers()[0].interfaces[1].traffic;
    assert_eq!(traffic.dropped.put, 1);
    assert!(traffic.received.put >= 1);
}

#[test]
fn a_change_of_interfaces_is_pushed_to_peers() {
    let (mut pair, [first, second]) = two_rails();
    client_discovers_server(&mut pair);
    let third = nid("127.0.2.3@o2ib1");
    let deep = Interface::new(third).set("peer_credits", 16);
    pair.client.node.add_interface(deep).unwrap();
    until_server_knows(&mut pair, &[first.nid(), second.nid(), third]);
    let depths = pair
        .client
        .node
        .interfaces()
        .into_iter()
        .flat_map(|one| one.settings);
    let depths = depths.filter(|setting| setting.name == "peer_credits");
    assert!(depths.map(|depth| depth.effective).eq([255, 255, 16]));

    pair.client.node.remove_interface(first.nid()).unwrap();
    assert_eq!(pair.client.node.id(), second);
    until_server_knows(&mut pair, &[second.nid(), third]);
    pair.client.node.shutdown(PATIENCE / 600);
    // A recovery ping holds a buffer.
    pair.until(|pair| {
        let server = &pair.server.node;
        (server.peers().is_empty() && server.recoveries().is_empty()).then_some(())
    });
    pair.assert_all_returned();
}

#[test]
fn with_discovery_off_each_nid_is_a_peer() {
    let (mut pair, [first, second]) = two_rails();
    (pair.server.node.set("lnet_peer_discovery_disabled", 1)).unwrap();
    client_discovers_server(&mut pair);
    put_via(&mut pair, second.nid(), 8);
    // The push is used and the PUT dropped. The client may also ping of its own accord.
    pair.until(|pair| {
        let traffic = pair.server.node.interfaces()[1].traffic;
        (traffic.received.put > 0 && traffic.dropped.put > 0).then_some(())
    });
    assert_eq!(known_nids(&pair.server), [[first.nid()], [second.nid()]]);
}

#[test]
fn removing_an_interface_fails_only_its_own_operations() {
    let (mut pair, [first, second]) = two_rails();
    (pair.client.node.set("lnet_peer_discovery_disabled", 1)).unwrap();
    pair.client.node.set("lnet_retry_count", 0).unwrap();
    pair.server.node.set_lazy(PORTAL, true).unwrap();
    pair.client.node.set_lazy(PORTAL, true).unwrap();
    let [doomed, spared] = [second, first].map(|id| {
        let (source, put) = (pair.client.source(&[9000], 1), pair.server.node.id());
        (pair
            .client
            .node
            .put(Put::new(put, PORTAL, 1).via(id.nid()), source))
        .unwrap()
    });
    let source = pair.server.source(&[8], 2);
    let parked = pair.server.node.put(Put::new(second, PORTAL, 1), source);
    pair.server_event(parked.unwrap());
    let parked = |pair: &Pair| {
        (
            pair.client.node.stats().parked,
            pair.server.node.stats().parked,
        )
    };
    pair.until(|pair| (parked(pair) == (1, 2)).then_some(()));

    pair.client.node.remove_interface(second.nid()).unwrap();
    let error = pair.client_event(doomed).status.unwrap_err();
    assert!(error.to_string().contains("127.0.2.2@o2ib was removed"));
    pair.until(|pair| (parked(pair) == (0, 1)).then_some(()));
    let sink = pair.server.sink(&[9000]);
    pair.server
        .node
        .attach(Entry::for_put(PORTAL, 1), sink)
        .unwrap();
    pair.client_event(spared).status.unwrap();

    (pair.client.node.add_interface(Interface::new(second.nid()))).unwrap();
    put_via(&mut pair, second.nid(), 8);
}

#[test]
fn a_refused_change_changes_nothing() {
    let (mut pair, [first, _]) = two_rails();
    let node = &mut pair.client.node;
    let before = (node.interfaces(), node.settings().to_vec());
    let fresh = Interface::new(nid("127.0.2.9@o2ib"));
    let errors = [
        node.add_interface(Interface::new(first.nid())),
        node.add_interface(fresh.clone().set("service", 1)),
        node.add_interface(fresh.set("spin_us", 1)),
        node.remove_interface(Nid::LOOPBACK),
        node.set("memory_limit", 1 << 30),
        node.set("credits", 1),
    ];
    for error in errors {
        assert_eq!(error.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!((node.interfaces(), node.settings().to_vec()), before);
    pair.assert_all_returned();
}

#[test]
fn a_node_can_start_with_no_interface() {
    assert!(Node::builder().interfaces([]).build().is_err());
    let mut node = Node::builder()
        .interfaces([])
        .service_port()
        .build()
        .unwrap();
    assert_eq!(node.id().to_string(), "12345-0@lo");
    assert!(
        node.ping(Nid::LOOPBACK, PATIENCE)
            .unwrap()
            .interfaces
            .is_empty()
    );
    let error = node.ping(nid("127.0.2.1@o2ib"), PATIENCE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
}
