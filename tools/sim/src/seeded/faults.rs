//! Draws the faults, aimed at the moments when something is in flight.

use std::time::Duration;

use fastrand::Rng;

use super::{pick, some_time};
use crate::cluster::{Cluster, Fault};

/// Each with its start and its end. `moments` are those at which jobs start. Mild faults only delay, so
/// they make deadlines pass in mid-transfer, and excuse nothing else.
pub(super) fn draw(
    random: &mut Rng,
    cluster: &Cluster<'_>,
    moments: &[Duration],
    are_mild: bool,
) -> Vec<(Duration, Duration, Fault)> {
    let count = random.usize(1..8) * cluster.len().div_ceil(10);
    let mut faults = Vec::new();
    for _ in 0..count {
        let moment = pick(random, moments);
        let mut start = match random.u8(..4) {
            0 => moment.saturating_sub(some_time(random, 1, 1_000_000)),
            _ => moment + some_time(random, 1, 2000),
        };
        let length = some_time(random, 10, 60_000_000).max(some_time(random, 10, 4_000_000));
        let length = if are_mild {
            some_time(random, 1000, 2_000_000)
        } else {
            length
        };
        let fault = fault(random, cluster, length, are_mild);
        let flaps = match fault {
            Fault::LinkDown(_) if length < Duration::from_secs(2) => random.u32(1..5),
            _ => 1,
        };
        for _ in 0..flaps {
            faults.push((start, start + length, fault));
            start += length + some_time(random, 100, 1_000_000);
        }
    }
    faults
}

fn fault(random: &mut Rng, cluster: &Cluster<'_>, length: Duration, is_mild: bool) -> Fault {
    let member = random.usize(..cluster.len());
    let port = pick(random, &cluster.addresses(member));
    let mild = [
        Fault::Congestion(port, length),
        Fault::Stopped(member, length),
        Fault::Slow(member, some_time(random, 100, 50_000)),
        Fault::Delays(member, some_time(random, 100, 3_000_000).min(length * 4)),
    ];
    let severe = [
        Fault::LinkDown(port),
        Fault::DeadRail(port),
        Fault::Partition(random.u64(..)),
        Fault::LostAcknowledgements(port),
        Fault::ReceiverNotReady(port),
        Fault::Flush(port),
        Fault::LateWrites(port),
        Fault::NoRegistration(port),
        Fault::ManagerStalls,
        Fault::ManagerReplaced,
        Fault::Killed(member),
        Fault::PowerCut(member),
        Fault::Drops(member, pick(random, &[1, 2, 8])),
        Fault::ServerClosed(member),
    ];
    if is_mild {
        return pick(random, &mild);
    }
    pick(random, &[&mild[..], &severe].concat())
}
