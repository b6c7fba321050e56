//! The time line, and the same events by peer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::tally::MAX_TALLIES;
use super::time::{Calendar, Clock};
use super::{Episode, Logs, OTHERS, Tally};
use crate::{Event, Peer, Report, decode};

/// The most peers, and the most events, in a report.
const MAX_LISTED: usize = 1000;
const MAX_KINDS: usize = 16;

impl Logs {
    /// A report with no findings yet.
    pub(crate) fn summary(&self) -> Report {
        let (peers, peers_omitted) = self.peers();
        let (timeline, timeline_omitted) = self.timeline();
        Report {
            peers,
            peers_omitted,
            timeline,
            timeline_omitted,
            sources: self.sources.clone(),
            notes: self.notes(),
            ..Report::default()
        }
    }

    fn peers(&self) -> (Vec<Peer>, usize) {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for tally in self.tallies.iter().filter(|one| !one.subject.is_empty()) {
            by_name.entry(&tally.subject).or_default().push(tally);
        }
        let total = |tallies: &[&Tally]| tallies.iter().map(|tally| tally.count).sum::<u64>();
        let mut all = Vec::from_iter(by_name);
        all.sort_by_cached_key(|(_, tallies)| Reverse(total(tallies)));
        let omitted = all.len().saturating_sub(MAX_LISTED);
        let peers = all.into_iter().take(MAX_LISTED).map(|(name, tallies)| {
            let kinds = tallies.iter().take(MAX_KINDS);
            Peer {
                peer: name.clone(),
                messages: total(&tallies),
                events: (kinds.map(|one| format!("{} x{}", describe(one), one.count))).collect(),
            }
        });
        (peers.collect(), omitted)
    }

    /// Dated events come first, then each log's uptimes, and then what has no time, as it was read.
    fn timeline(&self) -> (Vec<Event>, usize) {
        let calendar = self.calendar();
        let mut episodes = Vec::from_iter(&self.episodes);
        episodes.sort_by_cached_key(|episode| match episode.span {
            Some((first, _)) => match calendar.local(first) {
                Some(local) => (0, local),
                None => (1 + episode.source, first.micros),
            },
            None => (usize::MAX, 0),
        });
        let omitted = episodes.len().saturating_sub(MAX_LISTED);
        if omitted > 0 {
            episodes.drain(MAX_LISTED / 2..MAX_LISTED / 2 + omitted);
        }
        let events = episodes.iter().map(|one| self.event(one, &calendar));
        (events.collect(), omitted)
    }

    fn event(&self, episode: &Episode, calendar: &Calendar) -> Event {
        let tally = &self.tallies[episode.tally];
        let time = episode.span.map(|(first, _)| calendar.format(first));
        let until = episode.span.map(|(_, last)| calendar.format(last));
        Event {
            until: until.filter(|until| Some(until) != time.as_ref()),
            time,
            host: match &episode.host[..] {
                _ if episode.is_widespread => "several hosts".into(),
                "" => self.sources[episode.source].name.clone(),
                host => host.into(),
            },
            peer: Some(tally.subject.clone()).filter(|name| !name.is_empty()),
            event: describe(tally),
            count: episode.count,
        }
    }

    fn notes(&self) -> Vec<String> {
        let uses = |clocks: &[Clock]| {
            let mut spans = self.episodes.iter().filter_map(|episode| episode.span);
            spans.any(|(first, _)| clocks.contains(&first.clock))
        };
        let (utc, local) = (uses(&[Clock::Utc]), uses(&[Clock::Local, Clock::Yearless]));
        let empty = self.sources.iter().filter(|source| source.lines == 0);
        let mut notes = Vec::from_iter(empty.map(|source| format!("{} is empty.", source.name)));
        if utc && local && self.asked_offset.is_none() {
            let minutes = self.calendar().offset / 60;
            let sign = if minutes < 0 { '-' } else { '+' };
            notes.push(format!(
                "Times that name no zone are taken to be UTC{sign}{:02}:{:02}; if they are not, \
                 give --utc-offset.",
                minutes.abs() / 60,
                minutes.abs() % 60
            ));
        }
        if uses(&[Clock::Uptime]) && (utc || local || self.sources.len() > 1) {
            let note = "Times since boot cannot be merged with other logs, and are listed after \
                        the dated ones; use `dmesg -T` or `journalctl -k`.";
            notes.push(note.into());
        }
        if self.tallies.iter().any(|tally| tally.subject == OTHERS) {
            notes.push(format!(
                "After {MAX_TALLIES} pairs of peer and event, the rest are counted as \"{OTHERS}\"."
            ));
        }
        notes
    }
}

fn describe(tally: &Tally) -> String {
    let label = tally.symptom.label();
    match tally.code {
        Some(code) => format!("{label} ({})", decode::code(tally.symptom, code).0),
        None => label.into(),
    }
}
