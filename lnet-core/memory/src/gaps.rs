//! The free ranges of a pool, found by size and by position in logarithmic time.
//!
//! `range-alloc` scans a list, so a pool with many gaps would take quadratic time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustix::param::page_size;

pub(crate) const CACHE_LINE: usize = 64;
/// What a buffer of at least this size starts on, whatever the size of the host's pages.
const BLOCK: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Gaps {
    ends: BTreeMap<usize, usize>,
    /// The length of each gap from its first cache line, and its start. Part of a split buffer
    /// can leave a gap that begins anywhere.
    by_len: BTreeSet<(usize, usize)>,
    /// The same, but counting from its first block boundary.
    by_aligned_len: BTreeSet<(usize, usize)>,
}

fn key(gap: &Range<usize>, align: usize) -> (usize, usize) {
    let len = (gap.end).saturating_sub(gap.start.next_multiple_of(align));
    (len, gap.start)
}

impl Gaps {
    /// The start of the smallest gap that has `size` bytes, and the alignment that they need.
    fn find(&self, size: usize) -> Option<(usize, usize)> {
        let (index, align) = if size >= BLOCK {
            (&self.by_aligned_len, BLOCK)
        } else {
            (&self.by_len, CACHE_LINE)
        };
        let &(_, start) = index.range((size, 0)..).next()?;
        Some((start, align))
    }

    /// The gap that `take` would cut from.
    pub(crate) fn best_for(&self, size: usize) -> Option<Range<usize>> {
        let (start, _) = self.find(size)?;
        Some(start..self.ends[&start])
    }

    /// Cuts `size` bytes from the smallest gap that has them, on a block boundary if they fill a
    /// block, and returns their start.
    pub(crate) fn take(&mut self, size: usize) -> Option<usize> {
        let (gap_start, align) = self.find(size)?;
        let gap = self.remove(gap_start)?;
        let start = gap.start.next_multiple_of(align);
        self.insert(gap.start..start);
        self.insert(start + size..gap.end);
        Some(start)
    }

    /// Frees a range, and joins it to its neighbours inside `region`.
    pub(crate) fn give(&mut self, mut range: Range<usize>, region: &Range<usize>) {
        let before = self.ends.range(region.start..range.start).next_back();
        if let Some((&start, _)) = before.filter(|&(_, &end)| end == range.start) {
            self.remove(start);
            range.start = start;
        }
        if range.end < region.end
            && let Some(after) = self.remove(range.end)
        {
            range.end = after.end;
        }
        self.insert(range);
    }

    /// Whether all of a region is free.
    pub(crate) fn covers(&self, region: &Range<usize>) -> bool {
        self.ends.get(&region.start) == Some(&region.end)
    }

    /// The runs of pages in `range` that are wholly free.
    pub(crate) fn whole_pages_in(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (from, to, page) = (range.start, range.end, page_size());
        (self.ends.range(..to).rev())
            .take_while(move |&(_, &end)| end > from)
            .map(move |(&start, &end)| {
                start.max(from).next_multiple_of(page)..end.min(to) / page * page
            })
            .filter(|pages| !pages.is_empty())
    }

    /// Removes the gap that begins at `start`.
    pub(crate) fn remove(&mut self, start: usize) -> Option<Range<usize>> {
        let gap = start..self.ends.remove(&start)?;
        self.by_len.remove(&key(&gap, CACHE_LINE));
        self.by_aligned_len.remove(&key(&gap, BLOCK));
        Some(gap)
    }

    fn insert(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.ends.insert(gap.start, gap.end);
            self.by_len.insert(key(&gap, CACHE_LINE));
            self.by_aligned_len.insert(key(&gap, BLOCK));
        }
    }
}
