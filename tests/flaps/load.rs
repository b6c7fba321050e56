//! Checked loads from a node of this process.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use strum::VariantArray;
use ulnet::{Node, ProcessId};
use ulnet_selftest::{Check, Failure, Servers, Spec, Test};
use ulnet_testkit::{PATIENCE, eventually};

/// So long that an operation which only its deadline would end counts as a hang.
pub const TIMEOUT: Duration = Duration::from_secs(600);
pub const BRIEF: Duration = Duration::from_millis(20);

/// Inside a message, just too long for one, and in many pieces.
pub fn every_load() -> impl Iterator<Item = Spec> + Clone {
    Test::VARIANTS.iter().flat_map(|&test| {
        let sizes = [160, 3984, 256 << 10].into_iter();
        let sizes = sizes.take(if test == Test::Ping { 1 } else { 3 });
        sizes.map(move |size| Spec {
            test,
            size,
            concurrency: 4,
            check: Check::Full,
            duration: BRIEF,
            timeout: TIMEOUT,
        })
    })
}

/// Returns the RPCs that were completed.
pub fn load(node: &mut Node, server: ProcessId, spec: &Spec) -> Result<u64, Failure> {
    let (mut servers, began) = (Servers::connect(node, &[server], PATIENCE)?, Instant::now());
    let report = ulnet_selftest::run(node, spec, &mut servers, &mut |_| {
        assert!(began.elapsed() < PATIENCE, "{spec:?} hangs");
        ControlFlow::Continue(())
    })?;
    report.failure.map_or(Ok(report.rpcs), Err)
}

/// Wrong data and timeouts are no losses.
#[track_caller]
pub fn assert_lost(outcome: Result<u64, Failure>, round: &impl std::fmt::Debug) {
    let cause = outcome.unwrap_err().to_string();
    let losses = ["lost the connection to", "cannot connect to", " is down"];
    let is_a_loss = losses.iter().any(|words| cause.contains(words));
    assert!(is_a_loss, "{round:?}: {cause}");
}

/// Plays the rounds on another thread, while `steady` may have no error. Returns its RPCs.
pub fn beside<R: Sync>(
    (steady, server): (&mut Node, ProcessId),
    rounds: &[R],
    play: impl FnMut(&R) + Send,
) -> u64 {
    let (has_failed, mut completed) = (AtomicBool::new(false), 0);
    thread::scope(|scope| {
        let is_wanted = |_: &&R| !has_failed.load(Ordering::Relaxed);
        let player = scope.spawn(move || rounds.iter().take_while(is_wanted).for_each(play));
        for spec in every_load().cycle().take_while(|_| !player.is_finished()) {
            let outcome = load(steady, server, &spec);
            has_failed.store(outcome.is_err(), Ordering::Relaxed);
            completed += outcome.expect("the steady client has no error");
        }
    });
    assert!(completed > 0);
    completed
}

pub fn until_alone(node: &mut Node) {
    eventually(|| {
        assert!(node.wait(Duration::from_millis(1)).is_none());
        (node.connections().is_empty() && node.stats().messages == 0).then_some(())
    });
}
