//! How long ago each page of a pool was last freed, counted in sweeps. Positions are byte offsets.

use std::ops::Range;

use rustix::param::page_size;

/// A freed page is due at this sweep after it was freed.
pub(crate) const SWEEPS_KEPT: u8 = 3;

/// The page has not been freed since it was last due.
const UNMARKED: u8 = 0;
const DUE: u8 = 1;

#[derive(Debug, Default)]
pub(crate) struct IdlePages {
    /// For each page, `UNMARKED`, or `DUE` plus the sweeps that it still has.
    marks: Vec<u8>,
    /// No page before this one is due.
    cursor: usize,
    /// Whether any page may be marked for a later sweep.
    is_waiting: bool,
}

/// The pages that `bytes` touches.
fn pages(bytes: &Range<usize>) -> Range<usize> {
    bytes.start / page_size()..bytes.end.div_ceil(page_size())
}

impl IdlePages {
    /// Starts the wait of every page that `bytes` touches, or starts it again.
    pub(crate) fn mark(&mut self, bytes: &Range<usize>) {
        let pages = pages(bytes);
        if self.marks.len() < pages.end {
            self.marks.resize(pages.end, UNMARKED);
        }
        self.marks[pages].fill(DUE + SWEEPS_KEPT);
        self.is_waiting = true;
    }

    pub(crate) fn unmark(&mut self, bytes: &Range<usize>) {
        let pages = self.known(bytes);
        self.marks[pages].fill(UNMARKED);
    }

    pub(crate) fn sweep(&mut self) {
        let mut latest = UNMARKED;
        for mark in &mut self.marks {
            *mark -= u8::from(*mark > DUE);
            latest = latest.max(*mark);
        }
        (self.cursor, self.is_waiting) = (0, latest > DUE);
    }

    /// Unmarks the next run of pages that are due, of at most `most` bytes or one page.
    pub(crate) fn take_due(&mut self, most: usize) -> Option<Range<usize>> {
        let rest = self.marks.get(self.cursor..)?;
        self.cursor += rest.iter().take_while(|&&mark| mark != DUE).count();
        let start = self.cursor;
        let run = self.marks[start..].iter_mut();
        let run = run.take(most.div_ceil(page_size()));
        for mark in run.take_while(|mark| **mark == DUE) {
            *mark = UNMARKED;
            self.cursor += 1;
        }
        (start < self.cursor).then(|| start * page_size()..self.cursor * page_size())
    }

    /// Whether a later sweep may make any page due.
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Whether a later sweep will make any of these pages due.
    pub(crate) fn is_waiting_in(&self, bytes: &Range<usize>) -> bool {
        self.marks[self.known(bytes)].iter().any(|&mark| mark > DUE)
    }

    /// Forgets the pages from `end` on.
    pub(crate) fn truncate(&mut self, end: usize) {
        self.marks.truncate(end / page_size());
        self.is_waiting &= !self.marks.is_empty();
    }

    fn known(&self, bytes: &Range<usize>) -> Range<usize> {
        let (pages, len) = (pages(bytes), self.marks.len());
        pages.start.min(len)..pages.end.min(len)
    }
}
