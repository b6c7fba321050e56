//! What a node answers to each framework request, from a console of either byte order.

use std::time::Duration;

use ulnet_testkit::eventually;

use crate::message::*;
use crate::rig::Rig;

/// Sessions differ only in their stamps.
const OURS: u64 = 41;
const OTHER: u64 = 42;
const CONSOLE: u64 = 0x0005_0000_c000_0201;
const REPLY_ID: u64 = 0x0102_0304_0506_0708;
const LIST_ID: u64 = 0x1112_1314_1516_1718;

const RUN: u64 = 1;
const STOP: u64 = 2;
const QUERY: u64 = 3;
const CLIENT: [Field; 2] = [(76, 1, 1), (78, 4, 1)];
const FORCE: Field = (48, 4, 1);

struct Caller {
    rig: Rig,
    swapped: bool,
}

fn in_both_orders(test: impl Fn(&mut Caller)) {
    for swapped in [false, true] {
        let mut rig = Rig::new();
        rig.kernel
            .exposed
            .insert(LIST_ID, list(swapped, rig.kernel.id().nid()));
        test(&mut Caller { rig, swapped });
    }
}

impl Caller {
    fn send(&mut self, service: u64, stamp: u64, fields: &[Field]) {
        let at = if service == ADD_TEST { 40 } else { 32 };
        let nid = if stamp == NO_SESSION {
            NO_SESSION
        } else {
            CONSOLE
        };
        let common = [(24, 8, REPLY_ID), (at, 8, nid), (at + 8, 8, stamp)];
        let request = message(
            self.swapped,
            request_type(service),
            &[&common, fields].concat(),
        );
        self.rig.kernel.put(FRAMEWORK, service, &request);
    }

    fn call(&mut self, service: u64, stamp: u64, fields: &[Field]) -> Vec<u8> {
        self.send(service, stamp, fields);
        let reply = self.rig.hear_id(REPLY_ID);
        assert_eq!(get(&reply, 8, 4), request_type(service) + 1);
        reply
    }

    /// The status, and the stamp of the node's session.
    fn ask(&mut self, service: u64, stamp: u64, fields: &[Field]) -> (u64, u64) {
        let reply = self.call(service, stamp, fields);
        let stamp = get(&reply, 36, 8);
        assert_eq!(
            get(&reply, 28, 8),
            if stamp == NO_SESSION {
                NO_SESSION
            } else {
                CONSOLE
            }
        );
        (status(&reply), stamp)
    }

    /// By default, the server's form of an endless ping in batch 9.
    fn add(&mut self, stamp: u64, fields: &[Field]) -> u64 {
        let usual = [
            (32, 8, LIST_ID),
            (56, 8, 9),
            (64, 4, PING),
            (68, 4, u64::MAX),
            (72, 4, 1),
            (77, 1, 1),
        ];
        self.ask(ADD_TEST, stamp, &[&usual, fields].concat()).0
    }

    /// The status, and the count of what is active.
    fn batch(&mut self, operation: u64, fields: &[Field]) -> (u64, u64) {
        let reply = self.call(
            BATCH,
            OURS,
            &[&[(48, 8, 9), (56, 4, operation)], fields].concat(),
        );
        (status(&reply), get(&reply, 44, 4))
    }

    /// Runs batch 9, and answers the client's question about its server.
    fn run(&mut self, verdict: u64) {
        assert_eq!(self.batch(RUN, &[]).0, 0);
        let question = self.rig.hear_request(BATCH);
        assert_eq!(
            [
                get(&question, 40, 8),
                get(&question, 48, 8),
                get(&question, 56, 4)
            ],
            [OURS, 9, QUERY]
        );
        self.rig
            .answer(&question, &accept(BATCH, &question, &[(24, 4, verdict)]));
    }

    fn await_idle(&mut self) {
        eventually(|| (self.batch(QUERY, &[]) == (0, 0)).then_some(()));
    }

    /// Of brw, and of ping.
    fn errors(&mut self) -> (u64, u64) {
        let reply = self.call(STAT, OURS, &[]);
        (get(&reply, 56, 4), get(&reply, 60, 4))
    }
}

fn brw(operation: u64, check: u64, len: u64, offset: u64) -> [Field; 5] {
    [
        (64, 4, BRW),
        (82, 2, operation),
        (84, 2, check),
        (86, 4, len),
        (90, 4, offset),
    ]
}

#[test]
fn sessions_are_made_counted_taken_and_removed() {
    in_both_orders(|node| {
        assert_eq!(node.ask(DEBUG, OURS, &[]), (ESRCH, NO_SESSION));
        assert_eq!(node.ask(REMOVE, OURS, &[]), (ESRCH, NO_SESSION));
        assert_eq!(node.ask(MAKE, NO_SESSION, &[]), (EINVAL, NO_SESSION));
        let made = node.call(MAKE, OTHER, &[(52, 1, 0x68), (53, 1, 0x69)]);
        assert_eq!((status(&made), get(&made, 44, 4)), (0, 100));
        let busy = node.call(MAKE, OURS, &[]);
        assert_eq!(
            (status(&busy), get(&busy, 36, 8), &busy[48..51]),
            (EBUSY, OTHER, &b"hi\0"[..])
        );
        let debug = node.call(DEBUG, NO_SESSION, &[]);
        assert_eq!(
            (status(&debug), get(&debug, 44, 4), &debug[52..55]),
            (0, 100, &b"hi\0"[..])
        );

        assert_eq!(node.add(OTHER, &[]), 0);
        assert_eq!(node.ask(MAKE, OURS, &[FORCE]), (0, OURS));
        assert_eq!(node.batch(QUERY, &[]).0, ENOENT);
        assert_eq!(node.ask(MAKE, OURS, &[]), (0, OURS));
        assert_eq!(node.ask(REMOVE, NO_SESSION, &[]), (EINVAL, OURS));
        assert_eq!(node.ask(REMOVE, OTHER, &[]), (EBUSY, OURS));
        assert_eq!(node.ask(REMOVE, OURS, &[]), (0, OURS));
        assert_eq!(node.ask(REMOVE, OURS, &[]), (0, NO_SESSION));
    });
}

#[test]
fn features_and_versions_come_first() {
    in_both_orders(|node| {
        for service in [MAKE, DEBUG] {
            assert_eq!(
                node.ask(service, NO_SESSION, &[(20, 4, 3)]),
                (EPROTO, NO_SESSION)
            );
        }
        assert_eq!(node.ask(MAKE, OURS, &[(4, 4, 2)]), (EPROTO, NO_SESSION));
        assert_eq!(get(&node.call(DEBUG, OURS, &[(20, 4, 0)]), 20, 4), 1);
        assert_eq!(get(&node.call(MAKE, OURS, &[(20, 4, 0)]), 20, 4), 0);
        assert_eq!(get(&node.call(DEBUG, OURS, &[]), 20, 4), 0);
        for service in [REMOVE, BATCH, ADD_TEST, STAT] {
            assert_eq!(node.ask(service, NO_SESSION, &[]), (EPROTO, OURS));
        }
    });
}

#[test]
fn malformed_requests_and_unknown_operations_get_no_reply() {
    in_both_orders(|node| {
        node.ask(MAKE, OURS, &[]);
        node.add(OURS, &[]);
        node.send(DEBUG, OURS, &[(0, 4, 7)]);
        node.send(DEBUG, OURS, &[(8, 4, 0)]);
        node.send(BATCH, OURS, &[(48, 8, 9), (56, 4, 4)]);
        node.rig.kernel.put(
            FRAMEWORK,
            DEBUG,
            &message(false, 10, &[(24, 8, REPLY_ID)])[..159],
        );
        let stat = node.call(STAT, OURS, &[]);
        assert_eq!((get(&stat, 76, 4), node.rig.kernel.arrivals.len()), (3, 0));
    });
}

#[test]
fn stat_needs_the_session_and_reports_lnets_counters() {
    in_both_orders(|node| {
        assert_eq!(node.ask(STAT, OURS, &[]), (ESRCH, NO_SESSION));
        node.ask(MAKE, OURS, &[]);
        assert_eq!(node.ask(STAT, NO_SESSION, &[]), (EINVAL, OURS));
        assert_eq!(node.ask(STAT, OTHER, &[]), (ESRCH, OURS));
        let stat = node.call(STAT, OURS, &[]);
        let counters = [(72, 4), (112, 4), (116, 4), (128, 8), (136, 8)]
            .map(|(at, size)| get(&stat, at, size));
        assert_eq!((stat.len(), counters), (160, [5, 4, 5, 4 * 160, 5 * 160]));
    });
}

#[test]
fn bad_tests_are_refused() {
    in_both_orders(|node| {
        assert_eq!(node.add(OURS, &[]), ENOENT);
        node.ask(MAKE, OURS, &[]);
        assert_eq!(
            (node.add(OTHER, &[]), node.add(NO_SESSION, &[])),
            (ENOENT, EINVAL)
        );
        for field in [
            (68, 4, 0),
            (72, 4, 0),
            (72, 4, 1025),
            (64, 4, 10),
            (64, 4, 13),
            (76, 1, 1),
            (78, 4, 87_297),
        ] {
            assert_eq!(node.add(OURS, &[field]), EINVAL, "{field:?}");
        }
        let lens = [0, 1001, (1 << 20) + 8].map(|len| brw(1, 1, len, 0));
        for fields in lens
            .iter()
            .chain(&[brw(0, 1, 8, 0), brw(1, 4, 8, 0), brw(1, 1, 8, 4)])
        {
            assert_eq!(node.add(OURS, fields), EINVAL, "{fields:?}");
            assert_eq!(
                node.add(OURS, &[&fields[..], &CLIENT].concat()),
                EINVAL,
                "{fields:?}"
            );
        }
        assert_eq!(node.batch(QUERY, &[]).0, ENOENT);

        node.rig.kernel.exposed.insert(LIST_ID, vec![0; 8192]);
        let many = |count| [(76, 1, 1), (78, 4, count), (72, 4, 1024)];
        assert_eq!(node.add(OURS, &many(342)), EINVAL, "the list is cut short");
        assert_eq!(node.add(OURS, &many(65)), ENOMEM);
        assert_eq!(
            node.add(OURS, &[&many(4)[..], &brw(1, 1, 1 << 20, 0)].concat()),
            ENOMEM
        );
        assert_eq!(node.add(OURS, &many(64)), 0);
    });
}

#[test]
fn a_batch_runs_stops_and_answers_queries() {
    in_both_orders(|node| {
        assert_eq!(node.batch(RUN, &[]).0, ESRCH);
        node.ask(MAKE, OURS, &[]);
        assert_eq!(node.ask(BATCH, OTHER, &[]), (ESRCH, OURS));
        assert_eq!(node.batch(RUN, &[]).0, ENOENT);
        assert_eq!(node.add(OURS, &[]), 0);
        assert_eq!(node.add(OURS, &[CLIENT[0], CLIENT[1], (72, 4, 2)]), 0);
        assert_eq!(node.batch(STOP, &[]).0, 0);

        node.run(0);
        let pings = [(); 2].map(|()| node.rig.hear(|arrival| arrival.portal == TESTS).bytes);
        let queries = [0, 1, 2, 3, u64::MAX].map(|test| node.batch(QUERY, &[(60, 4, test)]));
        assert_eq!(queries, [(0, 1), (0, 0), (0, 2), (ENOENT, 0), (EINVAL, 0)]);
        assert_eq!((node.batch(RUN, &[]).0, node.add(OURS, &[])), (0, EBUSY));
        assert_eq!(get(&node.call(STAT, OURS, &[]), 48, 4), 1);

        // A stop waits for the RPCs in flight, until it is forced.
        node.batch(STOP, &[]);
        let pong = message(
            node.swapped,
            15,
            &[(28, 4, 0xbabe_face), (32, 4, get(&pings[0], 36, 4))],
        );
        node.rig.answer(&pings[0], &pong);
        eventually(|| (node.batch(QUERY, &[(60, 4, 2)]) == (0, 1)).then_some(()));
        node.batch(STOP, &[(64, 4, 1)]);
        node.await_idle();
        assert_eq!((node.errors(), node.rig.kernel.arrivals.len()), ((0, 0), 0));
    });
}

#[test]
fn a_kernel_that_is_not_in_the_batch_is_sent_no_test() {
    in_both_orders(|node| {
        node.ask(MAKE, OURS, &[]);
        node.add(OURS, &[CLIENT[0], CLIENT[1], (72, 4, 3)]);
        node.run(ENOENT);
        node.await_idle();
        assert_eq!((node.errors(), node.rig.kernel.arrivals.len()), ((0, 3), 0));
    });
}

#[test]
fn a_stream_ends_at_its_first_wrong_byte_on_either_side_of_an_offset() {
    in_both_orders(|node| {
        node.ask(MAKE, OURS, &[]);
        node.add(OURS, &[&CLIENT[..], &brw(1, 3, 8192, 512)].concat());
        for (errors, wrong) in [(1, 3583), (2, 3584)] {
            node.run(0);
            for spoiled in [None, Some(wrong)] {
                let request = node.rig.hear(|arrival| arrival.portal == TESTS).bytes;
                assert!(request[52..].iter().all(|&byte| byte == 0), "an extension");
                let mut data = PATTERN.repeat(1024);
                if node.swapped {
                    data.reverse();
                }
                spoiled.into_iter().for_each(|at| data[at] ^= 1);
                node.rig.kernel.put(REPLIES, get(&request, 32, 8), &data);
                node.rig.answer(&request, &message(node.swapped, 13, &[]));
            }
            node.await_idle();
            assert_eq!(
                (node.errors(), node.rig.kernel.arrivals.len()),
                ((errors, 0), 0)
            );
        }
    });
}

#[test]
fn features_0_count_in_pages() {
    in_both_orders(|node| {
        let old = (20, 4, 0);
        node.ask(MAKE, OURS, &[old]);
        node.rig
            .kernel
            .exposed
            .get_mut(&LIST_ID)
            .unwrap()
            .resize(4096, 0);
        let write = [
            old,
            CLIENT[0],
            CLIENT[1],
            (64, 4, BRW),
            (82, 4, 2),
            (86, 4, 3),
            (90, 4, 2),
        ];
        assert_eq!(node.add(OURS, &write), 0);
        assert_eq!(node.batch(RUN, &[old]).0, 0);
        let question = node.rig.hear_request(BATCH);
        assert_eq!(get(&question, 20, 4), 0);
        node.rig
            .answer(&question, &accept(BATCH, &question, &[old]));
        let request = node.rig.hear(|arrival| arrival.portal == TESTS).bytes;
        assert_eq!(
            [40, 44, 48].map(|at| get(&request, at, 4)),
            [2, 3 * 4096, 2]
        );
    });
}

#[test]
fn a_session_expires_unless_its_own_console_sends_a_request() {
    in_both_orders(|node| {
        assert_eq!(node.rig.server.next_timer(), None);
        node.ask(MAKE, OURS, &[]);
        let first = node.rig.server.next_timer().unwrap();
        assert!(first > std::time::Instant::now() + Duration::from_secs(30));
        node.ask(STAT, OTHER, &[]);
        node.ask(MAKE, OTHER, &[]);
        assert_eq!(node.rig.server.next_timer(), Some(first));
        node.ask(STAT, OURS, &[]);
        node.rig.server.tick(&mut node.rig.node, first);
        assert_eq!(node.ask(DEBUG, OURS, &[]), (0, OURS));
        let last = node.rig.server.next_timer().unwrap();
        node.rig.server.tick(&mut node.rig.node, last);
        assert_eq!(node.ask(DEBUG, OURS, &[]), (ESRCH, NO_SESSION));
    });
}
