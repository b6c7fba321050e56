//! Nodes on their own threads, which sleep between messages.

use std::time::Duration;

use ulnet::{Entry, Node, Put};
use ulnet_testkit::{PATIENCE, pattern};

use crate::pair::{End, PORTAL, moved};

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
