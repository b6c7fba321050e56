//! Chooses the rounds that find slow links between switches, when nobody has said which host is on which.
//!
//! The hosts are divided at a slow link, and then each group is searched in the same way.

use super::bottleneck::{Division, Link, MOST_HOSTS};
use super::evidence::Evidence;
use super::groups::Cut;
use super::partition::partition;
use super::rounds::{Rounds, Trial};
use super::samples::Sample;
use crate::plan::Pattern;
use crate::results::Purpose;

pub(super) struct Search<'a> {
    pub evidence: &'a Evidence<'a>,
    pub rounds: &'a Rounds<'a>,
    /// Whether to load the divisions that no round has.
    pub fills: bool,
}

impl Search<'_> {
    /// The next rounds, or none when the search is over.
    pub fn next(&self) -> Vec<Trial> {
        let samples = Vec::from_iter(&self.evidence.samples);
        self.among(&self.evidence.sound_hosts(), &samples, false)
    }

    /// Whether it is slow either way, if it was tested.
    fn verdict(&self, division: &Division) -> Option<bool> {
        let cuts = Cut::both_ways(division.clone());
        let is_tested = |cut: &Cut| cut.rounds(self.evidence).next().is_some();
        (cuts.iter().any(is_tested))
            .then(|| cuts.iter().any(|cut| cut.confirm(self.evidence).is_some()))
    }

    fn among(&self, hosts: &[u32], samples: &[&Sample], is_group: bool) -> Vec<Trial> {
        let evidence = self.evidence;
        let link = || Link::new(evidence, samples, hosts);
        let is_open = |division: &Division| self.verdict(division) != Some(false);
        let found = link().likeliest(|division| self.verdict(division));
        let Some(division) = found.or_else(|| partition(evidence, samples, hosts).filter(is_open))
        else {
            let is_within = |host| hosts.binary_search(&host).is_ok();
            let mut flows = samples.iter().flat_map(|sample| &sample.flows);
            if is_group
                && hosts.len() > MOST_HOSTS
                && !flows.any(|flow| is_within(flow.from) && is_within(flow.to))
            {
                let roles = self.rounds.of_pattern(Pattern::Pairs, is_within);
                let rounds = roles.iter().take(1).flatten();
                return rounds
                    .filter_map(|flows| self.rounds.trial(Purpose::Partners, flows))
                    .collect();
            }
            let fill = |division| self.rounds.filling(division);
            return Vec::from_iter(
                (self.fills || is_group)
                    .then(|| link().unfilled(fill))
                    .flatten(),
            );
        };
        let cuts = Cut::both_ways(division.clone());
        if self.verdict(&division).is_none() {
            return cuts
                .iter()
                .flat_map(|cut| self.rounds.across(cut, |_| true))
                .collect();
        }
        // Congestion spreads from the slow link, so a round that crossed it says nothing of others.
        let is_clear = |sample: &&Sample| {
            !(sample.flows.iter()).any(|flow| cuts.iter().any(|cut| cut.has(flow)))
        };
        let samples = Vec::from_iter(samples.iter().copied().filter(is_clear));
        let groups = division
            .iter()
            .map(|hosts| self.among(hosts, &samples, true));
        groups.flatten().collect()
    }
}
