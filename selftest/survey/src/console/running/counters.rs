//! Makes readings from the counters that `lst stat` shows.

use ulnet_selftest::{Counters, Histogram, Latencies, LoadParams};

use crate::agent::Count;
use crate::protocol::{Detail, Reading, traffic};
use crate::results::Traffic;

/// One node's counters at its last readings.
#[derive(Debug, Default)]
pub(super) struct Meter {
    /// How many servers it loads.
    pub servers: usize,
    /// It has a client that cannot say what it did with each of its servers.
    pub counts_service: bool,
    at_reading: Counters,
    at_detail: Counters,
    latencies: Latencies,
}

fn seconds(then: &Counters, now: &Counters) -> f64 {
    f64::from(now.running_ms.wrapping_sub(then.running_ms)) / 1e3
}

impl Meter {
    /// Of the first reading, only the errors mean anything, since only they start with the session.
    pub fn read(
        &mut self,
        params: &LoadParams,
        now: &Counters,
        latencies: Option<Latencies>,
        in_detail: bool,
    ) -> Reading {
        let then = std::mem::replace(&mut self.at_reading, *now);
        Reading {
            seconds: seconds(&then, now),
            traffic: traffic(&self.sent(params, &then, now), params.size),
            detail: in_detail.then(|| self.detail(params, now, latencies).into()),
        }
    }

    /// A stream sends a request whenever an RPC succeeds, and ends when one fails.
    fn sent(&self, params: &LoadParams, then: &Counters, now: &Counters) -> Count {
        let errors = |own: &Counters| own.brw_errors.wrapping_add(own.ping_errors);
        let rpcs = match self.servers {
            0 => 0,
            _ => now.rpcs_sent.wrapping_sub(then.rpcs_sent).into(),
        };
        Count {
            rpcs,
            reads: if params.reads > 0 { rpcs } else { 0 },
            errors: errors(now).wrapping_sub(errors(then)).into(),
            nanos: 0,
        }
    }

    fn detail(
        &mut self,
        params: &LoadParams,
        now: &Counters,
        latencies: Option<Latencies>,
    ) -> Detail {
        let then = std::mem::replace(&mut self.at_detail, *now);
        let (mut count, mut interval) = (self.sent(params, &then, now), Histogram::default());
        if let Some(latencies) = latencies {
            interval = latencies.since(&self.latencies);
            self.latencies = latencies;
        }
        let times = interval
            .counts()
            .map(|(nanos, rpcs)| nanos.saturating_mul(rpcs));
        count.nanos = times.fold(0, u64::saturating_add);
        let bytes_written = now.bulk_fetched.wrapping_sub(then.bulk_fetched);
        let bytes_read = now.bulk_put.wrapping_sub(then.bulk_put);
        let requests = now.rpcs_received.wrapping_sub(then.rpcs_received);
        let bulks = (bytes_written.saturating_add(bytes_read)).checked_div(params.size.into());
        Detail {
            seconds: seconds(&then, now),
            traffic: traffic(&count, params.size),
            pairs: Vec::from_iter((self.servers == 1).then_some(count)),
            served: self.counts_service.then(|| Traffic {
                rpcs: bulks.unwrap_or(requests.into()),
                errors: 0,
                bytes_written,
                bytes_read,
            }),
            latency_ns: interval,
            failure: (count.errors > 0).then(|| "counted failed RPCs; its log says why".into()),
            ..Detail::default()
        }
    }
}
