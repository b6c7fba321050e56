//! Turns what the user asked for into the tests to run, within the limits.

use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;
use strum::{Display, IntoStaticStr, VariantArray};
use ulnet::{MAX_PAYLOAD, ProcessId};

use crate::message::MESSAGE_BYTES;
use crate::{Check, Failure, size};

/// The most RPCs or messages in flight to one destination. The kernel has the same limit.
pub const MAX_CONCURRENCY: u32 = 1024;
/// The size and the number of RPCs that any switch has room for.
pub const LIGHT_LOAD: (u64, u32) = (4096, 4);
/// The most servers in one test.
pub const MAX_DESTINATIONS: usize = 1024;
/// The longest message of `pingpong` and `stream`.
pub const MAX_SIZE: u64 = 256 << 20;
/// The most that size, concurrency and the number of destinations may multiply to.
pub const MAX_MEMORY: u64 = 1 << 30;
/// The longest test, and the longest timeout.
pub const MAX_SECONDS: f64 = 86_400.0;

pub(crate) const BULK_RULE: &str = "multiples of 8 bytes, from 8 B to 1 MiB";

/// A kind of load, in the order of the suite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Test {
    /// The kernel's ping RPC.
    Ping,
    /// One PUT, bounced back and forth.
    Pingpong,
    /// One-way PUTs.
    Stream,
    /// The kernel's brw RPC, with data from the client.
    Write,
    /// The kernel's brw RPC, with data from the server.
    Read,
}

impl Test {
    /// A kernel asserts on a brw length that is 0 or not a multiple of 8.
    fn takes(self, size: u64) -> bool {
        match self {
            Self::Ping => size == MESSAGE_BYTES as u64,
            Self::Pingpong | Self::Stream => size <= MAX_SIZE,
            Self::Write | Self::Read => is_bulk_length(size),
        }
    }
}

pub(crate) fn is_bulk_length(size: u64) -> bool {
    (1..=MAX_PAYLOAD as u64).contains(&size) && size.is_multiple_of(8)
}

/// One test at one size: a row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// What to do.
    pub test: Test,
    /// Bytes of payload in each RPC or message.
    pub size: u64,
    /// RPCs or messages in flight to each destination.
    pub concurrency: u32,
    /// How much of the payload is checked.
    pub check: Check,
    /// How long to measure.
    pub duration: Duration,
    /// How long one RPC or message may take.
    pub timeout: Duration,
}

impl Spec {
    /// Refuses what is past a limit, or must never be sent.
    pub(crate) fn validate(&self, destinations: usize) -> Result<(), Failure> {
        let (test, size) = (self.test, size::format(self.size));
        let (concurrency, limit) = (self.concurrency, size::format(MAX_MEMORY));
        let text = if !(1..=MAX_DESTINATIONS).contains(&destinations) {
            format!(
                "a test takes 1 to {MAX_DESTINATIONS} servers, not {destinations}; each counts once for every worker"
            )
        } else if !(1..=MAX_CONCURRENCY).contains(&concurrency) {
            format!("concurrency is {concurrency}, and must be 1 to {MAX_CONCURRENCY}")
        } else if !self.test.takes(self.size) {
            let rule = match self.test {
                Test::Ping => format!("{MESSAGE_BYTES} B"),
                Test::Pingpong | Test::Stream => format!("at most {}", size::format(MAX_SIZE)),
                Test::Write | Test::Read => BULK_RULE.into(),
            };
            format!("{test} cannot move {size}: it takes {rule}")
        } else if self.size * u64::from(concurrency) * destinations as u64 > MAX_MEMORY {
            format!(
                "{test} needs {size} x concurrency {concurrency} x {destinations} (servers x workers) \
                 of buffers, which is more than the limit of {limit}; lower one of those"
            )
        } else {
            return Ok(());
        };
        Err(Failure::Usage(text))
    }
}

/// What the user asked for. Whatever is `None` gets a default that suits each test.
#[derive(Clone, Debug)]
pub struct PlanOptions {
    /// One test, or the suite.
    pub test: Option<Test>,
    /// A row for each of these.
    pub sizes: Option<Vec<u64>>,
    /// As in [`Spec`].
    pub concurrency: Option<u32>,
    /// As in [`Spec`].
    pub check: Check,
    /// As in [`Spec`].
    pub duration: Duration,
    /// As in [`Spec`].
    pub timeout: Duration,
    /// The number of servers, times that of the client's workers.
    pub destinations: usize,
}

/// The tests to run.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// In order.
    pub specs: Vec<Spec>,
    /// Where they differ from the options, a line each.
    pub notes: Vec<String>,
}

impl Plan {
    /// Checks everything before anything runs.
    pub fn new(options: &PlanOptions) -> Result<Self, Failure> {
        let mut plan = Self::default();
        let wanted = |test: &Test| options.test.is_none_or(|asked| asked == *test);
        for test in Test::VARIANTS.iter().copied().filter(wanted) {
            for size in plan.sizes(options, test) {
                let spec = Spec {
                    test,
                    size,
                    concurrency: concurrency(options, test, size),
                    check: options.check,
                    duration: options.duration,
                    timeout: options.timeout,
                };
                spec.validate(options.destinations)?;
                plan.specs.push(spec);
            }
        }
        if options.test == Some(Test::Pingpong) && options.concurrency.is_some_and(|n| n != 1) {
            let note = "pingpong has one message in flight, whatever the concurrency";
            plan.notes.push(note.into());
        }
        Ok(plan)
    }

    /// Leaves out the tests that a kernel does not have. It is an error if that leaves none.
    pub fn suit_kernel(&mut self, kernel: ProcessId, is_routed: bool) -> Result<(), Failure> {
        let before = self.specs.len();
        (self.specs).retain(|spec| !matches!(spec.test, Test::Pingpong | Test::Stream));
        let reason = if is_routed {
            format!(
                "{kernel} is PID 12345 behind a router, so it may be a kernel node, which has only ping, write and read"
            )
        } else {
            format!("{kernel} is a kernel node, which has only ping, write and read")
        };
        if self.specs.is_empty() {
            return Err(Failure::Run(format!("{reason}; give --test one of those")));
        }
        if self.specs.len() < before {
            (self.notes).push(format!("pingpong and stream are left out: {reason}"));
        }
        Ok(())
    }

    fn sizes(&mut self, options: &PlanOptions, test: Test) -> Vec<u64> {
        let small = vec![MESSAGE_BYTES as u64];
        match (test, &options.sizes) {
            (Test::Ping, Some(sizes)) if *sizes != small => {
                let note = format!("a ping is {MESSAGE_BYTES} B, whatever the size");
                self.notes.push(note);
                small
            }
            (Test::Write | Test::Read, Some(sizes)) => {
                let (taken, skipped): (Vec<_>, Vec<_>) =
                    sizes.iter().partition(|&&size| test.takes(size));
                if taken.is_empty() && options.test.is_some() {
                    // With nothing left to run, `validate` refuses the first.
                    return skipped;
                }
                if !skipped.is_empty() {
                    let skipped = skipped.into_iter().map(size::format).join(", ");
                    (self.notes).push(format!("{test} skips {skipped}: it takes {BULK_RULE}"));
                }
                taken
            }
            (_, Some(sizes)) => sizes.clone(),
            (Test::Write | Test::Read, None) if options.test.is_some() => vec![1 << 20],
            (Test::Write | Test::Read, None) => vec![4 << 10, 64 << 10, 1 << 20],
            (_, None) => small,
        }
    }
}

fn concurrency(options: &PlanOptions, test: Test, size: u64) -> u32 {
    match (test, options.concurrency) {
        (Test::Pingpong, _) => 1,
        (_, Some(asked)) => asked,
        // More than 8 MiB in flight only spills out of the caches.
        (Test::Stream, None) => ((8 << 20) / size.max(1)).clamp(1, 32) as u32,
        (_, None) => 8,
    }
}
