//! Reconnecting without a storm, and waiting for paths that do not resolve.

use std::time::Duration;

use ulnet_core::{ErrorKind, Get, Lnd, ProcessId, Route, Stage, Stall, ping};
use ulnet_fabric::ConnectStep;

use crate::connecting::{deliver, expect_put, put, run};
use crate::host::{Host, fresh_nid};
use crate::stages::{SECOND, assert_fails, put_within};

/// Moves the clock to the next timer, as a sleeping node does.
fn sleep(host: &mut Host) {
    let due = host.lnd.next_deadline().min(host.core.next_deadline());
    host.advance(due.since(host.core.now()));
}

fn sleep_until_event(host: &mut Host) {
    (0..3).for_each(|_| host.turn());
    while !host.core.has_event() {
        sleep(host);
        (0..3).for_each(|_| host.turn());
    }
}

fn start_ping(host: &mut Host, target: ProcessId) {
    let sink = host.sink(&[ping::SINK_BYTES]);
    let get = Get::new(target, ping::PORTAL, ping::MATCH_BITS);
    host.core.get(get, sink).unwrap();
}

/// Returns how long each took to be refused.
fn be_refused(
    host: &mut Host,
    absent: ProcessId,
    times: usize,
    start: fn(&mut Host, ProcessId),
) -> Vec<Duration> {
    let once = |_| {
        let began = host.core.now();
        start(host, absent);
        sleep_until_event(host);
        assert_fails(host, ErrorKind::Unreachable, Stage::NoListener, absent);
        host.core.now().since(began)
    };
    (0..times).map(once).collect()
}

#[test]
fn a_tight_loop_is_slowed_to_a_connect_every_second_or_two() {
    let (mut host, absent) = (Host::new(&[]), fresh_nid().into());
    let waits = be_refused(&mut host, absent, 20, put);
    assert_eq!(waits[0], Duration::ZERO);
    assert!(
        waits[1..4]
            .iter()
            .all(|wait| (1..=8).contains(&wait.as_millis())),
        "{waits:?}"
    );
    assert!(
        waits[11..]
            .iter()
            .all(|wait| (SECOND..=2 * SECOND).contains(wait)),
        "{waits:?}"
    );
    let stats = host.core.stats();
    assert_eq!(
        (host.faults.get().connects, stats.connect_failures),
        (20, 20)
    );
    assert_eq!(
        (
            stats.stalls[Stall::Connecting],
            stats.stalls[Stall::Backoff]
        ),
        (1, 19)
    );

    assert_eq!(host.core.snapshot().peers[0].traffic.stalls, stats.stalls);

    let other = fresh_nid().into();
    assert_eq!(be_refused(&mut host, other, 1, put), [Duration::ZERO]);
    let pings = be_refused(&mut host, absent, 3, start_ping);
    assert!(
        pings
            .iter()
            .all(|wait| (125..=250).contains(&wait.as_millis())),
        "{pings:?}"
    );

    host.advance(61 * SECOND);
    assert!(be_refused(&mut host, absent, 2, put)[1].as_millis() <= 2);
}

#[test]
fn a_peer_that_returns_is_reached_within_the_cap_or_at_once_if_it_calls() {
    for calls in [false, true] {
        let (mut client, nid) = (Host::new(&[("conns_per_peer", 2)]), fresh_nid());
        be_refused(&mut client, nid.into(), 12, put);
        put(&mut client, nid.into());
        client.assert_quiet();
        let (mut server, began) = (Host::at(nid, 1, &[]), client.core.now());
        expect_put(&mut server);
        if calls {
            expect_put(&mut client);
            put(&mut server, client.id());
        } else {
            client.advance(2 * SECOND);
        }
        let events = 1 + usize::from(calls);
        run([(&mut client, events), (&mut server, events)]);
        assert_eq!(client.core.now() < began + SECOND, calls);
        assert_eq!(client.faults.get().connects, if calls { 24 } else { 26 });

        client.advance(2 * SECOND);
        drop(server);
        client.until(|host| host.core.peer_count() == 1);
        let waits = be_refused(&mut client, nid.into(), 2, put);
        assert!(waits[0].is_zero() && waits[1].as_millis() <= 2, "{waits:?}");
    }
}

#[test]
fn a_peer_that_drops_every_connection_is_not_called_in_a_loop() {
    let (mut client, nid) = (Host::new(&[]), fresh_nid());
    for incarnation in 0..9 {
        deliver(&mut client, &mut Host::at(nid, incarnation, &[]));
        client.until(|host| host.connections() == 0);
        client.advance(Duration::from_millis(if incarnation < 8 { 32 } else { 0 }));
    }
    let wait = be_refused(&mut client, nid.into(), 1, put)[0];
    assert!((16..=32).contains(&wait.as_millis()), "{wait:?}");
}

#[test]
fn while_paths_do_not_resolve_old_connections_work_and_new_ones_wait() {
    let (mut client, mut old, mut new) = (Host::new(&[]), Host::new(&[]), Host::new(&[]));
    deliver(&mut client, &mut old);
    client.faults.get().unresolvable = Some(ConnectStep::Route);

    let began = client.core.now();
    put(&mut client, new.id());
    // More than there are peer credits.
    (0..12).for_each(|_| put_within(&mut client, new.id(), 8, 20 * SECOND));
    sleep_until_event(&mut client);
    assert_eq!(client.core.now().since(began), 20 * SECOND);
    for _ in 0..12 {
        let cause = assert_fails(&mut client, ErrorKind::TimedOut, Stage::Route, new.id());
        assert!(cause.to_string().contains("no subnet manager"), "{cause}");
    }
    let connects = client.faults.get().connects;
    assert!((20..=32).contains(&connects), "{connects}");
    deliver(&mut client, &mut old);

    let began = client.core.now();
    start_ping(&mut client, new.id());
    sleep_until_event(&mut client);
    assert_fails(&mut client, ErrorKind::Unreachable, Stage::Route, new.id());
    assert!(client.core.now().since(began).as_millis() <= 250);

    client.faults.get().unresolvable = None;
    expect_put(&mut new);
    client.advance(2 * SECOND);
    run([(&mut client, 1), (&mut new, 1)]);
    assert_eq!(client.core.stats().connections_closed, 0);
}

#[test]
fn attempts_end_with_the_last_operation_that_wants_them() {
    let (mut host, absent) = (Host::new(&[]), fresh_nid().into());
    host.faults.get().unresolvable = Some(ConnectStep::Address);
    put_within(&mut host, absent, 8, SECOND);
    sleep_until_event(&mut host);
    assert_fails(&mut host, ErrorKind::TimedOut, Stage::Address, absent);
    host.advance(2 * SECOND);
    assert_eq!(host.core.peer_count(), 1);

    put(&mut host, absent);
    host.assert_quiet();
    let cause = ulnet_core::error(ErrorKind::Cancelled, "the end");
    host.lnd.close(&mut host.core, &cause);
    host.failure(ErrorKind::Cancelled);
    assert_eq!(host.core.peer_count(), 1);
}

#[test]
fn a_message_takes_another_rail_instead_of_waiting() {
    let (mut client, mut second_rail, first_rail) = (Host::new(&[]), Host::new(&[]), fresh_nid());
    let nid = second_rail.id().nid();
    client
        .core
        .add_peer(first_rail.into(), &[nid], true)
        .unwrap();
    client.faults.get().unresolvable = Some(ConnectStep::Route);
    client.faults.get().resolvable = nid.ipv4();
    for _ in 0..4 {
        expect_put(&mut second_rail);
        put(&mut client, first_rail.into());
        run([(&mut client, 1), (&mut second_rail, 1)]);
    }
    assert_eq!(client.core.stats().messages_resent, 1);

    // With no rail left it waits after all.
    let (mut client, peer) = (Host::new(&[]), first_rail.into());
    client.core.add_peer(peer, &[nid], true).unwrap();
    client.faults.get().unresolvable = Some(ConnectStep::Route);
    put_within(&mut client, peer, 8, 10 * SECOND);
    sleep_until_event(&mut client);
    let cause = client.event().status.unwrap_err();
    assert_eq!(
        (cause.kind(), cause.stage()),
        (ErrorKind::TimedOut, Some(Stage::Route))
    );
}

#[test]
fn clients_that_lost_a_gateway_together_do_not_ping_it_together() {
    let gateway = fresh_nid();
    let ping_times = |seed| {
        let mut host = Host::at(fresh_nid(), seed, &[]);
        let route = Route::new("o2ib1".parse().unwrap(), gateway);
        host.core.add_route(route).unwrap();
        let next = |connects| {
            while host.faults.get().connects < connects {
                sleep(&mut host);
            }
            host.core.now()
        };
        (1..=8).map(next).collect::<Vec<_>>()
    };
    let (first, second) = (ping_times(1), ping_times(2));
    assert!(first.iter().zip(&second).skip(1).all(|(a, b)| a != b));
    let last_pause = first[7].since(first[6]);
    assert!((3 * SECOND..=4 * SECOND).contains(&last_pause), "{first:?}");
    assert_eq!(first, ping_times(1));
}
