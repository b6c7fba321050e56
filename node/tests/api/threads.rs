//! Nodes on their own threads, which sleep between messages.

use std::time::Duration;

use ulnet::{Entry, Node, Put};
use ulnet_testkit::pair::{End, PORTAL, moved};
use ulnet_testkit::{PATIENCE, pattern};

const CLIENTS: u64 = 4;
const ROUNDS: u64 = 300;

fn len(transfer: u64) -> usize {
    (transfer * 131 % 8000) as usize
}

/// With no spinning, a lost wake-up shows as a timeout.
#[test]
fn sleeping_nodes_on_one_address_wake_for_every_message() {
    let sleeper = || End::new(Node::builder().set("spin_us", 0));
    let mut server = sleeper();
    let target = server.node.id();
    for transfer in 0..CLIENTS * ROUNDS {
        let sink = server.sink(&[len(transfer)]);
        (server.node.attach(Entry::for_put(PORTAL, transfer), sink)).unwrap();
    }
    let client = move |number: u64| {
        let mut end = sleeper();
        for transfer in number * ROUNDS..(number + 1) * ROUNDS {
            let source = end.source(&[len(transfer)], transfer);
            let put = end
                .node
                .put(Put::new(target, PORTAL, transfer).ack(), source);
            moved(end.node.finish(put.unwrap()).unwrap(), len(transfer));
        }
    };
    std::thread::scope(|scope| {
        (0..CLIENTS).for_each(|number| drop(scope.spawn(move || client(number))));
        for _ in 0..CLIENTS * ROUNDS {
            let event = server.node.wait(PATIENCE).unwrap();
            let transfer = event.match_bits;
            pattern::check(&moved(event, len(transfer)), transfer, len(transfer));
        }
        server.node.shutdown(PATIENCE);
    });
}

#[test]
fn a_wake_before_the_wait_ends_one_wait() {
    let mut node = Node::builder().build().unwrap();
    node.waker().wake();
    assert!(node.wait(Duration::MAX).is_none());
    let (sink, soon) = (node.buffer(1).unwrap(), Duration::from_millis(20));
    (node.attach(Entry::for_put(PORTAL, 1).timeout(soon), sink)).unwrap();
    assert!(node.wait(Duration::MAX).is_some());
}

/// Within a burst, the sender wakes only a peer that it sees asleep, and may miss one that is just
/// falling asleep. Its last event must make up for that, since it then stops polling.
#[test]
fn a_burst_wakes_a_peer_that_is_falling_asleep() {
    const BURSTS: u64 = 3000;
    let sleepy = || Node::builder().set("spin_us", 0).build().unwrap();
    let (mut client, mut server) = (sleepy(), sleepy());
    let put = Put::new(server.id(), PORTAL, 1);
    let inbox = Entry::for_put(PORTAL, 1).unlimited();
    server.attach(inbox, ulnet::Memory::default()).unwrap();
    let (arrived, arrivals) = std::sync::mpsc::channel();
    let size = |burst| 1 + burst % 7;
    let receiver = std::thread::spawn(move || {
        for burst in 0..BURSTS {
            (0..size(burst)).for_each(|_| server.wait(PATIENCE).unwrap().status.unwrap());
            arrived.send(()).unwrap();
        }
    });
    for burst in 0..BURSTS {
        for _ in 0..size(burst) {
            let source = client.buffer(0).unwrap();
            client.put(put, source).unwrap();
        }
        (0..size(burst)).for_each(|_| client.wait(PATIENCE).unwrap().status.unwrap());
        arrivals.recv_timeout(PATIENCE / 2).unwrap();
    }
    receiver.join().unwrap();
}

/// The receiver has no event until the last batch, and must wake the sender for each all the same.
#[test]
fn a_sleeping_sender_posts_more_writes_than_its_queue_holds() {
    let unmerged = ulnet::tunable("fragment_rule")
        .unwrap()
        .parse("2.5")
        .unwrap();
    let builder = Node::builder().set("fragment_rule", unmerged);
    let builder = builder.set("peer_credits", 8).set("spin_us", 0);
    let [mut sender, mut receiver] = [(); 2].map(|()| builder.clone().build().unwrap());
    let (source, sink) = (sender.buffer(1 << 20), receiver.buffer(1 << 20));
    let entry = receiver.attach(Entry::for_put(9, 1), sink.unwrap());
    let put = sender.put(Put::new(receiver.id(), 9, 1), source.unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| receiver.finish(entry.unwrap()).unwrap().status.unwrap());
        sender.finish(put.unwrap()).unwrap().status.unwrap();
    });
    assert_eq!(sender.stats().timeouts, 0);
}
