//! Puts what the logs said into a finding.

use std::collections::{BTreeSet, HashSet};

use crate::log::{Logs, OTHERS, Symptom, Tally};
use crate::text::list;
use crate::{Finding, decode};

const MAX_QUOTES: usize = 8;

impl Finding {
    /// Quotes and decodes one line of each kind before any second one.
    pub(crate) fn citing(mut self, logs: &Logs, tallies: &[&Tally]) -> Self {
        let mut kinds = BTreeSet::new();
        let (firsts, others): (Vec<&Tally>, Vec<_>) =
            (tallies.iter()).partition(|tally| kinds.insert((tally.symptom, tally.code)));
        let cited = Vec::from_iter(firsts.into_iter().chain(others).take(MAX_QUOTES));
        for meaning in cited.iter().filter_map(|tally| decode::numbers(tally)) {
            if !self.decoded.contains(&meaning) {
                self.decoded.push(meaning);
            }
        }
        self.quoting(cited.into_iter().map(|tally| quote(logs, tally)))
    }
}

fn quote(logs: &Logs, tally: &Tally) -> String {
    let count = match (tally.count, tally.skipped) {
        (1, _) => String::new(),
        (count, 0) => format!(" [{count} times]"),
        (count, skipped) => format!(" [{count} times, {skipped} of them skipped in the log]"),
    };
    let source = &logs.sources[tally.source].name;
    format!("{source}:{}: {}{count}", tally.line, tally.quote)
}

/// Each once, in order.
pub(super) fn subjects<'a>(tallies: &[&'a Tally]) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    let names = tallies.iter().map(|tally| &tally.subject[..]);
    (names.filter(|&name| !["", OTHERS].contains(&name) && seen.insert(name))).collect()
}

/// Whom they are about, in words.
pub(super) fn peers(tallies: &[&Tally]) -> String {
    let is_cut = tallies.iter().any(|tally| tally.subject == OTHERS);
    match list(subjects(tallies)) {
        named if named.is_empty() && is_cut => OTHERS.into(),
        named if named.is_empty() => "a peer that the log does not name".into(),
        named if is_cut => format!("{named}, at least"),
        named => named,
    }
}

/// The tallies of `symptoms` that are about the same peers as `main`.
pub(super) fn related<'a>(logs: &'a Logs, main: &[&Tally], symptoms: &[Symptom]) -> Vec<&'a Tally> {
    let names: HashSet<_> = main.iter().map(|tally| &tally.subject).collect();
    let mut found = logs.of(symptoms);
    found.retain(|tally| tally.subject.is_empty() || names.contains(&tally.subject));
    found
}

pub(super) fn total(tallies: &[&Tally]) -> u64 {
    tallies.iter().map(|tally| tally.count).sum()
}
