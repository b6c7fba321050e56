//! Both ends running at once.

use std::sync::Barrier;
use std::thread;

use ulnet_fabric::shm::Shm;
use ulnet_fabric::{Fabric, Qp};

use crate::harness::{DEADLINE, End, Rig, eventually, pattern};
use crate::{rig, sleep};

/// Sleeps whenever it cannot go on, so that one lost wake-up stops it.
fn sleep_until(end: &mut End<Shm>, mut done: impl FnMut(&mut End<Shm>) -> bool) {
    while !done(end) {
        assert!(sleep(&mut end.fabric, DEADLINE), "a wake-up was lost");
        end.turn();
    }
}

fn send_then_receive(end: &mut End<Shm>, qp: Qp) {
    let mut numbers = 0..;
    for burst in (0..1500).map(|round| [1, 1, 1, 60][round % 4]) {
        let messages: Vec<_> = numbers
            .by_ref()
            .take(burst)
            .map(|n| pattern(n, 1 + n * 13 % 500))
            .collect();
        for message in &messages {
            sleep_until(end, |end| end.fabric.room(qp, 1));
            end.send(qp, message);
        }
        sleep_until(end, |end| end.log(qp).messages.len() >= burst);
        for message in messages {
            assert_eq!(end.take_message(qp), Some(message));
        }
    }
}

#[test]
fn two_sleepers_lose_no_message_and_no_wake_up() {
    let mut rig = rig();
    let pair = rig.pair();
    thread::scope(|scope| {
        scope.spawn(|| send_then_receive(&mut rig.client, pair.client));
        send_then_receive(&mut rig.server, pair.server);
    });
}

#[test]
fn a_source_reused_in_mid_copy_is_never_followed_by_a_message() {
    const LEN: usize = 8 << 20;
    let mut rig = rig();
    let (data, zeros) = (pattern(1, LEN), vec![0; LEN]);
    let mut source = rig.client.poisoned(LEN);
    for _ in 0..20 {
        source.store(&data);
        let (pair, sink) = (rig.pair(), rig.server.poisoned(LEN));
        let exposure = rig.expose(pair, sink.whole());
        // The second half goes first, so that the overwriting need not overtake the copy.
        let halves = [source.span(LEN / 2, LEN / 2), source.span(0, LEN / 2)];
        rig.client.write(pair.client, &halves, exposure.remote);
        let (Rig { client, server, .. }, start) = (&mut rig, Barrier::new(2));
        thread::scope(|scope| {
            scope.spawn(|| {
                start.wait();
                thread::sleep(std::time::Duration::from_micros(100));
                client.close(pair.client);
                source.store(&zeros);
            });
            start.wait();
            eventually(|| {
                server.turn();
                server.log(pair.server).failed.is_some()
            });
        });
        let (done, bytes) = (server.take_message(pair.server).is_some(), sink.bytes());
        let whole = bytes[..LEN / 2] == data[LEN / 2..] && bytes[LEN / 2..] == data[..LEN / 2];
        assert!(whole || !done);
        server.close(pair.server);
    }
}
