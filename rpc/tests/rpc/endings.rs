//! However a call ends, its memory comes back once, and nothing reaches it afterwards.

use std::time::Duration;

use ulnet::{Builder, ErrorKind, Node};
use ulnet_rpc::{Call, Client, ClientOptions, Direction, Server, ServerOptions, Step};
use ulnet_testkit::{Polled, eventually, pattern};

use crate::rig::{PORTAL, Rig, pages, scattered, unguarded};
use crate::site::{Network, Site};

const BRIEF: Duration = Duration::from_millis(50);

/// The server, which has not heard that a read has ended, sends its data while another one waits.
fn late_transfer(builder: Builder, kind: ErrorKind) {
    let mut rig = Rig::new(builder, |_, _| {});
    let is_emulated = rig.near.fabric() == "verbs";
    // Connected, so that the request surely arrives in its time.
    rig.client
        .call(&mut rig.near, Call::new(rig.far.id(), PORTAL))
        .unwrap();
    let greeting = rig.request();
    rig.reply(&greeting, 0, &[]);
    rig.completion().status.unwrap();

    for len in [100, 3 * 4096] {
        let fragments = pages(0, len);
        let timeout = match kind {
            ErrorKind::TimedOut if is_emulated => Duration::from_secs(3),
            ErrorKind::TimedOut => Duration::from_millis(700),
            _ => Duration::MAX,
        };
        let memory = scattered(&mut rig.near, &fragments);
        let id = rig.start(rig.call().timeout(timeout), Direction::Read, memory);
        let old = rig.request();
        if kind == ErrorKind::Cancelled {
            assert!(rig.client.cancel(&mut rig.near, id));
        }
        let ended = eventually(|| {
            rig.turn_client();
            rig.client.next_completion()
        });
        assert_eq!(
            (ended.id, ended.status.unwrap_err().kind(), ended.moved),
            (id, kind, 0)
        );
        assert!(!rig.client.cancel(&mut rig.near, id));

        rig.start(rig.call(), Direction::Read, ended.memory);
        let mut stale = scattered(&mut rig.far, &fragments);
        pattern::fill(&mut stale, 1);
        let dropped = rig.near.stats().messages_dropped;
        rig.server.transfer(&mut rig.far, old.id, stale).unwrap();
        let (mut new, mut failed) = (None, None);
        rig.until(|rig| {
            match rig.server.next_step() {
                Some(Step::Request(request)) => new = Some(request),
                Some(Step::Moved(moved)) => failed = Some(moved),
                _ => {}
            }
            let arrived = rig.near.stats().messages_dropped > dropped;
            (arrived && new.is_some() && failed.is_some()).then_some(())
        });
        let failed = failed.unwrap();
        // The client's notice, its refusal of the data or the server's own clock may be first.
        assert!(failed.status.is_err());
        assert_eq!(failed.memory.len(), len);

        rig.reply(&new.unwrap(), 0, b"new");
        let done = rig.completion();
        assert_eq!((&*done.reply, done.moved), (&b"new"[..], 0));
        assert_eq!(
            unguarded(done.memory, &fragments),
            vec![pattern::POISON; len]
        );
    }
    rig.finish();
}

pub fn a_late_transfer_misses_a_cancelled_call_and_the_next(builder: Builder) {
    late_transfer(builder, ErrorKind::Cancelled);
}

pub fn a_late_transfer_misses_a_call_that_timed_out(builder: Builder) {
    late_transfer(builder, ErrorKind::TimedOut);
}

#[test]
fn a_late_reply_misses_the_next_call() {
    let mut rig = Rig::shm(|_, _| {});
    let call = rig.call();
    let id = rig.client.call(&mut rig.near, call).unwrap();
    let old = rig.request();
    rig.client.cancel(&mut rig.near, id);
    eventually(|| {
        rig.turn_client();
        rig.client.next_completion()
    });
    rig.client.call(&mut rig.near, call).unwrap();
    rig.reply(&old, 0, b"old");
    let new = rig.request();
    rig.reply(&new, 0, b"new");
    assert_eq!(*rig.completion().reply, *b"new");
    rig.finish();
}

#[test]
fn a_cancel_at_any_moment_gives_all_the_memory_back() {
    let fragments = [(7, 40 * 4096)];
    let mut outcomes = [0, 0];
    for turns in (0..40).chain([usize::MAX]) {
        let mut rig =
            Rig::shm(|client, _| (client.max_pages_per_rpc, client.max_rpcs_in_flight) = (8, 2));
        let direction = [Direction::Write, Direction::Read][turns % 2];
        let memory = scattered(&mut rig.near, &fragments);
        let id = rig.start(rig.call(), direction, memory);
        let (mut left, mut done) = (turns, None);
        let done = rig.until(|rig| {
            match rig.server.next_step() {
                Some(Step::Request(request)) => {
                    let buffer = rig.far.buffer(request.len).unwrap();
                    rig.server
                        .transfer(&mut rig.far, request.id, buffer)
                        .unwrap();
                }
                Some(Step::Moved(moved)) if moved.status.is_ok() => {
                    rig.server.reply(&mut rig.far, moved.id, 0, &[]).unwrap();
                }
                _ => {}
            }
            if rig.server.stats().requests > 0 {
                if left == 0 {
                    rig.client.cancel(&mut rig.near, id);
                }
                left = left.wrapping_sub(1);
            }
            if let Some(completion) = rig.client.next_completion() {
                assert!(done.replace(completion).is_none());
            }
            done.take_if(|_| rig.client.is_idle() && rig.server.in_progress() == 0)
        });
        outcomes[usize::from(done.status.is_ok())] += 1;
        assert_eq!(done.status.is_ok(), done.moved == fragments[0].1);
        unguarded(done.memory, &fragments);
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}

#[test]
fn a_queued_call_keeps_its_deadline() {
    let mut rig = Rig::shm(|client, _| client.max_rpcs_in_flight = 1);
    let call = rig.call();
    rig.client.call(&mut rig.near, call).unwrap();
    let memory = scattered(&mut rig.near, &[(0, 9)]);
    let queued = rig.start(call.timeout(BRIEF), Direction::Write, memory);
    let (first, done) = (rig.request(), rig.completion());
    assert_eq!((done.id, done.memory.len()), (queued, 9));
    let error = done.status.unwrap_err();
    assert!(
        error.kind() == ErrorKind::TimedOut && error.to_string().contains("max_rpcs_in_flight"),
        "{error}"
    );
    rig.reply(&first, 0, &[]);
    rig.completion().status.unwrap();
    rig.finish();
}

#[test]
fn a_dead_server_fails_a_call_long_before_its_deadline() {
    let mut rig = Rig::shm(|client, _| client.max_replays = 2);
    let memory = scattered(&mut rig.near, &pages(0, 1 << 16));
    rig.start(rig.call().timeout(Duration::MAX), Direction::Write, memory);
    rig.request();
    rig.far.shutdown(Duration::ZERO);
    let done = eventually(|| {
        rig.turn_client();
        rig.client.next_completion()
    });
    let error = done.status.unwrap_err();
    assert_eq!(
        (error.kind(), error.did_not_run()),
        (ErrorKind::Unreachable, false)
    );
    assert_eq!(
        (done.memory.len(), rig.client.stats().replays),
        (1 << 16, 2)
    );
}

#[test]
fn a_node_that_shuts_down_ends_every_call() {
    let (mut node, silent) = (
        Node::builder().build().unwrap(),
        Node::builder().build().unwrap(),
    );
    let mut client = Client::new(ClientOptions::new(1)).unwrap();
    for _ in 0..20 {
        let buffer = node.buffer(8192).unwrap();
        client
            .read(&mut node, Call::new(silent.id(), PORTAL), buffer)
            .unwrap();
    }
    node.shutdown(Duration::ZERO);
    while let Some(event) = node.poll() {
        assert!(client.handle(&mut node, event).is_none());
    }
    for _ in 0..20 {
        let done = client.next_completion().unwrap();
        assert_eq!(
            (done.status.unwrap_err().kind(), done.memory.len()),
            (ErrorKind::Cancelled, 8192)
        );
    }
    assert!(client.is_idle());
}

#[test]
fn a_client_that_is_dropped_leaves_its_memory_to_the_node() {
    let mut rig = Rig::shm(|_, _| {});
    let memory = scattered(&mut rig.near, &[(0, 111)]);
    rig.start(rig.call(), Direction::Read, memory);
    let old = rig.request();
    rig.client = Client::new(ClientOptions::new(1)).unwrap();
    let memory = scattered(&mut rig.near, &[(0, 222)]);
    rig.start(rig.call(), Direction::Read, memory);
    let left = rig.until(|rig| rig.others.pop_front());
    assert_eq!((left.token >> 48, left.memory.unwrap().len()), (1, 111));
    let new = rig.request();
    for request in [old, new] {
        rig.reply(&request, 0, &[]);
    }
    let done = rig.completion();
    assert_eq!((done.status.is_ok(), done.memory.len()), (true, 222));
    assert!(rig.others.is_empty());
}

/// As a program may that sleeps in the node, and expects no more than one result of an event.
#[test]
fn a_loop_that_takes_one_result_for_each_event_gets_them_all() {
    let mut node = Node::builder().build().unwrap();
    let mut server = Server::open(&mut node, ServerOptions::new(1, PORTAL)).unwrap();
    let mut client = Client::new(ClientOptions::new(2)).unwrap();
    let call = Call::new(node.id(), PORTAL).timeout(Duration::MAX);
    (0..100).for_each(|_| _ = client.call(&mut node, call).unwrap());
    let mut ended = 0;
    while !(client.is_idle() && server.has_ended()) {
        let event = node.wait(ulnet_testkit::PATIENCE).unwrap();
        match server.handle(&mut node, event) {
            None => {
                if let Some(Step::Request(request)) = server.next_step() {
                    server.reply(&mut node, request.id, 0, &[]).unwrap();
                }
            }
            Some(event) => {
                assert!(client.handle(&mut node, event).is_none());
                ended += client.next_completion().iter().count();
            }
        }
        if ended == 100 {
            server.close(&mut node);
        }
    }
    assert!(
        node.wait(Duration::from_millis(600)).is_none(),
        "nothing was owed"
    );
}

#[test]
fn a_shutdown_ends_a_transfer_that_waits_to_be_tried_again() {
    let (kind, is_routed) = ("o2ib", false);
    let mut site = Site::new(Network { kind, is_routed }, 2);
    let (call, sink) = (site.call_to(1), site[0].untouched(8192));
    site[0].read(call, sink);
    let (request, source) = (site.request(1), site[1].untouched(8192));
    site.kill(0);
    site[1].transfer(request.id, source);
    site.until(|site| (site[1].node.stats().connections_closed > 0).then_some(()));
    site[1].node.shutdown(Duration::ZERO);
    let moved = site.until(|site| Some(site[1].moved.pop_front())).unwrap();
    assert!(moved.status.is_err() && moved.memory.len() == 8192);
}
