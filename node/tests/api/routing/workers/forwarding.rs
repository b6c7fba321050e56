//! A router that has several workers.

use super::*;

/// The router's two workers, and then on each of its networks a node for each worker.
pub(super) fn routed(router: Builder, nets: [u8; 2]) -> (Cluster, [[usize; 2]; 2]) {
    let mut cluster = Cluster::default();
    let workers: [_; 2] = cluster.add_workers(router);
    (workers.iter()).for_each(|&worker| cluster[worker].node.set_routing(Routing::On));
    let ends = [(nets[0], nets[1]), (nets[1], nets[0])].map(|(near, far)| {
        workers.map(|worker| {
            let end = cluster.add(on(&[near]));
            assert_eq!(cluster.owner(0, end), worker);
            cluster.route(end, far, 0, near);
            end
        })
    });
    cluster.settle();
    (cluster, ends)
}

fn in_transit(cluster: &Cluster, worker: usize) -> u64 {
    cluster[worker].node.router().in_transit
}

#[test]
fn messages_cross_between_workers_and_are_counted_once() {
    for nets in [[1, 2], [TCP, TCP + 1], [1, TCP]] {
        let (mut cluster, [clients, servers]) = routed(on(&nets), nets);
        let mut started = Vec::new();
        for (client, server) in clients
            .map(|one| servers.map(|other| (one, other)))
            .concat()
        {
            for len in SIZES {
                started.push(cluster.start_put(client, server, len));
                started.push(cluster.start_get(server, client, len));
            }
        }
        let messages = 2 * started.len() as u64;
        started.into_iter().for_each(|one| cluster.check(one));
        cluster.until_true(|cluster| in_transit(cluster, 0) + in_transit(cluster, 1) == 0);
        assert_eq!(
            [0, 1].map(|worker| cluster.forwarded(worker)),
            [messages / 2; 2]
        );
        assert_eq!(
            [0, 1].map(|worker| cluster.neighbours(worker).len()),
            [2; 2]
        );
    }
}

#[test]
fn a_network_is_alive_while_any_worker_hears_it() {
    let quick = |builder: Builder| {
        (builder.set("alive_router_check_interval", 1)).set("router_ping_timeout", 1)
    };
    let mut cluster = Cluster::default();
    let workers: [_; 2] = cluster.add_workers(quick(on(&[1, 2, 3])));
    let ends = [1, 2].map(|net| cluster.add(on(&[net])));
    assert_eq!(ends.map(|end| cluster.owner(0, end)), workers);
    (workers.iter()).for_each(|&worker| cluster[worker].node.set_routing(Routing::On));
    let states = |cluster: &Cluster| {
        workers.map(|worker| {
            Vec::from_iter(cluster[worker].node.interfaces().iter().map(|one| one.up))
        })
    };
    cluster.until_true(|cluster| {
        for (end, net) in ends.into_iter().zip([1, 2]) {
            cluster.ping(end, cluster.id_on(0, net));
        }
        std::thread::sleep(Duration::from_millis(20));
        states(cluster) == [[true, true, true, false]; 2]
    });
}

#[test]
fn what_a_stopped_worker_holds_is_given_up_at_its_deadline() {
    let router = on(&[1, 2]).set("lnet_transaction_timeout", 1);
    let (mut cluster, [clients, servers]) = routed(router, [1, 2]);
    cluster.stopped = vec![1];
    cluster.start_put(clients[0], servers[1], MIB);
    cluster.until_true(|cluster| cluster[0].node.router().messages_dropped == 1);
    assert_eq!(in_transit(&cluster, 0), 0);
    cluster[0].node.set("lnet_transaction_timeout", 50).unwrap();
    cluster.put(clients[0], servers[0], MIB);

    cluster.stopped.clear();
    cluster.put(clients[0], servers[1], MIB);
}

#[test]
fn an_interface_can_be_removed_while_another_worker_has_its_messages() {
    let (mut cluster, [clients, servers]) = routed(on(&[1, 2]), [1, 2]);
    cluster.stopped = vec![1];
    (0..4).for_each(|_| _ = cluster.start_put(clients[0], servers[1], 160));
    cluster.until_true(|cluster| in_transit(cluster, 0) == 4);
    for worker in [0, 1] {
        cluster[worker].node.remove_interface(nid(2, 1)).unwrap();
    }
    cluster.stopped.clear();
    cluster.settle();
    let router = cluster[0].node.router();
    assert_eq!((router.in_transit, router.messages_dropped), (0, 4));
}

#[test]
fn every_worker_forwards_through_the_next_router() {
    let (mut cluster, [clients, _]) = routed(on(&[1, 2]), [1, 2]);
    let (next, far) = (cluster.add_router(on(&[2, 3])), cluster.add(on(&[3])));
    cluster.route(far, 1, next, 3);
    cluster.route(next, 1, 0, 2);
    for (worker, client) in clients.into_iter().enumerate() {
        cluster.route(worker, 3, next, 2);
        cluster.route(client, 3, 0, 1);
    }
    cluster.settle();
    for client in clients {
        cluster.put(client, far, MIB);
        cluster.get(far, client, MIB);
    }
}
