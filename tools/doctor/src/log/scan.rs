//! Finds the messages in one log.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use super::header::Header;
use super::normalized::Normalized;
use super::tally::{Counted, Occurrence};
use super::template::{Captures, Message, Template};
use super::time::{Clock, Stamp, nearest_year};
use super::window::Window;
use super::{Logs, Symptom, extent, messages};
use crate::host::ListingParser;
use crate::text::printable_bytes;

/// How many lines of other hosts may be between a message and its "Skipped".
const INTERLEAVED: usize = 16;
const MAX_QUOTE: usize = 480;
const FLUSHED: i64 = 5;

struct Catalogue {
    anchors: AhoCorasick,
    /// For each anchor.
    templates: Vec<Vec<Template>>,
}

static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    let mut by_anchor = BTreeMap::<_, Vec<_>>::new();
    for &(symptom, wording) in messages::ALL.into_iter().flatten() {
        let template = Template::new(symptom, wording);
        let alike = by_anchor.entry(template.anchor.clone()).or_default();
        alike.push(template);
    }
    let anchors = AhoCorasick::builder()
        .kind(Some(AhoCorasickKind::DFA))
        .prefilter(false)
        .match_kind(MatchKind::LeftmostLongest)
        .build(by_anchor.keys());
    Catalogue {
        anchors: anchors.expect("the anchors are few and short"),
        templates: by_anchor.into_values().collect(),
    }
});

pub(super) struct Scan<'a, R> {
    logs: &'a mut Logs,
    window: Window<R>,
    captures: Captures,
    /// Where the last match ended. Like those in `recent`, it is a place in the whole log.
    matched: u64,
    /// Where the latest messages start.
    recent: VecDeque<(u64, Counted)>,
    /// The latest time that named no year.
    yearless: Option<i64>,
}

impl<'a, R: Read> Scan<'a, R> {
    pub(super) fn new(logs: &'a mut Logs, input: R) -> Self {
        Self {
            yearless: logs.zones.first_yearless,
            logs,
            window: Window::new(input),
            captures: Captures::default(),
            matched: 0,
            recent: VecDeque::new(),
        }
    }

    /// Returns the number of lines.
    pub(super) fn run(mut self, listing: &mut ListingParser) -> io::Result<u64> {
        let mut normalized = Normalized::default();
        while self.window.slide()? {
            normalized.fill(&self.window.text);
            self.search(&normalized);
            let fresh = self.window.fresh.clone();
            let line = self.window.line_of(fresh.start);
            listing.read(&self.window.text, fresh, line);
        }
        Ok(self.window.line_of(self.window.text.len()) - 1)
    }

    /// Where in the window the last match ended.
    fn floor(&self) -> usize {
        self.matched.saturating_sub(self.window.offset) as usize
    }

    fn search(&mut self, normalized: &Normalized) {
        let fresh = self.window.fresh.clone();
        let first = fresh.start.max(self.floor());
        let mut at = (normalized.origins).partition_point(|&origin| (origin as usize) < first);
        while let Some(hit) = (CATALOGUE.anchors).find(Input::new(&normalized.text).range(at..)) {
            if normalized.origin(hit.start()) >= fresh.end {
                return;
            }
            let templates = &CATALOGUE.templates[hit.pattern()];
            at = (self.try_at(normalized, hit.range(), templates)).unwrap_or(hit.start() + 1);
        }
    }

    /// Counts the message that has `anchor`, if it is one, and returns the end of the match.
    fn try_at(
        &mut self,
        normalized: &Normalized,
        anchor: Range<usize>,
        templates: &[Template],
    ) -> Option<usize> {
        let (text, floor) = (&self.window.text[..], self.floor());
        let found = normalized.origin(anchor.start);
        let (start, header) = extent::start(text, found, floor);
        let message = Message {
            original: text,
            normalized,
            range: normalized.part(start..extent::end(text, found), anchor.start),
        };
        if anchor.end > message.range.end {
            return None;
        }
        let (symptom, end) = templates.iter().find_map(|template| {
            let end = template.matches(&message, anchor.start, &mut self.captures)?;
            Some((template.symptom, end))
        })?;
        let last = normalized.origin(end - 1);
        self.matched = self.window.offset + last as u64 + 1;
        let place = self.window.offset + start as u64;
        let earlier = self.recent.front().filter(|&&(start, _)| start == place);
        let earlier = earlier.map(|&(_, counted)| counted);
        let symptom = match (symptom, self.captures.code) {
            (Symptom::Skipped | Symptom::Folded, _) => {
                // A folded line's count includes the line itself.
                let (counted, shown) = match symptom {
                    Symptom::Folded => (earlier, 1),
                    _ => (self.repeated(start, &header), 0),
                };
                let count = self.captures.numbers[0]
                    .unsigned_abs()
                    .saturating_sub(shown);
                self.logs.add_skipped(counted?, count);
                return Some(end);
            }
            _ if header.is_routine() || self.captures.is_fallback && earlier.is_some() => {
                return Some(end);
            }
            (Symptom::Unrelated, _) | (_, Some(0)) => return Some(end),
            (Symptom::Completion, Some(FLUSHED)) => Symptom::Flushed,
            _ => symptom,
        };
        let stamp = (header.stamp).map(|stamp| follow_years(stamp, &mut self.yearless));
        self.logs.zones.notice(stamp, header.offset);
        let counted = self.logs.count(&Occurrence {
            symptom,
            captures: &self.captures,
            host: header.host,
            stamp,
        });
        if self.logs.tallies[counted.tally].quote.is_empty() {
            // Mail may have run several messages into one line.
            let first = start.max(floor).max(found.saturating_sub(MAX_QUOTE / 2));
            let end = extent::line_end(text, last).min(first + MAX_QUOTE);
            let quote = printable_bytes(&text[first..end]);
            let tally = &mut self.logs.tallies[counted.tally];
            (tally.quote, tally.line) = (quote, self.window.line_of(first));
        }
        self.recent.truncate(INTERLEAVED);
        self.recent.push_front((place, counted));
        Some(end)
    }

    /// The message that a "Skipped" at `start` belongs to: the one that its host logged just before.
    fn repeated(&self, start: usize, skipped: &Header) -> Option<Counted> {
        let text = &self.window.text;
        let lines = extent::lines_back(text, start.checked_sub(1)?).take(INTERLEAVED);
        let mut headers = lines.filter_map(|line| Some((line.start, Header::parse(&text[line])?)));
        let site = skipped.site();
        let (before, _) = headers.find(|(_, header)| {
            let is_elsewhere = site.zip(header.site()).is_some_and(|(a, b)| a != b);
            header.host == skipped.host && !is_elsewhere
        })?;
        let before = self.window.offset + before as u64;
        let found = self.recent.iter().find(|&&(start, _)| start == before);
        found.map(|&(_, counted)| counted)
    }
}

/// Lets a log that names no year run from December into January.
fn follow_years(mut stamp: Stamp, latest: &mut Option<i64>) -> Stamp {
    if stamp.clock == Clock::Yearless {
        stamp.micros = nearest_year(stamp.micros, latest.unwrap_or(stamp.micros));
        *latest = Some(stamp.micros);
    }
    stamp
}
