//! Our console, with a kernel in its session.

use std::time::{Duration, Instant};

use ulnet::{Node, ProcessId};
use ulnet_selftest::Check;
use ulnet_selftest::console::{Answer, Brw, Id, Refusal, Request, State, TestPlan};

use crate::message::*;
use crate::rig::Rig;

pub fn new_session() -> Request {
    Request::NewSession {
        name: "demo".into(),
        timeout: Duration::from_secs(300),
        force: false,
        features: 1,
    }
}

fn add(group: &str, id: ProcessId) -> Request {
    Request::AddNodes {
        group: group.into(),
        ids: vec![Id(id)],
    }
}

/// The kernel is in the group `kernel`, and the node in `own`.
fn session() -> Rig {
    let mut rig = Rig::new();
    rig.ask(new_session()).unwrap();
    rig.ask(add("own", rig.node.id())).unwrap();
    invite(&mut rig, &[]);
    rig
}

fn invite(rig: &mut Rig, fields: &[Field]) -> bool {
    rig.submit(add("kernel", rig.kernel.id()));
    let request = rig.hear_request(MAKE);
    rig.answer(
        &request,
        &accept(MAKE, &request, &[&[(44, 4, 100)], fields].concat()),
    );
    succeeded(rig)
}

fn succeeded(rig: &mut Rig) -> bool {
    let Ok(Answer::Nodes(replies)) = rig.outcome() else {
        panic!("refused")
    };
    replies.iter().all(|reply| reply.result.is_ok())
}

fn test(from: &str, to: &str, size: u32, offset: u32) -> Request {
    Request::AddTest(TestPlan {
        batch: "batch".into(),
        from: from.into(),
        to: to.into(),
        loops: 1,
        concurrency: 1,
        distribute: (1, 1),
        brw: Some(Brw {
            writes: true,
            size,
            offset,
            check: Check::Full,
        }),
    })
}

fn state(rig: &mut Rig, group: &str) -> State {
    match rig.ask(Request::ShowGroup {
        group: group.into(),
    }) {
        Ok(Answer::Members(members)) => members[0].state,
        other => panic!("{other:?}"),
    }
}

#[test]
fn what_would_trip_a_kernel_is_never_sent() {
    let mut rig = session();
    for (size, offset, why) in [
        (0, 0, "multiples of 8"),
        (4097, 0, "multiples of 8"),
        ((1 << 20) + 8, 0, "1 MiB"),
        (8, 12, "multiple of 8"),
        (1 << 20, 512, "at most 0"),
        (1_048_064, 520, "at most 512"),
        (8, 4096, "at most 4088"),
    ] {
        let refusal = rig.ask(test("kernel", "own", size, offset)).unwrap_err();
        assert!(refusal.to_string().contains(why), "{refusal}");
    }
    rig.submit(test("kernel", "own", 1_048_064, 512));
    let order = rig.hear_request(ADD_TEST);
    assert_eq!([get(&order, 86, 4), get(&order, 90, 4)], [1_048_064, 512]);
    rig.answer(&order, &accept(ADD_TEST, &order, &[]));
    assert!(succeeded(&mut rig));

    // Only the client has an offset, and ours can have any.
    rig.submit(test("own", "kernel", 1 << 20, 512));
    let order = rig.hear_request(ADD_TEST);
    assert_eq!([get(&order, 76, 1), get(&order, 90, 4)], [0, 0]);
}

#[test]
fn a_kernel_is_not_pointed_at_an_unprivileged_node() {
    let mut rig = session();
    let mut user = Node::builder().build().unwrap();
    let mut server = ulnet_selftest::Server::open(&mut user).unwrap();
    rig.submit(add("user", user.id()));
    ulnet_testkit::eventually(|| {
        rig.step();
        user.poll().map(|event| server.handle(&mut user, event));
        rig.console.take().map(|(_, outcome)| outcome.unwrap())
    });
    let refusal = rig.ask(test("kernel", "user", 8, 0)).unwrap_err();
    assert!(refusal.to_string().contains("cannot reach U"), "{refusal}");
}

#[test]
fn clients_get_no_test_that_a_server_refused() {
    let mut rig = session();
    rig.submit(test("own", "kernel", 8, 0));
    let order = rig.hear_request(ADD_TEST);
    rig.answer(&order, &accept(ADD_TEST, &order, &[(24, 4, ENOMEM)]));
    assert!(!succeeded(&mut rig));
    let ran = rig.ask(Request::Run {
        batch: "batch".into(),
    });
    assert!(
        matches!(&ran, Ok(Answer::Nodes(clients)) if clients.is_empty()),
        "{ran:?}"
    );
}

#[test]
fn the_first_node_settles_the_features() {
    let mut rig = Rig::new();
    rig.ask(new_session()).unwrap();
    assert!(invite(&mut rig, &[(20, 4, 0)]));
    assert!(
        matches!(rig.ask(Request::ShowSession), Ok(Answer::Session(info)) if info.features == 0)
    );

    let mut rig = Rig::new();
    rig.ask(new_session()).unwrap();
    rig.ask(add("own", rig.node.id())).unwrap();
    assert!(!invite(&mut rig, &[(20, 4, 0)]));
}

#[test]
fn nodes_are_kept_alive_until_the_session_expires() {
    let mut rig = session();
    let after = |seconds| Instant::now() + Duration::from_secs(seconds);
    rig.console
        .tick(std::slice::from_mut(&mut rig.node), after(1));
    assert!(rig.console.is_idle());
    rig.console
        .tick(std::slice::from_mut(&mut rig.node), after(50));
    let keepalive = rig.hear_request(DEBUG);
    rig.answer(&keepalive, &accept(DEBUG, &keepalive, &[]));

    rig.console
        .tick(std::slice::from_mut(&mut rig.node), after(300));
    rig.hear_request(REMOVE);
    assert_eq!(
        rig.ask(Request::ShowSession).unwrap_err(),
        Refusal::NoSession
    );
    assert_eq!(rig.console.next_timer(), None);
}

#[test]
fn a_keepalive_finds_a_node_that_another_console_took() {
    let mut rig = session();
    rig.console.tick(
        std::slice::from_mut(&mut rig.node),
        Instant::now() + Duration::from_secs(50),
    );
    let keepalive = rig.hear_request(DEBUG);
    rig.answer(&keepalive, &accept(DEBUG, &keepalive, &[(36, 8, 1)]));
    ulnet_testkit::eventually(|| (state(&mut rig, "kernel") == State::Busy).then_some(()));
}

#[test]
fn a_node_can_join() {
    let mut rig = Rig::new();
    let join = |rig: &mut Rig, group: u8, fields: &[Field]| {
        let usual = [
            (24, 8, 5),
            (32, 8, NO_SESSION),
            (40, 8, NO_SESSION),
            (48, 1, group.into()),
        ];
        rig.kernel.put(
            FRAMEWORK,
            JOIN,
            &message(true, 16, &[&usual, fields].concat()),
        );
        rig.hear_id(5)
    };
    assert_eq!(status(&join(&mut rig, b'g', &[])), ESRCH);
    rig.ask(new_session()).unwrap();
    rig.ask(add("u", rig.node.id())).unwrap();
    rig.ask(test("u", "u", 8, 0)).unwrap();
    assert_eq!(status(&join(&mut rig, b'g', &[(20, 4, 0)])), EPROTO);
    assert_eq!(status(&join(&mut rig, b'g', &[(32, 8, 1)])), EBUSY);
    assert_eq!(status(&join(&mut rig, b'u', &[])), EBUSY);
    let reply = join(&mut rig, b'g', &[]);
    assert_eq!(
        (
            get(&reply, 8, 4),
            status(&reply),
            get(&reply, 44, 4),
            &reply[48..53]
        ),
        (17, 0, 300, &b"demo\0"[..])
    );
    assert_eq!(status(&join(&mut rig, b'g', &[])), EEXIST);
    assert_eq!(state(&mut rig, "g"), State::Active);
}
