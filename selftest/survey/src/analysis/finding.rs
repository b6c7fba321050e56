//! One thing that a result shows, with its evidence.

use std::fmt;

use serde::Serialize;
use ulnet_selftest::text::printable;

use crate::results::Survey;

/// Further lines of evidence are only counted.
const MAX_EVIDENCE: usize = 6;

/// What a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Hosts were not reached, or dropped out.
    Lost,
    /// RPCs failed.
    Errors,
    /// Hosts did not reach the bandwidth that was required.
    BelowMinimum,
    /// One host is slower than its peers.
    SlowHost,
    /// One of two hosts is slow, or the path between them. The pattern cannot tell which.
    SlowEitherEnd,
    /// One interface of a host carries too little, or drops messages.
    SlowRail,
    /// Some pairs are slow, though their hosts are not.
    SlowPairs,
    /// Processors set the pace, so the network may be able to do more.
    CpuBound,
    /// The offered rate was not reached.
    RateMissed,
    /// The run did not get to its end.
    Incomplete,
    /// No host had a peer to be compared with.
    NoPeers,
    /// Agents refused requests from outside the survey.
    Outsiders,
}

impl Cause {
    /// The run failed.
    pub fn is_failure(self) -> bool {
        self <= Self::BelowMinimum
    }

    /// A part of the cluster is slow.
    pub fn is_slow(self) -> bool {
        (Self::SlowHost..=Self::SlowPairs).contains(&self)
    }

    /// `failed`, `slow` or `warning`.
    pub fn grade(self) -> &'static str {
        match self {
            _ if self.is_failure() => "failed",
            _ if self.is_slow() => "slow",
            _ => "warning",
        }
    }
}

/// Its sentences are safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    pub cause: Cause,
    /// The names of all the hosts that it points at.
    pub hosts: Vec<String>,
    /// One sentence.
    pub summary: String,
    /// The figures behind it.
    pub evidence: Vec<String>,
    /// What to try next.
    pub advice: Option<&'static str>,
    /// Where `hosts` are in the survey's list.
    #[serde(skip)]
    pub(crate) places: Vec<u32>,
}

impl Finding {
    pub(super) fn new(
        cause: Cause,
        survey: &Survey,
        hosts: impl IntoIterator<Item = u32>,
        summary: impl AsRef<str>,
    ) -> Self {
        let places = Vec::from_iter(hosts);
        Self {
            cause,
            hosts: (places.iter().map(|&host| survey.name(host).into())).collect(),
            summary: printable(summary.as_ref()),
            evidence: Vec::new(),
            advice: None,
            places,
        }
    }

    pub(super) fn because(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        let mut lines = lines.into_iter();
        let shown = lines.by_ref().take(MAX_EVIDENCE);
        self.evidence.extend(shown.map(|line| printable(&line)));
        match lines.count() {
            0 => {}
            more => self.evidence.push(format!("and {more} more")),
        }
        self
    }

    pub(super) fn advise(mut self, advice: &'static str) -> Self {
        self.advice = Some(advice);
        self
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.cause.grade(), self.summary)?;
        (self.evidence.iter()).try_for_each(|line| write!(out, "\n  - {line}"))?;
        (self.advice).map_or(Ok(()), |advice| write!(out, "\n  {advice}"))
    }
}
