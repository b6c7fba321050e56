//! Our node takes each part in the recording, and must say what the kernel said.

use std::ops::Range;
use std::time::Duration;

use ulnet_selftest::Check;
use ulnet_selftest::console::{Answer, Brw, Id, Request, Target, TestPlan};
use ulnet_testkit::eventually;

use crate::console::new_session;
use crate::message::*;
use crate::recording::{Rpc, rpcs};
use crate::rig::Rig;

#[track_caller]
fn assert_same(ours: &[u8], theirs: &[u8], except: &[Range<usize>]) {
    let mut ours = ours.to_vec();
    for range in except {
        ours[range.clone()].copy_from_slice(&theirs[range.clone()]);
    }
    assert_eq!(ours, theirs, "in a message of type {}", get(theirs, 8, 4));
}

fn is_read(rpc: &Rpc) -> bool {
    rpc.service == BRW && get(&rpc.request, 40, 4) == 1
}

/// Sends a recorded request, and returns our reply.
fn call(rig: &mut Rig, rpc: &Rpc) -> Vec<u8> {
    rig.kernel.exposed.extend(
        rpc.bulk
            .clone()
            .map(|bulk| (get(&rpc.request, 32, 8), bulk)),
    );
    rig.kernel.put(rpc.portal, rpc.service, &rpc.request);
    rig.hear_id(get(&rpc.request, 24, 8))
}

/// Plays the server of the recorded tests, whose requests come in any order.
fn serve(rig: &mut Rig, mut tests: Vec<Rpc>) {
    let question = rig.hear_request(BATCH);
    rig.answer(&question, &accept(BATCH, &question, &[]));
    while !tests.is_empty() {
        let ours = rig.hear(|arrival| arrival.portal == TESTS || arrival.portal == FRAMEWORK);
        let request = ours.bytes;
        if ours.portal == FRAMEWORK {
            rig.answer(&request, &accept(BATCH, &request, &[]));
            continue;
        }
        let is_it = |rpc: &Rpc| {
            rpc.service == ours.bits
                && (ours.bits == PING || rpc.request[40..52] == request[40..52])
        };
        let mut rpc = tests.remove(tests.iter().position(is_it).expect("a recorded request"));
        let (bulk_id, is_read) = (get(&request, 32, 8), is_read(&rpc));
        match &rpc.bulk {
            None => {
                assert_same(&request, &rpc.request, &[24..32, 36..56]);
                set(&mut rpc.reply, (32, 4, get(&request, 36, 4)));
            }
            Some(bulk) if is_read => rig.kernel.put(REPLIES, bulk_id, bulk),
            Some(bulk) => {
                rig.kernel.get(bulk_id, bulk.len());
                assert!(rig.hear_id(bulk_id) == *bulk);
            }
        }
        if rpc.service == BRW {
            assert_same(&request, &rpc.request, &[24..32, 32..40]);
        }
        rig.answer(&request, &rpc.reply);
    }
    eventually(|| {
        rig.step();
        assert!(rig.kernel.take(|_| true).is_none());
        (rig.server.in_progress() == 0).then_some(())
    });
}

#[test]
fn as_the_client() {
    let mut rig = Rig::new();
    let (tests, orders): (Vec<_>, Vec<_>) = rpcs(rig.kernel.id().nid())
        .into_iter()
        .partition(|rpc| rpc.portal == TESTS);
    let services: Vec<_> = orders.iter().map(|rpc| rpc.service).collect();
    assert_eq!(services, [1, 4, 4, 4, 4, 3, 3, 0, 5, 5, 5, 2]);
    assert_eq!(tests.len(), 5);
    for rpc in &orders {
        let reply = call(&mut rig, rpc);
        match rpc.service {
            // The clock, and the counters that the console's own traffic moves.
            STAT => assert_same(
                &reply,
                &rpc.reply,
                &[44..48, 72..76, 100..108, 112..120, 128..144],
            ),
            _ => assert_same(&reply, &rpc.reply, &[]),
        }
        if rpc.service == BATCH && get(&rpc.request, 56, 4) == 1 {
            serve(&mut rig, tests.clone());
        }
    }
}

#[test]
fn as_the_server() {
    let mut rig = Rig::new();
    let mut tests = rpcs(rig.node.id().nid());
    tests.retain(|rpc| rpc.portal == TESTS);
    assert_eq!(tests.len(), 5);
    for rpc in &tests {
        assert_same(&call(&mut rig, rpc), &rpc.reply, &[]);
        if is_read(rpc) {
            // With `simple`, the kernel leaves all but the ends of its pages as they were.
            let (ours, theirs) = (
                rig.hear_id(get(&rpc.request, 32, 8)),
                rpc.bulk.as_ref().unwrap(),
            );
            assert_eq!(ours.len(), theirs.len());
            for (ours, theirs) in ours.chunks(4096).zip(theirs.chunks(4096)) {
                assert_eq!((&ours[..8], &ours[4088..]), (&theirs[..8], &theirs[4088..]));
            }
        }
    }
}

#[test]
fn as_the_console() {
    let mut rig = Rig::new();
    let (own, kernel, batch) = (rig.node.id(), rig.kernel.id(), || String::from("b"));
    rig.ask(new_session()).unwrap();
    rig.ask(Request::AddNodes {
        group: "servers".into(),
        ids: vec![Id(own)],
    })
    .unwrap();
    rig.ask(Request::AddBatch { batch: batch() }).unwrap();
    let test = |loops, brw: Option<(bool, u32, Check)>| {
        let (from, to) = ("clients".into(), "servers".into());
        let brw = brw.map(|(writes, size, check)| Brw {
            writes,
            size,
            offset: 0,
            check,
        });
        Request::AddTest(TestPlan {
            batch: batch(),
            from,
            to,
            loops,
            concurrency: 1,
            distribute: (1, 1),
            brw,
        })
    };
    let (clients, timeout) = (|| Target::Group("clients".into()), Duration::from_secs(30));
    let stat = || Request::Stat {
        target: clients(),
        timeout,
        latencies: true,
    };
    let requests = [
        Request::AddNodes {
            group: "clients".into(),
            ids: vec![Id(kernel)],
        },
        test(2, None),
        test(1, Some((true, 20 << 10, Check::Full))),
        test(1, Some((false, 20 << 10, Check::Simple))),
        test(1, Some((true, 1 << 10, Check::Full))),
        Request::Run { batch: batch() },
        Request::Query {
            batch: batch(),
            test: 0,
            timeout,
        },
        Request::Ping {
            target: clients(),
            timeout,
        },
        stat(),
        stat(),
        stat(),
        Request::EndSession,
    ];
    let mut recorded = rpcs(own.nid())
        .into_iter()
        .filter(|rpc| rpc.portal == FRAMEWORK);
    for request in requests {
        let mut rpc = recorded.next().unwrap();
        rig.submit(request);
        let ours = rig.hear_request(rpc.service);
        // The reply id, the stamp, and any bulk id and batch id.
        let stamp = if rpc.service == ADD_TEST { 48 } else { 40 };
        match rpc.service {
            ADD_TEST => assert_same(&ours, &rpc.request, &[24..40, 48..64]),
            BATCH => assert_same(&ours, &rpc.request, &[24..32, 40..56]),
            _ => assert_same(&ours, &rpc.request, &[24..32, 40..48]),
        }
        if let Some(list) = &rpc.bulk {
            rig.kernel.get(get(&ours, 32, 8), list.len());
            assert_eq!(rig.hear_id(get(&ours, 32, 8)), *list);
        }
        if rpc.service != REMOVE {
            set(&mut rpc.reply, (36, 8, get(&ours, stamp, 8)));
        }
        rig.answer(&ours, &rpc.reply);
        let Ok(Answer::Nodes(replies)) = rig.outcome() else {
            panic!("refused")
        };
        assert!(
            !replies.is_empty() && replies.iter().all(|reply| reply.result.is_ok()),
            "{replies:?}"
        );
    }
}
