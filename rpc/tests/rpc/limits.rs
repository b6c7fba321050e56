//! Queues and memory stay within their bounds.

use std::time::Duration;

use ulnet::{ErrorKind, Memory};
use ulnet_rpc::{Client, ClientOptions, Direction, Step, is_permanent};
use ulnet_testkit::{Polled, allocations};

use crate::rig::{Rig, scattered};

#[test]
fn calls_past_max_rpcs_in_flight_wait_in_order_and_past_max_queued_are_refused() {
    let mut rig = Rig::shm(|client, _| (client.max_rpcs_in_flight, client.max_queued) = (2, 3));
    let call = rig.call();
    for number in 0..5 {
        rig.client
            .call(&mut rig.near, call.body(&[number]))
            .unwrap();
    }
    let buffer = rig.near.buffer(9).unwrap();
    let refused = rig.client.write(&mut rig.near, call, buffer).unwrap_err();
    assert_eq!(
        (refused.error.kind(), refused.memory.len()),
        (ErrorKind::Exhausted, 9)
    );
    for number in 0..5 {
        let request = rig.request();
        assert_eq!(rig.client.stats().rpcs, u64::from(number + 2).min(5));
        assert_eq!(*request.body, [number]);
        rig.reply(&request, 0, &[]);
        rig.completion().status.unwrap();
    }
    rig.finish();
}

#[test]
fn requests_wait_at_a_full_server_until_it_has_room() {
    for (max_requests, max_bulk_bytes) in [(1, 1000), (10, 150)] {
        let mut rig = Rig::shm(|client, server| {
            client.max_replays = 0;
            (server.max_requests, server.max_bulk_bytes) = (max_requests, max_bulk_bytes);
        });
        for _ in 0..2 {
            let memory = scattered(&mut rig.near, &[(0, 100)]);
            rig.start(rig.call(), Direction::Read, memory);
        }
        let first = rig.request();
        rig.until(|rig| (rig.server.stats().waited == 1).then_some(()));
        assert_eq!(rig.server.stats().requests, 1);
        rig.reply(&first, 0, &[]);
        let second = rig.request();
        assert!(!second.is_replay);
        rig.reply(&second, 0, &[]);
        (0..2).for_each(|_| rig.completion().status.unwrap());
        rig.finish();
    }
}

#[test]
fn an_rpc_that_could_never_fit_is_refused_for_good() {
    let mut rig = Rig::shm(|_, server| server.max_bulk_bytes = 99);
    let memory = scattered(&mut rig.near, &[(0, 100)]);
    rig.start(rig.call(), Direction::Write, memory);
    let error = rig.completion().status.unwrap_err();
    assert!(
        is_permanent(&error) && error.to_string().contains("max_bulk_bytes of 99"),
        "{error}"
    );
    rig.finish();
}

#[test]
fn a_burst_of_long_requests_loses_nothing() {
    let mut rig = Rig::shm(|client, _| client.max_rpcs_in_flight = 500);
    let call = rig.call().body(&[7; ulnet_rpc::MAX_BODY]);
    for _ in 0..500 {
        rig.client.call(&mut rig.near, call).unwrap();
    }
    for _ in 0..500 {
        let request = rig.request();
        rig.reply(&request, 0, &request.body);
    }
    (0..500).for_each(|_| assert_eq!(*rig.completion().reply, [7; ulnet_rpc::MAX_BODY]));
    assert_eq!(rig.client.stats().replays, 0);
    rig.finish();
}

#[test]
fn an_rpc_of_one_md_allocates_nothing() {
    let mut rig = Rig::shm(|_, _| {});
    let mut ours: Memory = rig.near.buffer(1 << 16).unwrap().into();
    let mut theirs: Memory = rig.far.buffer(1 << 16).unwrap().into();
    let mut round = |direction| {
        rig.start(
            rig.call().body(&[1; 160]),
            direction,
            std::mem::take(&mut ours),
        );
        ours = rig.until(|rig| {
            match rig.server.next_step() {
                Some(Step::Request(request)) => {
                    let memory = std::mem::take(&mut theirs);
                    rig.server
                        .transfer(&mut rig.far, request.id, memory)
                        .unwrap();
                }
                Some(Step::Moved(moved)) => {
                    theirs = moved.memory;
                    rig.server
                        .reply(&mut rig.far, moved.id, 0, &[2; 160])
                        .unwrap();
                }
                _ => {}
            }
            rig.client.next_completion().map(|done| done.memory)
        });
    };
    let mut rounds = || {
        (0..100).for_each(|_| {
            [Direction::Write, Direction::Read]
                .into_iter()
                .for_each(&mut round)
        })
    };
    rounds();
    // The node's own upkeep, at a tick of its clock, may allocate.
    assert_eq!(
        (0..5).map(|_| allocations::during(&mut rounds)).min(),
        Some(0)
    );
}

/// Each client's requests past the first wait, until the server has 65,536 that do.
#[test]
fn a_server_with_no_room_to_wait_is_asked_again() {
    let mut rig = Rig::shm(|_, server| server.max_requests = 1);
    let mut options = ClientOptions::default();
    options.max_rpcs_in_flight = 4096;
    let mut clients: Vec<_> = (0..17).map(|_| Client::new(options).unwrap()).collect();
    let (call, total) = (rig.call().timeout(Duration::MAX), 17 * 4096);
    let poll = |rig: &mut Rig, clients: &mut [Client]| {
        let ended = clients.iter_mut().map(|client| {
            let ended = std::iter::from_fn(|| client.poll(&mut rig.near));
            ended.map(|done| done.status.unwrap()).count()
        });
        ended.sum::<usize>()
    };
    for index in 0..clients.len() {
        (0..4096).for_each(|_| _ = clients[index].call(&mut rig.near, call).unwrap());
        rig.until(|rig| {
            poll(rig, &mut clients);
            let has_all = rig.server.in_progress() == 4096 * (index + 1);
            (has_all || clients[index].stats().busy > 0).then_some(())
        });
    }
    assert!(rig.server.in_progress() < total);
    let mut ended = 0;
    rig.until(|rig| {
        while let Some(Step::Request(request)) = rig.server.next_step() {
            rig.reply(&request, 0, &[]);
            if rig.server.stats().requests % 1000 == 0 {
                break;
            }
        }
        ended += poll(rig, &mut clients);
        (ended == total).then_some(())
    });
    assert_eq!(rig.server.stats().requests, total as u64);
}

#[test]
fn limits_change_while_calls_are_in_progress() {
    let mut rig =
        Rig::shm(|client, _| (client.max_pages_per_rpc, client.max_rpcs_in_flight) = (1, 1));
    for pages_per_rpc in [1024, 1] {
        let memory = scattered(&mut rig.near, &[(0, 3 * 4096)]);
        rig.start(rig.call(), Direction::Write, memory);
        rig.client.set_max_pages_per_rpc(pages_per_rpc).unwrap();
    }
    rig.until(|rig| (rig.client.stats().rpcs == 1).then_some(()));
    rig.client.set_max_rpcs_in_flight(&mut rig.near, 8).unwrap();
    let requests = [(); 4].map(|()| rig.request());
    let pages = requests.each_ref().map(|request| request.len / 4096);
    assert_eq!(pages, [1, 1, 1, 3]);
    rig.client.set_max_rpcs_in_flight(&mut rig.near, 1).unwrap();
    let call = rig.call();
    rig.client.call(&mut rig.near, call).unwrap();
    assert_eq!(rig.client.stats().rpcs, 4);
    for request in &requests {
        rig.reply(request, 0, &[]);
    }
    let last = rig.request();
    rig.reply(&last, 0, &[]);
    (0..3).for_each(|_| rig.completion().status.unwrap());
    rig.finish();
}
