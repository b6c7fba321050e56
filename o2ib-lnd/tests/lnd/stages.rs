//! Every failure says how far its operation had come, and with whom.

use std::time::Duration;

use ulnet_core::{Error, ErrorKind, Get, ProcessId, Put, Stage};
use ulnet_fabric::{ConnectStep, Fabric};
use ulnet_o2ib::wire::{Params, Reason};
use ulnet_testkit::scripted::{KERNEL_PARAMS, Scripted};

use crate::connecting::{put, reject};
use crate::host::{BULK, Host, PORT, PORTAL, fresh_nid};

pub const SECOND: Duration = Duration::from_secs(1);

pub fn put_within(host: &mut Host, target: ProcessId, len: usize, timeout: Duration) {
    let (source, put) = (host.source(&[len], 7), Put::new(target, PORTAL, 1));
    host.core.put(put.timeout(timeout), source).unwrap();
}

#[track_caller]
pub fn assert_fails(host: &mut Host, kind: ErrorKind, stage: Stage, peer: ProcessId) -> Error {
    let cause = host.event().status.unwrap_err();
    let found = (cause.kind(), cause.stage(), cause.peer());
    assert_eq!(found, (kind, Some(stage), Some(peer)), "{cause}");
    cause
}

#[test]
fn no_listener_a_rejection_and_no_answer_are_told_apart() {
    let (mut host, absent) = (Host::new(&[]), fresh_nid().into());
    put(&mut host, absent);
    assert_fails(&mut host, ErrorKind::Unreachable, Stage::NoListener, absent);

    let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
    put(&mut host, kernel.id());
    let (request, ..) = kernel.hear_request(&mut || host.turn());
    (kernel.fabric).reject(request, &reject(Reason::FATAL, Params::default()));
    assert_fails(&mut host, ErrorKind::Rejected, Stage::Rejected, kernel.id());

    // More than there are peer credits.
    (0..12).for_each(|_| put_within(&mut host, kernel.id(), 8, SECOND));
    host.turn();
    host.advance(SECOND / 2);
    host.advance(SECOND);
    for _ in 0..12 {
        assert_fails(&mut host, ErrorKind::TimedOut, Stage::Connect, kernel.id());
    }
}

#[test]
fn a_deadline_during_a_resolution_names_it() {
    for (step, stage) in [
        (ConnectStep::Address, Stage::Address),
        (ConnectStep::Route, Stage::Route),
    ] {
        let mut host = Host::new(&[]);
        let kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
        host.faults.get().resolving = Some(step);
        put_within(&mut host, kernel.id(), 8, SECOND);
        host.turn();
        host.advance(SECOND);
        let cause = assert_fails(&mut host, ErrorKind::TimedOut, stage, kernel.id());
        assert!(cause.to_string().contains("no subnet manager"), "{cause}");
    }
}

#[test]
fn a_connected_peer_is_silent_or_slow_or_withholds_credits() {
    let (mut host, kernel) = Host::with_kernel();
    let peer = kernel.id();
    let mut time_out = |start: &dyn Fn(&mut Host), stage, text| {
        start(&mut host);
        host.turn();
        host.advance(SECOND);
        let cause = assert_fails(&mut host, ErrorKind::TimedOut, stage, peer);
        assert!(cause.to_string().contains(text), "{cause}");
    };
    let get = |host: &mut Host| {
        let (sink, get) = (host.sink(&[8]), Get::new(peer, PORTAL, 1));
        host.core.get(get.timeout(SECOND), sink).unwrap();
    };
    for _ in 0..7 {
        time_out(&get, Stage::Silent, "waiting for the response");
    }
    let bulk = |host: &mut Host| put_within(host, peer, BULK, SECOND);
    time_out(&bulk, Stage::Transfer, "an answer to a PUT_REQ");
    time_out(
        &get,
        Stage::Waiting,
        "flow-control credit (c: 0, oc: 0, rc: 7)",
    );

    drop(kernel);
    put(&mut host, peer);
    assert_fails(&mut host, ErrorKind::Disconnected, Stage::Transfer, peer);
}

#[test]
fn a_target_on_no_known_network_fails_in_selection() {
    let mut host = Host::new(&[]);
    let target: ProcessId = "127.0.0.1@o2ib7".parse().unwrap();
    let source = host.source(&[8], 1);
    let put = Put::new(target, PORTAL, 1);
    let cause = host.core.put(put, source).unwrap_err().error;
    assert_eq!(
        (cause.stage(), cause.peer()),
        (Some(Stage::Selection), Some(target))
    );
}

#[test]
fn a_listener_that_exits_or_has_no_room_during_the_handshake_is_only_unreachable() {
    let (mut host, nid) = (Host::new(&[]), fresh_nid());
    let own = host.id().nid();
    let called = |host: &mut Host| {
        let mut kernel = Scripted::new(nid, PORT, own);
        put(host, nid.into());
        let (request, ..) = kernel.hear_request(&mut || host.advance(SECOND / 1000));
        (kernel, request)
    };
    drop(called(&mut host));
    assert_fails(
        &mut host,
        ErrorKind::Unreachable,
        Stage::Connect,
        nid.into(),
    );

    let passing = [Reason::NO_RESOURCES, Reason::EARLY];
    let answers = passing.map(|reason| reject(reason, Params::default()).to_vec());
    for answer in answers.into_iter().chain([Vec::new()]) {
        let (mut kernel, request) = called(&mut host);
        kernel.fabric.reject(request, &answer);
        assert_fails(
            &mut host,
            ErrorKind::Unreachable,
            Stage::Rejected,
            nid.into(),
        );
    }

    let (mut kernel, request) = called(&mut host);
    kernel.accept(request, KERNEL_PARAMS, &mut || host.turn());
    host.event().status.unwrap();
    assert_eq!(host.core.stats().connect_failures, 4);
}
