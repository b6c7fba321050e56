//! Draws the faults, aimed at the moments when something is in flight.

use std::time::Duration;

use fastrand::Rng;

use super::{Weather, pick, some_time};
use crate::cluster::{Cluster, Fault};

/// Each with its start and its end. `moments` are those at which jobs start.
pub(super) fn draw(
    random: &mut Rng,
    cluster: &Cluster<'_>,
    moments: &[Duration],
    weather: Weather,
) -> Vec<(Duration, Duration, Fault)> {
    let count = match weather {
        Weather::Clear => 0,
        Weather::Losses => pick(random, &[1, 1, 2, 3]),
        Weather::Delays | Weather::Anything => random.usize(1..8),
    };
    let count = count * cluster.len().div_ceil(10);
    let mut faults = Vec::new();
    for _ in 0..count {
        let moment = pick(random, moments);
        let mut start = match random.u8(..4) {
            0 => moment.saturating_sub(some_time(random, 1, 1_000_000)),
            _ => moment + some_time(random, 1, 2000),
        };
        let length = some_time(random, 10, 60_000_000).max(some_time(random, 10, 4_000_000));
        let length = match weather {
            Weather::Delays => some_time(random, 1000, 2_000_000),
            Weather::Losses => length.max(some_time(random, 1_000_000, 120_000_000)),
            _ => length,
        };
        let fault = fault(random, cluster, length, weather);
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

fn fault(random: &mut Rng, cluster: &Cluster<'_>, length: Duration, weather: Weather) -> Fault {
    // Others can do without a router, or without one rail of two.
    let tries = if weather == Weather::Losses { 3 } else { 1 };
    let members = std::iter::repeat_with(|| random.usize(..cluster.len())).take(tries);
    let member = members.max_by_key(|&one| cluster.spec(one).nids.len());
    let member = member.expect("there is a try");
    let port = pick(random, &cluster.addresses(member));
    let mild = [
        Fault::Congestion(port, length),
        Fault::Stopped(member, length),
        Fault::Slow(member, some_time(random, 100, 50_000)),
        Fault::Delays(member, some_time(random, 100, 3_000_000).min(length * 4)),
    ];
    let spec = cluster.spec(member);
    let mut losses = vec![
        Fault::LinkDown(port),
        Fault::DeadRail(port),
        Fault::Killed(member),
        Fault::PowerCut(member),
    ];
    if spec.is_router {
        losses.extend([Fault::Draining(member), Fault::PoolDoubled(member)]);
    } else if spec.nids.len() > 1 && port == cluster.addresses(member)[member % 2] {
        // Always the same one, so that it keeps the other.
        losses.push(Fault::InterfaceRemoved(port));
    }
    let others = [
        Fault::Partition(random.u64(..)),
        Fault::LostAcknowledgements(port),
        Fault::ReceiverNotReady(port),
        Fault::Flush(port),
        Fault::LateWrites(port),
        Fault::NoRegistration(port),
        Fault::ManagerStalls,
        Fault::ManagerReplaced,
        Fault::Drops(member, pick(random, &[1, 2, 8])),
        Fault::ServerClosed(member),
        Fault::DiscoveryOff(member),
    ];
    let choices = match weather {
        Weather::Losses => [&losses[..], &[Fault::Stopped(member, length)]].concat(),
        Weather::Anything => [&mild[..], &losses, &others].concat(),
        _ => mild.to_vec(),
    };
    pick(random, &choices)
}
