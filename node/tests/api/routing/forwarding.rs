use std::time::Duration;

use ulnet::{ErrorKind, Ping, PingInfo};
use ulnet_testkit::{PATIENCE, scatter};

use super::*;

const SIZES: [usize; 7] = [0, 1, 3976, 3977, 4096, 4097, MIB];

#[test]
fn every_size_passes_one_router_both_ways() {
    let mut cluster = Cluster::routed([on(&[1, 2])]);
    for len in SIZES {
        cluster.put(CLIENT, SERVER, len);
        cluster.get(SERVER, CLIENT, len);
    }
    cluster.settle();
    let router = cluster[ROUTER].node.router();
    let bytes = 2 * SIZES.iter().sum::<usize>() as u64;
    assert_eq!(
        (router.messages_forwarded, router.bytes_forwarded),
        (28, bytes)
    );
    assert_eq!((router.messages_dropped, router.in_transit), (0, 0));
    assert_eq!(router.pools.map(|pool| pool.allocated), [0, 1, 1]);
    assert_eq!(router.pools[2].low_water, 1023);
    cluster[CLIENT].assert_all_returned();
    cluster[SERVER].assert_all_returned();
}

/// A kernel router fills whole pages from offset 0, so a list that starts inside a page shares no
/// boundary with it, on the way in or out.
#[test]
fn the_misaligned_layout_stops_only_a_router_of_release_2_5() {
    let lens = scatter::lens("3584,4096x255");
    let len = lens.iter().sum();
    for (far, rule) in [(2, "ulnet"), (TCP, "ulnet"), (2, "2.5")] {
        let value = ulnet::tunable("fragment_rule")
            .unwrap()
            .parse(rule)
            .unwrap();
        let ruled = |nets: &[u8]| on(nets).set("fragment_rule", value);
        let mut cluster = Cluster::default();
        let ends = [1, far].map(|net| cluster.add(ruled(&[net])));
        cluster.add_router(ruled(&[1, far]));
        cluster.route(CLIENT, far, ROUTER, 1);
        cluster.route(SERVER, 1, ROUTER, far);
        for [from, to] in [ends, [SERVER, CLIENT]] {
            let mut pages = |end: usize| {
                let node = &mut cluster[end].node;
                scatter::pages(&lens, end as u64, |len| node.buffer(len).unwrap())
            };
            let ((mut source, _), (sink, guards)) = (pages(from), pages(to));
            pattern::fill(&mut source, 1);
            let entry = cluster[to].node.attach(Entry::for_put(PORTAL, 1), sink);
            let put = Put::new(cluster[to].node.id(), PORTAL, 1);
            let put = cluster[from].node.put(put, source).unwrap();
            let sent = cluster.final_event((from, put)).status;
            if rule == "2.5" {
                let error = sent.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::TooFragmented);
                assert!(
                    error.to_string().contains("128/256 src 128/256 dst"),
                    "{error}"
                );
                continue;
            }
            pattern::check(
                &moved(cluster.final_event((to, entry.unwrap())), len),
                1,
                len,
            );
            guards.check();
        }
    }
}

/// Receipts are asked for where there are two gateways, and must not wait behind what is parked.
#[test]
fn floods_in_both_directions_pass_routers_with_few_buffers_on_any_transport() {
    for (near, far) in [(1, 2), (TCP, 2), (TCP, TCP + 1)] {
        let mut cluster = Cluster::default();
        let ends = [near, far].map(|net| cluster.add(on(&[net])));
        for _ in 0..2 {
            let pools = ["tiny", "small", "large"].map(|name| format!("{name}_router_buffers"));
            let few = pools
                .iter()
                .fold(on(&[near, far]), |builder, name| builder.set(name, 2));
            let router = cluster.add_router(few);
            cluster.route(ends[0], far, router, near);
            cluster.route(ends[1], near, router, far);
        }
        let mut started = Vec::new();
        for len in [0, 8, 2000, 9000, 200_000].repeat(20) {
            started.push(cluster.start_put(CLIENT, SERVER, len));
            started.push(cluster.start_put(SERVER, CLIENT, len));
            started.push(cluster.start_get(SERVER, CLIENT, len));
        }
        started.into_iter().for_each(|one| cluster.check(one));
    }
}

/// Networks 1 to `routers + 1` in a line, with a node at each end.
fn chain(routers: u8) -> Cluster {
    let (mut cluster, last) = (Cluster::default(), routers + 1);
    cluster.add(on(&[1]));
    cluster.add(on(&[last]));
    for near in 1..last {
        let router = cluster.add_router(on(&[near, near + 1]));
        if near > 1 {
            cluster.route(router, 1, router - 1, near);
            cluster.route(router - 1, last, router, near);
        }
    }
    cluster.route(CLIENT, last, ROUTER, 1);
    cluster.route(SERVER, 1, ROUTER + usize::from(routers) - 1, last);
    cluster.settle();
    cluster
}

#[test]
fn every_size_passes_two_routers_and_eight() {
    for routers in [2, 8] {
        let mut cluster = chain(routers);
        assert!(cluster[CLIENT].node.routes()[0].multi_hop);
        for len in SIZES {
            cluster.put(CLIENT, SERVER, len);
            cluster.get(SERVER, CLIENT, len);
        }
    }
}

#[test]
fn routers_with_few_buffers_do_not_wait_for_each_other() {
    let mut cluster = chain(2);
    let others = [(1, 3, ROUTER), (3, 1, ROUTER + 1)].map(|(near, far, router)| {
        let node = cluster.add(on(&[near]));
        cluster.route(node, far, router, near);
        cluster[router].node.set("large_router_buffers", 2).unwrap();
        node
    });
    let mut started = Vec::new();
    for (left, right) in [(CLIENT, SERVER), (others[0], others[1])].repeat(8) {
        started.push(cluster.start_put(left, right, 9000));
        started.push(cluster.start_put(right, left, 9000));
    }
    started.into_iter().for_each(|one| cluster.check(one));
}

#[test]
fn a_stopped_node_behind_two_routers_holds_up_nobody_else() {
    let mut cluster = chain(2);
    let [sender, receiver] = [(1, 3, ROUTER), (3, 1, ROUTER + 1)].map(|(near, far, router)| {
        let node = cluster.add(on(&[near]));
        cluster.route(node, far, router, near);
        node
    });
    cluster.put(CLIENT, SERVER, 9000);
    cluster.stopped.push(SERVER);
    let held: Vec<_> = (0..200)
        .map(|_| cluster.start_put(CLIENT, SERVER, 9000))
        .collect();
    cluster.until_true(|cluster| cluster[ROUTER + 1].node.router().in_transit >= 200);
    cluster.put(sender, receiver, MIB);
    cluster.stopped.clear();
    held.into_iter().for_each(|one| cluster.check(one));
}

#[test]
fn what_a_tcp_sender_left_behind_is_still_forwarded() {
    let mut cluster = Cluster::default();
    let ends = [TCP, 2].map(|net| cluster.add(on(&[net])));
    cluster.add_router(on(&[TCP, 2]).set("large_router_buffers", 1));
    cluster.route(ends[0], 2, ROUTER, TCP);
    cluster.route(ends[1], TCP, ROUTER, 2);
    cluster.put(CLIENT, SERVER, 5000);
    cluster.settle();
    cluster.stopped.push(SERVER);
    let started: Vec<_> = (0..8)
        .map(|_| cluster.start_put(CLIENT, SERVER, 5000))
        .collect();
    cluster.until_true(|cluster| cluster[CLIENT].events.len() == 8);
    cluster.kill(CLIENT);
    let left = std::time::Instant::now();
    cluster.until_true(|_| left.elapsed() > Duration::from_millis(1500));
    cluster.stopped.clear();
    for one in started {
        pattern::check(
            &moved(cluster.final_event(one.entry), 5000),
            one.transfer,
            5000,
        );
    }
}

#[test]
fn both_rails_of_a_server_behind_a_router_are_used() {
    let mut cluster = Cluster::routed([on(&[1, 2])]);
    let second = ulnet::Interface::new(nid(2, 2));
    cluster[SERVER].node.add_interface(second).unwrap();
    cluster.until_true(|cluster| {
        cluster.put(CLIENT, SERVER, 8);
        let rails = cluster[SERVER].node.interfaces();
        rails[1..].iter().all(|rail| rail.traffic.received.put > 20)
    });
}

#[test]
fn a_loop_of_routes_ends_each_message() {
    for routers in [2, 3] {
        let mut cluster = Cluster::default();
        let client = cluster.add(on(&[1]));
        let ring: Vec<_> = (0..routers)
            .map(|_| cluster.add_router(on(&[1, 2])))
            .collect();
        cluster.route(client, 9, ring[0], 1);
        for (index, &router) in ring.iter().enumerate() {
            cluster.route(router, 9, ring[(index + 1) % routers], 2);
        }
        cluster.settle();
        for len in SIZES {
            let source = cluster[client].source(&[len], 1);
            let put = Put::new(nid(9, 1), PORTAL, 1);
            cluster[client].node.put(put, source).unwrap();
        }
        cluster.settle();
        let routers = ring.iter().map(|&router| cluster[router].node.router());
        let dropped: u64 = routers.map(|router| router.messages_dropped).sum();
        assert_eq!(dropped, SIZES.len() as u64);
    }
}

#[test]
fn a_routers_far_side_answers_a_ping() {
    let mut cluster = Cluster::routed([on(&[1, 2])]);
    let far = cluster.id_on(ROUTER, 2);
    for _ in 0..2 {
        let ping = cluster[CLIENT].node.start_ping(Ping::new(far, PATIENCE));
        let info = PingInfo::from_reply(cluster.final_event((CLIENT, ping.unwrap()))).unwrap();
        assert!(info.is_router());
        cluster.settle();
    }
    assert_eq!(cluster.forwarded(ROUTER), 0);
}

#[test]
fn bad_routes_and_unreachable_networks_are_refused_with_the_reason() {
    let mut node = on(&[1]).build().unwrap();
    let good = Route::new(net(2), nid(1, 9));
    node.add_route(good).unwrap();
    for (route, reason) in [
        (Route::new(net(3), nid(2, 9)), "on no local network"),
        (Route::new(net(1), nid(1, 9)), "on that network itself"),
        (Route::new(net(3), node.id()), "another node"),
        (Route::new(net(3), nid(1, 9)).hops(0), "1 to 255"),
        (good.priority(1), "already"),
    ] {
        let error = node.add_route(route).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert!(node.remove_route(net(3), nid(1, 9)).is_err());
    let error = node.ping(nid(3, 1), PATIENCE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains("no route to o2ib3"), "{error}");
    let offset = Put::new(nid(2, 1), PORTAL, 1).offset(8);
    let refused = node.put(offset, ulnet::Memory::default()).unwrap_err();
    assert!(refused.to_string().contains("kernel"), "{refused}");
}

#[test]
fn an_asymmetric_route_is_dropped_only_on_request() {
    let mut cluster = Cluster::routed([on(&[1, 2]), on(&[1, 2])]);
    let (near, far) = (cluster.id_on(ROUTER + 1, 1), cluster.id_on(ROUTER, 2));
    cluster[CLIENT].node.remove_route(net(2), near).unwrap();
    cluster[SERVER].node.remove_route(net(1), far).unwrap();
    cluster.put(CLIENT, SERVER, 8);

    cluster[SERVER].node.set("lnet_drop_asym_route", 1).unwrap();
    cluster.start_put(CLIENT, SERVER, 8);
    cluster.until_true(|cluster| cluster[SERVER].node.stats().messages_dropped == 1);
    cluster.route(SERVER, 1, ROUTER, 2);
    cluster.put(CLIENT, SERVER, 8);
}

#[test]
fn a_message_for_a_dead_node_is_dropped_and_times_out() {
    let mut cluster = Cluster::routed([on(&[1, 2])]);
    let server = cluster[SERVER].node.id();
    cluster.settle();
    cluster.kill(SERVER);
    let source = cluster[CLIENT].source(&[MIB], 1);
    let put = Put::new(server, PORTAL, 1)
        .ack()
        .timeout(Duration::from_secs(1));
    let put = cluster[CLIENT].node.put(put, source).unwrap();
    let error = cluster.final_event((CLIENT, put)).status.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    cluster.until_true(|cluster| cluster[ROUTER].node.router().in_transit == 0);
    assert!(cluster[CLIENT].node.routes()[0].status.is_ok());
}

#[test]
fn the_allow_list_binds_the_source_of_a_routed_request() {
    let allowing = |nets: &[u8], hosts: &[Nid]| {
        let patterns = hosts.iter().map(|nid| nid.to_string().parse().unwrap());
        patterns.fold(on(nets), Builder::allow)
    };
    let mut cluster = Cluster::default();
    cluster.add(on(&[1]));
    cluster.add(allowing(&[2], &[nid(2, 1), nid(1, 2)]));
    cluster.add_router(on(&[1, 2]));
    let friend = cluster.add(Node::builder().nid(nid(1, 2)));
    cluster.route(CLIENT, 2, ROUTER, 1);
    cluster.route(friend, 2, ROUTER, 1);
    cluster.route(SERVER, 1, ROUTER, 2);
    cluster.put(friend, SERVER, MIB);
    // The answers to its own requests come from anywhere.
    cluster.put(SERVER, CLIENT, 8);
    cluster.get(CLIENT, SERVER, MIB);

    cluster.settle();
    let before = cluster[SERVER].node.stats();
    cluster.start_put(CLIENT, SERVER, 8);
    cluster.start_put(CLIENT, SERVER, MIB);
    cluster.start_get(SERVER, CLIENT, 8);
    let dropped = before.bytes_dropped + 8 + MIB as u64;
    cluster.until_true(|cluster| {
        let stats = cluster[SERVER].node.stats();
        stats.bytes_dropped >= dropped && stats.messages_dropped >= before.messages_dropped + 3
    });
    assert!(cluster[SERVER].events.is_empty());
}

#[test]
fn a_router_forwards_no_request_from_off_its_allow_list() {
    let neighbours = [1, 2, 3].map(|net| nid(net, 1).to_string().parse().unwrap());
    let mut cluster = Cluster::default();
    cluster.add(Node::builder().nid(nid(1, 2)));
    cluster.add(on(&[3]));
    cluster.add_router(on(&[1, 2]));
    let strict = cluster.add_router(neighbours.into_iter().fold(on(&[2, 3]), Builder::allow));
    cluster.route(CLIENT, 3, ROUTER, 1);
    cluster.route(ROUTER, 3, strict, 2);
    cluster.start_put(CLIENT, SERVER, 8);
    cluster.until_true(|cluster| cluster[strict].node.stats().bytes_dropped >= 8);
    cluster.settle();
    assert_eq!(cluster.forwarded(strict), 0);
}
