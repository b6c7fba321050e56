//! Measures loss with pings.
//!
//! TCP and RDMA send a lost packet again, so it shows as a ping that is late by their timeout.
//! That also finds loss beyond a gateway, which no counter of this host has.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use ulnet::{Node, Ping, ProcessId};

use super::Hops;
use crate::{Finding, Severity};

const MAX_PINGS: u64 = 200;
const MAX_TIME: Duration = Duration::from_secs(5);
/// The next ping goes after this long, so that a lost one does not hold up the rest.
const PATIENCE: Duration = Duration::from_millis(500);
/// A little less than TCP's least timeout of 200 ms, and more than a busy host delays a process.
const LATE: Duration = Duration::from_millis(180);
/// Fewer late pings may be stalls of either host.
const FEWEST_LATE: usize = 5;
const ENOUGH_LATE: usize = 12;

/// What became of a series of pings.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Pings {
    /// How many there were.
    pub sent: usize,
    /// Those that were never answered.
    pub lost: usize,
    /// Those that took a retransmission's time longer than is usual.
    pub late: usize,
    /// The median of those that were answered.
    pub round_trip_us: f64,
}

impl Pings {
    /// Blocks for the series. `None` if no ping was answered.
    pub(super) fn measure(node: &mut Node, peer: ProcessId, timeout: Duration) -> Option<Self> {
        let (started, mut pending, mut times) = (Instant::now(), HashMap::new(), Vec::new());
        let (mut sent, mut slow) = (0, 0);
        while sent < MAX_PINGS && slow < ENOUGH_LATE && started.elapsed() < MAX_TIME {
            let (now, answered) = (Instant::now(), times.len());
            if let Ok(handle) = node.start_ping(Ping::new(peer, timeout)) {
                pending.insert(handle, now);
                while pending.contains_key(&handle) && now.elapsed() < PATIENCE {
                    collect(node, &mut pending, &mut times);
                }
            }
            sent += 1;
            let fastest = times.iter().min().copied().unwrap_or_default();
            slow += usize::from(times.len() == answered || now.elapsed() >= fastest + LATE);
        }
        while !pending.is_empty() {
            collect(node, &mut pending, &mut times);
        }
        times.sort();
        // Under heavy loss the median is late too.
        let usual = *times.get(times.len() / 4)?;
        Some(Self {
            sent: sent as usize,
            lost: sent as usize - times.len(),
            late: times
                .iter()
                .filter(|&&time| time >= usual * 2 + LATE)
                .count(),
            round_trip_us: times[times.len() / 2].as_secs_f64() * 1e6,
        })
    }

    pub(super) fn finding(&self, hops: Hops) -> Option<Finding> {
        let Self {
            sent, lost, late, ..
        } = *self;
        if lost == 0 && late < FEWEST_LATE {
            return None;
        }
        let cause = format!(
            "The path to {hops} loses packets: {:.0}% of round trips were lost, or were late by \
             the time of a retransmission.",
            100.0 * (lost + late) as f64 / sent as f64
        );
        let finding =
            Finding::new(Severity::Warning, cause, &advice(hops)).quoting([self.to_string()]);
        Some(finding.undecided("which link loses them, or whether a host stalls that often"))
    }
}

pub(super) fn advice(hops: Hops) -> String {
    let counters = if hops.first().nid().net().is_tcp() {
        "`ip -s link` and `nstat TcpRetransSegs`"
    } else {
        "`ulnet doctor`"
    };
    format!(
        "Read {counters} twice on each host of the path, and the switches' error and drop \
         counters. If none grows, see whether a host is overloaded."
    )
}

impl std::fmt::Display for Pings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let median = Duration::from_secs_f64(self.round_trip_us / 1e6);
        let Self {
            sent, lost, late, ..
        } = self;
        write!(
            f,
            "{median:.1?}, {lost} lost and {late} late of {sent} pings"
        )
    }
}

fn collect(
    node: &mut Node,
    pending: &mut HashMap<ulnet::Handle, Instant>,
    times: &mut Vec<Duration>,
) {
    if let Some(event) = node.wait(Duration::from_millis(50))
        && let Some(sent) = pending.remove(&event.handle)
        && event.status.is_ok()
    {
        times.push(sent.elapsed());
    }
}
