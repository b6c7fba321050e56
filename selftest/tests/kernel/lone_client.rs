//! What `ulnet selftest --to` does with a kernel.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use ulnet_selftest::{Check, Failure, Plan, PlanOptions, Servers, Test, run};
use ulnet_testkit::{PATIENCE, eventually};

use crate::message::*;
use crate::peer::pair;

/// How the kernel answers the invitation: `None` for not at all.
type Welcome = Option<&'static [Field]>;

fn options(test: Option<Test>, duration: Duration, timeout: Duration) -> PlanOptions {
    PlanOptions {
        test,
        sizes: None,
        concurrency: Some(1),
        check: Check::Full,
        duration,
        timeout,
        destinations: 1,
    }
}

/// Runs a ping test, which is interrupted once the kernel has had a keepalive. Returns how that
/// ended, and the services that the kernel was asked for, without repeats.
fn converse(
    welcome: Welcome,
    duration: Duration,
    timeout: Duration,
) -> (Result<(), Failure>, Vec<u64>) {
    let (mut node, mut kernel) = pair();
    let (id, interrupted, mut services) = (kernel.id(), AtomicBool::new(false), Vec::new());
    let watch = |_| {
        if interrupted.load(Ordering::SeqCst) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let outcome = thread::scope(|scope| {
        let client = scope.spawn(|| {
            let plan = Plan::new(&options(Some(Test::Ping), duration, timeout))?;
            let mut servers = Servers::connect(&mut node, &[id], timeout)?;
            assert!(
                run(&mut node, &plan.specs[0], &mut servers, &mut { watch }).is_err(),
                "no session yet"
            );
            let report = (servers.open_session(&mut node, &plan))
                .and_then(|()| run(&mut node, &plan.specs[0], &mut servers, &mut { watch }));
            servers.release(&mut node)?;
            report?.failure.map_or(Ok(()), Err)
        });
        eventually(|| {
            let Some(request) = kernel.take(|_| true) else {
                thread::yield_now();
                return client.is_finished().then_some(());
            };
            let (service, bytes) = (request.bits, request.bytes);
            services.push(service);
            interrupted.fetch_or(service == DEBUG, Ordering::SeqCst);
            let reply = match service {
                MAKE => accept(MAKE, &bytes, welcome?),
                PING => message(
                    false,
                    15,
                    &[(28, 4, 0xbabe_face), (32, 4, get(&bytes, 36, 4))],
                ),
                _ => accept(service, &bytes, &[]),
            };
            kernel.put(REPLIES, get(&bytes, 24, 8), &reply);
            None
        });
        client.join().unwrap()
    });
    services.dedup();
    (outcome, services)
}

#[test]
fn a_test_runs_inside_a_session() {
    let (outcome, services) = converse(Some(&[(44, 4, 100)]), Duration::from_millis(50), PATIENCE);
    outcome.unwrap();
    assert_eq!(services, [MAKE, ADD_TEST, PING, REMOVE]);
}

#[test]
fn the_session_is_kept_alive_and_is_removed_after_an_interruption() {
    let (outcome, services) = converse(Some(&[(44, 4, 1)]), PATIENCE * 2, PATIENCE);
    assert_eq!(outcome.unwrap_err().to_string(), "interrupted");
    assert!(
        services.contains(&DEBUG) && services.ends_with(&[REMOVE]),
        "{services:?}"
    );
}

#[test]
fn a_busy_or_silent_kernel_is_explained_and_sent_nothing_more() {
    let busy: Welcome = Some(&[(24, 4, EBUSY), (36, 8, 1), (48, 1, 0x78)]);
    for (welcome, timeout, words) in [
        (busy, PATIENCE, "busy with the lst session \"x\""),
        (None, Duration::from_secs(3), "modprobe lnet_selftest"),
    ] {
        let (outcome, services) = converse(welcome, PATIENCE, timeout);
        let text = outcome.unwrap_err().to_string();
        assert!(
            text.contains(words) && services == [MAKE],
            "{text} after {services:?}"
        );
    }
}

#[test]
fn the_suite_leaves_out_what_a_kernel_lacks() {
    let kernel = "192.0.2.1@o2ib".parse().unwrap();
    let plan = |test| Plan::new(&options(test, PATIENCE, PATIENCE)).unwrap();
    let mut suite = plan(None);
    suite.suit_kernel(kernel, false).unwrap();
    let mut tests: Vec<_> = suite.specs.iter().map(|spec| spec.test).collect();
    tests.dedup();
    assert_eq!(tests, [Test::Ping, Test::Write, Test::Read]);
    assert!(suite.notes[0].starts_with("pingpong and stream are left out"));
    assert!(plan(Some(Test::Stream)).suit_kernel(kernel, false).is_err());
}
