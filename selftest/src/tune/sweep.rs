//! Which settings to try, and in what order.

use std::fmt;
use std::hash::Hash;
use std::ops::{ControlFlow, RangeInclusive};
use std::time::Duration;

use itertools::{Itertools, iproduct};
use serde::Serialize;
use ulnet::{Builder, Error, Node, ProcessId};
use ulnet_rpc::{Direction, MAX_BULK, PAGE};

use super::trial::Trial;
use super::workload::ZFS_BLOCK;
use super::{Results, Run, Workload};
use crate::{Check, Failure, size};

/// The highest `max_pages_per_rpc`.
pub const MAX_PAGES: usize = MAX_BULK / PAGE;
/// The highest `max_rpcs_in_flight`, which is Lustre's.
pub const MAX_RPCS_IN_FLIGHT: usize = 256;
/// The most bytes in flight.
pub const MAX_MEMORY: usize = 1 << 30;
/// The most rows.
pub const MAX_RUNS: usize = 1024;

/// One combination of values. The order is by cost: bytes in flight first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Setting {
    /// `max_pages_per_rpc`.
    pub pages: usize,
    /// `max_rpcs_in_flight`.
    pub rpcs_in_flight: usize,
    /// `peer_credits`, if that is swept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_credits: Option<usize>,
    /// `sink_mapping`, if that is swept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapping: Option<&'static str>,
}

impl Setting {
    pub(super) fn apply(self, mut builder: Builder) -> Result<Builder, Error> {
        if let Some(credits) = self.peer_credits {
            builder = builder.set("peer_credits", credits as i64);
        }
        if let Some(mapping) = self.mapping {
            let tunable = ulnet::tunable("sink_mapping").expect("it exists");
            builder = builder.set(tunable.name, tunable.parse(mapping)?);
        }
        Ok(builder)
    }

    /// Lower is smaller.
    pub(super) fn cost(self) -> impl Ord {
        let in_flight = self.pages * self.rpcs_in_flight;
        (in_flight, self.pages, self.peer_credits)
    }

    /// All but the pages, in words.
    pub(super) fn others(self) -> String {
        let credits = self
            .peer_credits
            .map(|credits| format!(", {credits} credits"));
        let mapping = self.mapping.map(|mapping| format!(", mapping {mapping}"));
        format!(
            "{} in flight{}{}",
            self.rpcs_in_flight,
            credits.unwrap_or_default(),
            mapping.unwrap_or_default()
        )
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.pages == 1 { "" } else { "s" };
        write!(f, "{} page{plural}, {}", self.pages, self.others())
    }
}

/// Every combination of some values, under one workload.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// Values of `max_pages_per_rpc`.
    pub pages: Vec<usize>,
    /// Values of `max_rpcs_in_flight`.
    pub rpcs_in_flight: Vec<usize>,
    /// Values of `peer_credits`, or none to leave it.
    pub peer_credits: Vec<usize>,
    /// Names of `sink_mapping`, or none to leave it.
    pub mappings: Vec<&'static str>,
    /// Writes, reads or both.
    pub directions: Vec<Direction>,
    /// The I/O.
    pub workload: Workload,
    /// Which bytes are checked.
    pub check: Check,
    /// How long each row is measured, over all its repeats.
    pub duration: Duration,
    /// In how many trials.
    pub repeats: u32,
    /// The time for one call.
    pub timeout: Duration,
}

fn within(flag: &str, values: &[usize], range: RangeInclusive<usize>) -> Result<(), Failure> {
    match values.iter().find(|value| !range.contains(value)) {
        Some(value) => Err(Failure::Usage(format!(
            "{flag} takes {} to {}, not {value}",
            range.start(),
            range.end()
        ))),
        None => Ok(()),
    }
}

/// In the order given, without repeats. An empty list gives one `None`.
fn optional<T: Copy + Eq + Hash>(values: &[T]) -> Vec<Option<T>> {
    let given = values.iter().copied().unique().map(Some);
    given.pad_using(1, |_| None).collect()
}

impl Sweep {
    /// Its rows, unless one is past a limit.
    pub fn rows(&self) -> Result<Vec<(Direction, Setting)>, Failure> {
        within("--pages", &self.pages, 1..=MAX_PAGES)?;
        let allowed = 1..=MAX_RPCS_IN_FLIGHT;
        within("--rpcs-in-flight", &self.rpcs_in_flight, allowed)?;
        within("--credits", &self.peer_credits, 8..=255)?;
        match self.workload {
            Workload::Aligned => {}
            Workload::Offset(offset) => within("--offset", &[offset], 0..=PAGE - 1)?,
            Workload::Small(len) => within("--size", &[len], 1..=MAX_BULK)?,
            Workload::Zfs(offset) => {
                within("--offset, in a ZFS block,", &[offset], 0..=ZFS_BLOCK - 1)?
            }
        }
        let mut rows = Vec::new();
        for (&direction, &pages, &rpcs_in_flight, peer_credits, mapping) in iproduct!(
            self.directions.iter().unique(),
            self.pages.iter().unique(),
            self.rpcs_in_flight.iter().unique(),
            optional(&self.peer_credits),
            optional(&self.mappings)
        ) {
            self.check_memory(pages, rpcs_in_flight)?;
            if rows.len() == MAX_RUNS {
                let text = format!("that makes over {MAX_RUNS} rows; give fewer values");
                return Err(Failure::Usage(text));
            }
            let setting = Setting {
                pages,
                rpcs_in_flight,
                peer_credits,
                mapping,
            };
            rows.push((direction, setting));
        }
        Ok(rows)
    }

    fn check_memory(&self, pages: usize, rpcs_in_flight: usize) -> Result<(), Failure> {
        let each = match self.workload {
            Workload::Small(len) => len,
            _ => pages * PAGE,
        };
        if each as u64 * rpcs_in_flight as u64 <= MAX_MEMORY as u64 {
            return Ok(());
        }
        let (each, most) = (size::format(each as u64), size::format(MAX_MEMORY as u64));
        Err(Failure::Usage(format!(
            "{rpcs_in_flight} calls of {each} in flight are above the limit of {most}"
        )))
    }

    /// Blocks to measure every row against `server`, from nodes that `builder` makes; `node` is one.
    ///
    /// `watch` is told which share of the trials is done, often, and may end the sweep.
    pub fn run(
        &self,
        mut node: Node,
        builder: &Builder,
        server: ProcessId,
        watch: &mut dyn FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Results, Failure> {
        let rows = self.rows()?;
        node.ping(server, self.timeout)?;
        let mut connections = node.connections().into_iter();
        if connections.any(|one| one.peer == server && !one.peer_is_ulnet) {
            return Err(Failure::Run(format!(
                "{server} is a kernel node; tune needs `ulnet serve` at the other end"
            )));
        }
        let rule = ulnet::tunable("fragment_rule").expect("it exists");
        let setting = node.settings().iter().find(|one| one.name == rule.name);
        let rule = rule.format(setting.map_or(0, |setting| setting.effective));
        let fabric = node.fabric();
        drop(node);

        let unmeasured = |&(direction, setting)| Run::new(direction, setting);
        let mut runs = Vec::from_iter(rows.iter().map(unmeasured));
        let (count, trials) = (rows.len(), rows.len() * self.repeats as usize);
        for trial in 0..trials {
            // Every row once in each round, and every other round backwards, so drift favours none.
            let index = match trial / count % 2 {
                0 => trial % count,
                _ => count - 1 - trial % count,
            };
            let ((direction, setting), measured) = (rows[index], &mut runs[index]);
            if measured.errors == 0 {
                let watcher = &mut || watch(trial as f64 / trials as f64);
                Trial::open(self, setting, builder, server, watcher)?.run(direction, measured)?;
            }
        }
        runs.iter_mut().for_each(Run::finish);
        Ok(Results::new(self, fabric, rule, runs))
    }
}
