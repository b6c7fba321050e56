use super::*;

fn with_large_buffers(count: i64) -> Cluster {
    Cluster::routed([on(&[1, 2]).set("large_router_buffers", count)])
}

/// Stops the server, and sends it more than the router may hold.
fn flood(cluster: &mut Cluster, count: u64) -> Vec<Started> {
    cluster.put(CLIENT, SERVER, 9000);
    cluster.settle();
    cluster.stopped.push(SERVER);
    let started = (0..count).map(|_| cluster.start_put(CLIENT, SERVER, 9000));
    let started = started.collect();
    cluster.until_true(|cluster| cluster[ROUTER].node.router().in_transit == count);
    started
}

#[track_caller]
fn release(cluster: &mut Cluster, started: Vec<Started>) {
    cluster.stopped.clear();
    started.into_iter().for_each(|one| cluster.check(one));
    assert_eq!(cluster[ROUTER].node.router().messages_dropped, 0);
}

#[test]
fn a_stopped_receiver_holds_back_its_own_sender_only() {
    let mut cluster = with_large_buffers(4);
    let (sender, receiver) = (cluster.add(on(&[1])), cluster.add(on(&[2])));
    cluster.route(sender, 2, ROUTER, 1);
    cluster.route(receiver, 1, ROUTER, 2);
    let started = flood(&mut cluster, 20);
    (0..10).for_each(|_| cluster.put(sender, receiver, MIB));
    let large = cluster[ROUTER].node.router().pools[2];
    assert_eq!((large.in_use, large.allocated, large.low_water), (2, 3, 1));
    assert!(large.shortages > 0);
    let stalls = cluster[ROUTER].node.stats().stalls;
    assert_eq!(stalls[ulnet::Stall::LargeBuffer], large.shortages);
    release(&mut cluster, started);
}

#[test]
fn a_sender_fills_no_more_than_its_buffer_credits() {
    let mut cluster = Cluster::routed([on(&[1, 2]).set("peer_buffer_credits", 3)]);
    let started = flood(&mut cluster, 10);
    let router = cluster[ROUTER].node.router();
    assert_eq!((router.pools[2].in_use, router.pools[2].shortages), (3, 0));
    release(&mut cluster, started);
    assert!(cluster[ROUTER].node.router().sender_waits > 0);
    assert!(cluster[ROUTER].node.stats().stalls[ulnet::Stall::RouterCredit] > 0);
}

/// Another node on the server's network.
fn add_receiver(cluster: &mut Cluster) -> usize {
    let receiver = cluster.add(on(&[2]));
    cluster.route(receiver, 1, ROUTER, 2);
    receiver
}

#[test]
fn a_stopped_receiver_does_not_keep_its_senders_credits_from_others() {
    let mut cluster = Cluster::routed([on(&[1, 2]).set("peer_buffer_credits", 3)]);
    let receiver = add_receiver(&mut cluster);
    let started = flood(&mut cluster, 10);
    (0..10).for_each(|_| cluster.put(CLIENT, receiver, MIB));
    release(&mut cluster, started);
}

#[test]
fn past_half_of_the_pool_its_messages_are_dropped_for_the_others() {
    let router = on(&[1, 2]).set("large_router_buffers", 12);
    let mut cluster = Cluster::routed([router.set("peer_buffer_credits", 3)]);
    let receiver = add_receiver(&mut cluster);
    flood(&mut cluster, 40);
    cluster.until_true(|cluster| cluster[ROUTER].node.router().in_transit == 1);
    (0..10).for_each(|_| cluster.put(CLIENT, receiver, MIB));
    let router = cluster[ROUTER].node.router();
    assert!(
        router.messages_dropped == 39 && router.pools[2].low_water >= 5,
        "{router:?}"
    );
    cluster.stopped.clear();
    cluster.settle();
    cluster.put(CLIENT, SERVER, MIB);
    assert_eq!(cluster[ROUTER].node.stats().connections_closed, 0);
}

#[test]
fn a_sender_with_one_receiver_loses_nothing_while_that_is_stopped() {
    let mut cluster = with_large_buffers(4);
    let started = flood(&mut cluster, 20);
    let end = std::time::Instant::now() + std::time::Duration::from_secs(3);
    cluster.until_true(|_| std::time::Instant::now() > end);
    release(&mut cluster, started);
}

#[test]
fn a_pool_grows_and_shrinks_while_it_is_in_use() {
    let mut cluster = with_large_buffers(1);
    let started = flood(&mut cluster, 10);
    cluster[ROUTER]
        .node
        .set("large_router_buffers", 12)
        .unwrap();
    cluster.until_true(|cluster| cluster[ROUTER].node.router().pools[2].in_use == 6);
    cluster[ROUTER].node.set("large_router_buffers", 2).unwrap();
    release(&mut cluster, started);
    assert_eq!(cluster[ROUTER].node.router().pools[2].allocated, 2);
}

#[test]
fn a_router_short_of_memory_makes_do() {
    let mut cluster = Cluster::routed([on(&[1, 2]).set("memory_limit", 4 << 20)]);
    let started = flood(&mut cluster, 10);
    cluster.until_true(|cluster| cluster[ROUTER].node.router().pools[2].out_of_memory);
    release(&mut cluster, started);
}

#[test]
fn a_sender_that_dies_while_it_waits_leaves_nothing_behind() {
    let mut cluster = with_large_buffers(2);
    flood(&mut cluster, 10);
    cluster.kill(CLIENT);
    cluster.until_true(|cluster| cluster[ROUTER].node.router().in_transit <= 1);
    cluster.stopped.clear();
    cluster.settle();
    assert_eq!(cluster[ROUTER].node.router().in_transit, 0);
}
