//! Workers on threads of their own.

use std::thread;

use ulnet_testkit::allocations;

use super::*;

/// A lost wake would leave a message in a mailbox until a timer, which is a second away at best.
#[test]
fn workers_that_never_spin_wake_each_other_for_every_message() {
    let mut workers = on(&[1, 2]).set("spin_us", 0).build_workers(2).unwrap();
    let mut cluster = Cluster::default();
    for (worker, (near, far)) in [(1, 2), (2, 1)].into_iter().enumerate() {
        workers[worker].set_routing(Routing::On);
        let end = cluster.add(on(&[near]));
        assert_eq!(workers[0].worker_of(cluster[end].node.id()), worker);
        let gateway = ProcessId::new(nid(near, 1), workers[0].id().pid());
        (cluster[end].node.add_route(Route::new(net(far), gateway))).unwrap();
    }
    let wakers: Vec<_> = workers.iter().map(Node::waker).collect();
    let run = |mut node: Node| {
        assert!(node.wait(Duration::MAX).is_none());
        node.router().messages_dropped
    };
    let threads = workers
        .into_iter()
        .map(|node| thread::spawn(move || run(node)));
    let threads: Vec<_> = threads.collect();
    for len in [160, 70_000].repeat(50) {
        cluster.put(CLIENT, SERVER, len);
    }
    wakers.iter().for_each(ulnet::Waker::wake);
    assert!(threads.into_iter().all(|one| one.join().unwrap() == 0));
}

#[test]
fn passing_a_message_to_another_worker_does_not_allocate() {
    let (mut cluster, [clients, servers]) = forwarding::routed(on(&[1, 2]), [1, 2]);
    let mut round = || {
        let mut count = 0;
        let started = [160, MIB].map(|len| cluster.start_put(clients[0], servers[1], len));
        let goal = cluster.forwarded(1) + 2;
        cluster.stopped = vec![0, 1];
        cluster.until_true(|cluster| {
            count += allocations::during(|| (0..2).for_each(|worker| cluster[worker].turn()));
            cluster.forwarded(1) == goal
        });
        started.into_iter().for_each(|one| cluster.check(one));
        count
    };
    // The router's own chores, which do allocate, fall into few rounds.
    eventually(|| (round() == 0).then_some(()));
}
