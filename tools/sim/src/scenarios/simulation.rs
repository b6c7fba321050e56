//! What the scenarios' scripts are written in.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use ulnet::{Error, Net, Nid};

use crate::cluster::{Cluster, Fault, HostSpec, Job, Record, address};
use crate::violation::Checked;
use crate::{Line, Violation};

#[derive(Debug, Default)]
pub(super) struct Report(pub(super) Vec<Line>);

impl Report {
    pub(super) fn say(&mut self, time: Duration, text: impl Display) {
        let text = text.to_string();
        self.0.push(Line { time, text });
    }
}

pub(super) struct Simulation<'a> {
    pub(super) cluster: Cluster<'a>,
    report: &'a mut Report,
    ports: usize,
}

/// Of some jobs that have ended.
#[derive(Debug)]
pub(super) struct Totals {
    pub(super) done: usize,
    pub(super) failed: usize,
    pub(super) slowest: Duration,
    pub(super) first_failure: Option<Error>,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(cluster: Cluster<'a>, report: &'a mut Report) -> Self {
        Self {
            cluster,
            report,
            ports: 0,
        }
    }

    pub(super) fn say(&mut self, text: impl Display) {
        self.report.say(self.cluster.common.now, text);
    }

    /// A NID that no other host has.
    pub(super) fn nid(&mut self) -> Nid {
        self.ports += 1;
        Nid::new(address(self.ports - 1), Net::O2IB)
    }

    pub(super) fn host(
        &mut self,
        name: impl Into<String>,
        change: impl FnOnce(&mut HostSpec),
    ) -> Checked<usize> {
        let mut spec = HostSpec::new(name, vec![self.nid()]);
        change(&mut spec);
        self.cluster.add(spec)
    }

    pub(super) fn restart(&mut self, member: usize) -> Checked {
        self.cluster.inject(Fault::Killed(member))?;
        self.cluster.heal(Fault::Killed(member))
    }

    /// Runs a job that must succeed, and returns how long it took.
    pub(super) fn succeed(&mut self, job: Job) -> Checked<Duration> {
        let record = self.cluster.finish(job)?;
        match record.failure() {
            None => Ok(record.took()),
            Some(cause) => Err(Violation(format!("{job} failed: {cause}"))),
        }
    }

    /// Runs a job that must fail.
    pub(super) fn fail(&mut self, job: Job) -> Checked<(Error, Duration)> {
        let record = self.cluster.finish(job)?;
        let cause = record.failure().cloned();
        let cause = cause.ok_or_else(|| Violation(format!("{job} succeeded")))?;
        Ok((cause, record.took()))
    }

    /// Starts each of `jobs` at intervals, for a time. Returns their numbers.
    pub(super) fn repeat(
        &mut self,
        jobs: &[Job],
        interval: Duration,
        time: Duration,
    ) -> Checked<Range<usize>> {
        let (first, end) = (
            self.cluster.common.jobs.len(),
            self.cluster.common.now + time,
        );
        while self.cluster.common.now < end {
            for &job in jobs {
                self.cluster.start(job)?;
            }
            self.cluster.run_for(interval)?;
        }
        Ok(first..self.cluster.common.jobs.len())
    }

    pub(super) fn totals(&self, jobs: Range<usize>, counts: impl Fn(&Job) -> bool) -> Totals {
        let records = self.cluster.common.jobs[jobs].iter();
        let ended: Vec<&Record> = records
            .filter(|one| one.end.is_some() && counts(&one.job))
            .collect();
        let failures = || ended.iter().filter_map(|record| record.failure());
        Totals {
            done: ended.len() - failures().count(),
            failed: failures().count(),
            slowest: ended
                .iter()
                .map(|record| record.took())
                .max()
                .unwrap_or_default(),
            first_failure: failures().next().cloned(),
        }
    }

    /// A member's log so far.
    pub(super) fn log(&self, member: usize) -> Vec<String> {
        let lines = self.cluster.common.log.iter();
        (lines
            .filter(|(who, _)| *who == member)
            .map(|(_, line)| line.clone()))
        .collect()
    }
}

/// An error as a user of the library sees it.
pub(super) fn describe(cause: &Error) -> String {
    match cause.stage() {
        Some(stage) => format!("[{stage}] {cause}"),
        None => cause.to_string(),
    }
}
