//! What the scenarios' scripts are written in.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use ulnet::{Error, Net, Nid, Stage};

use crate::cluster::{Cluster, Fault, HostSpec, Job, address};
use crate::violation::{Checked, ensure};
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
#[derive(Debug, Default)]
pub(super) struct Totals {
    pub(super) done: usize,
    pub(super) slowest: Duration,
    pub(super) failures: Vec<Error>,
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

    /// Runs a job that must fail at `stage`, and tells of its error after the words in `lead`.
    pub(super) fn fail_at(&mut self, job: Job, stage: Stage, lead: &str) -> Checked {
        let (cause, _) = self.fail(job)?;
        self.say_error(lead, &cause);
        check_stage(&cause, stage)
    }

    /// Tells of an error as a user of the library sees it.
    pub(super) fn say_error(&mut self, lead: impl Display, cause: &Error) {
        match cause.stage() {
            Some(stage) => self.say(format_args!("{lead}: [{stage}] {cause}")),
            None => self.say(format_args!("{lead}: {cause}")),
        }
    }

    /// Starts each of `jobs` at intervals, for a time. Returns their numbers.
    pub(super) fn repeat(
        &mut self,
        jobs: &[Job],
        interval: Duration,
        time: Duration,
    ) -> Checked<Range<usize>> {
        let first = self.cluster.common.jobs.len();
        let end = self.cluster.common.now + time;
        while self.cluster.common.now < end {
            for &job in jobs {
                self.cluster.start(job)?;
            }
            self.cluster.run_for(interval)?;
        }
        Ok(first..self.cluster.common.jobs.len())
    }

    pub(super) fn totals(&self, jobs: Range<usize>, counts: impl Fn(&Job) -> bool) -> Totals {
        let mut totals = Totals::default();
        let records = self.cluster.common.jobs[jobs].iter();
        for record in records.filter(|one| one.end.is_some() && counts(&one.job)) {
            totals.slowest = totals.slowest.max(record.took());
            totals.done += usize::from(record.failure().is_none());
            totals.failures.extend(record.failure().cloned());
        }
        totals
    }
}

pub(super) fn check_stage(cause: &Error, stage: Stage) -> Checked {
    ensure!(
        cause.stage() == Some(stage),
        "the error does not name the stage"
    );
    Ok(())
}
