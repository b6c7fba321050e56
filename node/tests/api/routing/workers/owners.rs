//! Peers that must change their worker.

use super::*;

fn rails_meet_in_one_worker(nets: [u8; 2]) {
    let mut cluster = Cluster::default();
    let [first, second] = cluster.add_workers(on(&nets));
    let peer = cluster.add(on(&nets).set("lnet_peer_discovery_disabled", 1));
    let names = nets.map(|net| cluster.id_on(peer, net));
    let [_, info] = nets.map(|net| cluster.ping(peer, cluster.id_on(first, net)));
    assert_eq!(names.map(|id| cluster[first].node.worker_of(id)), [0, 1]);
    assert_eq!(cluster.neighbours(second), [names[1]]);

    (cluster[peer].node.set("lnet_peer_discovery_disabled", 0)).unwrap();
    let id = cluster.id_on(first, nets[1]);
    cluster[peer].node.learn(id, &info).unwrap();
    cluster.until_true(|cluster| cluster.neighbours(second).is_empty());
    cluster.settle();
    assert_eq!(names.map(|id| cluster[second].node.worker_of(id)), [0, 0]);
    cluster.until_true(|cluster| {
        cluster.put(peer, first, 70_000);
        cluster.put(first, peer, 160);
        cluster.neighbours(first) == names
    });
    assert_eq!(cluster.neighbours(second), []);
}

#[test]
fn a_peers_rails_meet_in_one_worker() {
    rails_meet_in_one_worker([1, 2]);
    rails_meet_in_one_worker([TCP, TCP + 1]);
}

#[test]
fn a_push_that_comes_to_the_wrong_worker_is_answered_by_the_right_one() {
    let mut cluster = Cluster::default();
    let [first, second] = cluster.add_workers(on(&[1]));
    let peer = cluster.add(on(&[1]).nid(nid(1, 2)));
    let (id, pid) = (cluster[first].node.id(), cluster[peer].node.id().pid());
    // The peer will call from its first NID, and the other has the older owner.
    let names = [2, 1].map(|host| ProcessId::new(nid(1, host), pid));
    assert_eq!(
        names.map(|name| cluster[first].node.worker_of(name)),
        [0, 1]
    );
    cluster.ping(peer, id);
    cluster.until_true(|cluster| cluster[first].node.interfaces()[1].traffic.sent.ack == 1);
    cluster.until_true(|cluster| {
        let interfaces = cluster[peer].node.interfaces();
        interfaces.iter().any(|one| one.traffic.received.ack > 0)
    });
    assert_eq!(cluster[second].node.interfaces()[1].traffic.sent.ack, 0);
    assert_eq!(cluster.neighbours(second), []);
    (0..8).for_each(|_| cluster.put(peer, first, 160));
}

#[test]
fn configured_nids_have_one_owner() {
    let mut cluster = Cluster::default();
    let [first, second] = cluster.add_workers(on(&[1]));
    let names = [7, 8].map(|host| nid(1, host));
    assert_eq!(
        names.map(|name| cluster[first].node.worker_of(name)),
        [0, 1]
    );
    cluster[first]
        .node
        .add_peer(names[1], &names[..1], true)
        .unwrap();
    assert_eq!(
        names.map(|name| cluster[second].node.worker_of(name)),
        [0, 0]
    );
}

#[test]
fn the_first_worker_has_the_gateways_and_all_behind_them() {
    let mut cluster = Cluster::default();
    let [first, second] = cluster.add_workers(on(&[1]));
    let (router, far) = (cluster.add_router(on(&[1, 2])), cluster.add(on(&[2])));
    cluster.put(second, router, 160);
    cluster.route(far, 1, router, 2);
    for worker in [first, second] {
        cluster.route(worker, 2, router, 1);
    }
    cluster.until_true(|cluster| cluster.neighbours(second).is_empty());
    cluster.settle();
    assert_eq!(cluster.owner(first, far), first);
    cluster.put(far, first, MIB);
    cluster.get(far, first, MIB);
    cluster.put(second, far, MIB);
    cluster.get(far, second, MIB);
    assert_eq!(cluster.neighbours(second), []);

    let all_say = |is_up| {
        move |cluster: &mut Cluster| {
            let status = |worker: usize| cluster[worker].node.routes()[0].status.is_ok();
            [first, second].map(status) == [is_up; 2]
        }
    };
    cluster.until_true(all_say(true));
    cluster[router].node.set_routing(Routing::Draining);
    cluster.until_true(all_say(false));
}
