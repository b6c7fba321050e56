//! Damage in transit is counted, and named.

mod relay;

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use relay::{Fault, Relay};
use ulnet::Node;
use ulnet_selftest::{Check, Failure, Report, Server, Servers, Spec, Test, run};

fn relayed(test: Test, size: u64, check: Check, fault: Fault) -> Report {
    let spec = Spec {
        test,
        size,
        concurrency: 1,
        check,
        // A fault that is noticed at once ends the test, so it can have all the time it needs.
        duration: match (fault, check) {
            (Fault::None | Fault::Duplicate | Fault::ResendLate(None), _) | (_, Check::None) => {
                Duration::from_millis(200)
            }
            _ => Duration::from_secs(20),
        },
        timeout: Duration::from_secs(if let Fault::Lose = fault { 3 } else { 60 }),
    };
    let [mut client, mut server_node] = [(); 2].map(|()| Node::builder().build().unwrap());
    let server = Server::open(&mut server_node).unwrap();
    let relay = Relay::new(client.id(), server_node.id(), fault);
    let (address, waker, stop) = (relay.node.id(), server_node.waker(), AtomicBool::new(false));
    let report: Result<Report, Failure> = thread::scope(|scope| {
        scope.spawn(|| serve(&mut server_node, server, &stop));
        scope.spawn(|| relay.run(&stop));
        let report = Servers::connect(&mut client, &[address], Duration::from_secs(60)).and_then(
            |mut to| {
                run(&mut client, &spec, &mut to, &mut |_| {
                    ControlFlow::Continue(())
                })
            },
        );
        stop.store(true, Ordering::SeqCst);
        waker.wake();
        report
    });
    assert_eq!(client.stats().handles, 0);
    report.unwrap()
}

fn serve(node: &mut Node, mut server: Server, stop: &AtomicBool) {
    while !stop.load(Ordering::SeqCst) {
        if let Some(event) = node.wait(Duration::MAX) {
            server.handle(node, event);
        }
    }
    server.drain(node, Instant::now() + Duration::from_secs(2));
    node.shutdown(Duration::from_secs(2));
}

#[track_caller]
fn assert_one_error(report: &Report, words: &str) {
    let cause = report.failure.as_ref().map(ToString::to_string);
    assert!(cause.is_some_and(|text| text.contains(words)), "{report:?}");
    assert_eq!(report.errors, 1, "{report:?}");
}

#[test]
fn the_relay_alone_does_no_damage() {
    for test in [Test::Write, Test::Read, Test::Pingpong, Test::Stream] {
        let report = relayed(test, 8192, Check::Full, Fault::None);
        assert!(report.errors == 0 && report.rpcs > 0, "{report:?}");
    }
}

#[test]
fn full_finds_one_corrupted_byte_and_gives_its_offset() {
    for (size, offset) in [(1024, 517), (20 << 10, 12_345)] {
        for (test, fault) in [
            (Test::Write, Fault::FlipOutward(offset)),
            (Test::Read, Fault::FlipHomeward(offset)),
            (Test::Pingpong, Fault::FlipOutward(offset)),
            (Test::Pingpong, Fault::FlipHomeward(offset)),
            (Test::Stream, Fault::FlipOutward(offset)),
        ] {
            let report = relayed(test, size, Check::Full, fault);
            assert_one_error(&report, &format!("the byte at offset {offset} is"));
        }
    }
}

#[test]
fn an_offset_counts_from_the_start_of_a_message_of_several_puts() {
    for test in [Test::Pingpong, Test::Stream] {
        let report = relayed(test, (1 << 20) + 100, Check::Full, Fault::FlipOutward(99));
        assert_one_error(&report, "in message 0, the byte at offset 1048675 is");
    }
}

#[test]
fn simple_finds_a_corrupted_page_end() {
    let report = relayed(
        Test::Write,
        20 << 10,
        Check::Simple,
        Fault::FlipOutward(8191),
    );
    assert_one_error(&report, "offset 8191");
}

#[test]
fn a_lost_message_is_an_error_even_unchecked() {
    for test in [Test::Stream, Test::Pingpong] {
        let report = relayed(test, 64, Check::Full, Fault::Lose);
        assert_one_error(&report, "PUTs were lost on the way to the server");
        assert!(!format!("{report:?}").contains("wrong data"));
    }
    let report = relayed(Test::Stream, 64, Check::None, Fault::Lose);
    assert_one_error(&report, "PUTs were lost");
}

#[test]
fn a_duplicate_is_an_error_where_nothing_is_resent() {
    for check in [Check::Full, Check::None] {
        let report = relayed(Test::Stream, 64, check, Fault::Duplicate);
        assert_one_error(&report, "duplicated, on a single path");
    }
}

#[test]
fn a_resend_is_counted_once_though_it_overwrites_a_later_message() {
    for (test, size) in [
        (Test::Pingpong, 64),
        (Test::Pingpong, 8192),
        (Test::Stream, 256 << 10),
    ] {
        for check in [Check::Full, Check::Simple, Check::None] {
            let report = relayed(test, size, check, Fault::ResendLate(None));
            assert!(report.errors == 0 && report.duplicates > 0, "{report:?}");
        }
    }
}

#[test]
fn a_wrong_byte_in_a_resend_is_still_found() {
    let report = relayed(Test::Pingpong, 64, Check::Full, Fault::ResendLate(Some(17)));
    assert!(
        format!("{:?}", report.failure).contains("received wrong data"),
        "{report:?}"
    );
}
