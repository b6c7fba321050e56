//! Tells wrong bytes from those that a resend has overwritten.
//!
//! The second copy of a part lands where the first did, and by then a later part may lie there
//! unchecked. Its event may come just before or just after that part's. So a part that fails its
//! check is kept for a moment, and passes only if a second copy accounts for every wrong byte.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::params::Params;

const PATIENCE: Duration = Duration::from_secs(1);
const MAX_SUSPECTS: usize = 16;
const MAX_DUPLICATES: usize = 1024;
const WORD: usize = 8;

#[derive(Debug)]
pub(super) struct Suspect {
    pub(super) number: u64,
    pub(super) bytes: Vec<u8>,
    /// What is wrong, unless it is explained.
    pub(super) complaint: String,
    pub(super) since: Instant,
}

#[derive(Debug)]
pub(super) struct Suspects {
    params: Params,
    seed: u64,
    parts: VecDeque<Suspect>,
    /// The numbers of the latest second copies.
    duplicates: VecDeque<u64>,
}

impl Suspects {
    pub(super) fn new(params: Params, seed: u64) -> Self {
        Self {
            params,
            seed,
            parts: VecDeque::new(),
            duplicates: VecDeque::new(),
        }
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.parts.len()
    }

    pub(super) fn add(&mut self, part: Suspect) {
        let explains = |&copy: &u64| explains(self.params, self.seed, copy, &part);
        if !self.duplicates.iter().any(explains) {
            self.parts.push_back(part);
        }
    }

    pub(super) fn add_duplicate(&mut self, number: u64) {
        (self.parts).retain(|part| !explains(self.params, self.seed, number, part));
        if self.duplicates.len() == MAX_DUPLICATES {
            self.duplicates.pop_front();
        }
        self.duplicates.push_back(number);
    }

    /// The complaint about a part that can wait no longer.
    pub(super) fn take_overdue(&mut self, now: Instant) -> Option<String> {
        let is_overdue = self.count() > MAX_SUSPECTS || now >= self.parts.front()?.since + PATIENCE;
        Some(is_overdue.then(|| self.parts.pop_front())??.complaint)
    }
}

/// Whether `part` is a mixture of its own bytes and those of the earlier part `copy`.
fn explains(params: Params, seed: u64, copy: u64, part: &Suspect) -> bool {
    if copy >= part.number || !(part.number - copy).is_multiple_of(params.ring_parts() as u64) {
        return false;
    }
    // Filling leaves the bytes that are not checked as they were found.
    let [own, copied] = [part.number, copy].map(|number| {
        let mut bytes = part.bytes.clone();
        params.pattern(seed, number).fill(&mut bytes);
        bytes
    });
    let found = &part.bytes;
    let [words, own_words, copied_words] = [found, &own, &copied].map(|all| all.chunks(WORD));
    // One byte could match by chance.
    let has_a_word = (words.zip(own_words).zip(copied_words))
        .any(|((found, own), copied)| found != own && found == copied);
    has_a_word && (0..found.len()).all(|at| found[at] == own[at] || found[at] == copied[at])
}
