use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ulnet_fabric::Fabric;

use crate::harness::{End, Pair, Rig, eventually, pattern};

fn readable(fabric: &impl Fabric, wait: Duration) -> bool {
    let wait = Timespec::try_from(wait).unwrap();
    let fd = fabric.fd();
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&wait)) == Ok(1)
}

/// Returns with the fabric armed and its fd quiet.
fn fall_asleep(end: &mut End<impl Fabric>) {
    eventually(|| {
        end.turn();
        end.fabric.arm() && !readable(&end.fabric, Duration::from_millis(5))
    });
}

/// Turns `other` freely, but `sleeper` only when its fd or `arm` says so.
#[track_caller]
fn sleep_until<F: Fabric>(
    sleeper: &mut End<F>,
    other: &mut End<F>,
    done: impl Fn(&End<F>) -> bool,
) {
    let mut asleep = true;
    eventually(|| {
        other.turn();
        if !asleep || readable(&sleeper.fabric, Duration::from_millis(1)) {
            sleeper.turn();
            asleep = done(sleeper) || sleeper.fabric.arm();
        }
        done(sleeper)
    });
}

/// As `sleep_until`, for a fabric that is not armed yet.
#[track_caller]
fn arm_and_sleep_until<F: Fabric>(
    sleeper: &mut End<F>,
    other: &mut End<F>,
    done: impl Fn(&End<F>) -> bool,
) {
    eventually(|| {
        done(sleeper) || sleeper.fabric.arm() || {
            sleeper.turn();
            false
        }
    });
    sleep_until(sleeper, other, done);
}

pub fn a_request_and_its_answer_wake_a_sleeper(mut rig: Rig<impl Fabric>) {
    fall_asleep(&mut rig.server);
    let client = rig.client.connect(rig.listening, b"");
    sleep_until(&mut rig.server, &mut rig.client, |end| {
        !end.requests.is_empty()
    });

    fall_asleep(&mut rig.client);
    let (request, ..) = rig.request();
    let server = rig.server.accept(request, b"");
    sleep_until(&mut rig.client, &mut rig.server, |end| {
        end.log(client).established.is_some()
    });
    let pair = rig.establish(Pair { client, server });
    rig.exchange(pair);
}

pub fn a_message_wakes_a_sleeper(mut rig: Rig<impl Fabric>) {
    let pairs = [rig.pair(), rig.pair()];
    for round in 0..10 {
        let pair = pairs[round % 2];
        if round % 5 == 4 {
            rig.linger();
        }
        fall_asleep(&mut rig.server);
        rig.client.send(pair.client, &pattern(round, 280));
        sleep_until(&mut rig.server, &mut rig.client, |end| {
            !end.log(pair.server).messages.is_empty()
        });
        assert_eq!(rig.receive(pair), pattern(round, 280));
    }
}

pub fn a_message_that_came_before_arming_is_not_slept_through(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    for round in 0..5 {
        let seq = rig.client.send(pair.client, &pattern(round, 48));
        eventually(|| {
            rig.client.turn();
            rig.client.log(pair.client).has_retired(seq)
        });
        arm_and_sleep_until(&mut rig.server, &mut rig.client, |end| {
            !end.log(pair.server).messages.is_empty()
        });
        assert_eq!(rig.receive(pair), pattern(round, 48));
    }
}

pub fn a_completion_wakes_a_sleeper(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    let (source, sink) = (
        rig.client.block(&pattern(1, 65_536)),
        rig.server.poisoned(65_536),
    );
    let exposure = rig.expose(pair, sink.whole());
    rig.linger();
    let seq = rig
        .client
        .write(pair.client, &[source.whole()], exposure.remote);
    arm_and_sleep_until(&mut rig.client, &mut rig.server, |end| {
        end.log(pair.client).has_retired(seq)
    });
    rig.revoke(pair, exposure);
    assert!(sink.bytes() == source.bytes());
}

pub fn room_wakes_a_sleeper(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    rig.client.fill(pair.client);
    arm_and_sleep_until(&mut rig.client, &mut rig.server, |end| {
        end.log(pair.client).rooms > 0
    });
    assert!(rig.client.fabric.room(pair.client, 1));
}

pub fn a_disconnection_wakes_a_sleeper(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    fall_asleep(&mut rig.server);
    rig.client.close(pair.client);
    sleep_until(&mut rig.server, &mut rig.client, |end| {
        end.log(pair.server).failed.is_some()
    });
}

pub fn an_idle_fabric_lets_its_owner_sleep(mut rig: Rig<impl Fabric>) {
    let (live, broken) = (rig.pair(), rig.pair());
    rig.exchange(live);
    rig.client.close(broken.client);
    rig.until(|rig| rig.server.log(broken.server).failed.is_some());

    let (start, mut wakings) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(500) {
        rig.server.turn();
        if !rig.server.fabric.arm() || readable(&rig.server.fabric, Duration::from_millis(100)) {
            wakings += 1;
        }
    }
    assert!(wakings < 10, "woken {wakings} times for nothing");
}
