//! Cuts an arena into regions, and regions into ranges, and finds the pages that can be released.
//! All positions are offsets into the arena.

use std::ops::Range;

use rustix::param::page_size;

use crate::gaps::Gaps;
use crate::idle::IdlePages;

const SMALLEST_REGION: usize = 256 << 10;
const LARGEST_SPARE_REGION: usize = 64 << 20;
/// An empty region is passed over if it is this many times as large as the load calls for.
const OVERSIZE: usize = 8;
/// Enough for 2 TiB.
const MAX_REGIONS: usize = crate::adopted::FIRST_INDEX as usize;

#[derive(Debug)]
pub(crate) struct RegionState {
    pub(crate) range: Range<usize>,
    /// Changes when the region's pages are released while it is pinned.
    pub(crate) serial: u64,
    /// A card may hold its pages, and would not see the ones that replaced them.
    pub(crate) is_pinned: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Allocator {
    /// Each starts where the last ends.
    pub(crate) regions: Vec<RegionState>,
    pub(crate) in_use: usize,
    /// Pinned regions that have ended, until the pool takes the count.
    pub(crate) endings: u64,
    pub(crate) idle: IdlePages,
    gaps: Gaps,
    last_serial: u64,
}

/// Regions grow with `base`: there are few to register, and little is pinned in vain.
fn region_size(base: usize, need: usize) -> usize {
    let spare = (base / 4).clamp(SMALLEST_REGION, LARGEST_SPARE_REGION);
    spare.next_multiple_of(need)
}

impl Allocator {
    /// Reserves `size` bytes, and returns their region and their start.
    pub(crate) fn take(&mut self, size: usize, limit: usize) -> Option<(u16, usize)> {
        let need = size.next_multiple_of(page_size());
        match self.gaps.best_for(size) {
            Some(gap) => self.avoid_oversize(gap, need, limit),
            None => self.grow(need, limit)?,
        }
        let start = self.gaps.take(size)?;
        self.in_use += size;
        Some((self.region_at(start) as u16, start))
    }

    pub(crate) fn give(&mut self, region: u16, range: Range<usize>) {
        self.in_use -= range.len();
        self.idle.mark(&range);
        self.gaps.give(range, &self.regions[region as usize].range);
    }

    /// The index of the region that holds `offset`, or the number of regions.
    pub(crate) fn region_at(&self, offset: usize) -> usize {
        (self.regions).partition_point(|region| region.range.end <= offset)
    }

    /// Whether a region holds no buffer, and has held none for some sweeps.
    pub(crate) fn is_unused(&self, index: usize) -> bool {
        let range = &self.regions[index].range;
        self.gaps.covers(range) && !self.idle.is_waiting_in(range)
    }

    /// Passes to `release` the free pages among about `most` bytes of those that are due. Returns
    /// whether more may be due.
    pub(crate) fn release_due(&mut self, most: usize, release: impl Fn(Range<usize>)) -> bool {
        let mut left = most;
        while left > 0 {
            let Some(mut due) = self.idle.take_due(left) else {
                return false;
            };
            left = left.saturating_sub(due.len());
            while !due.is_empty() {
                let index = self.region_at(due.start);
                let Some(region) = self.regions.get(index) else {
                    release(due);
                    break;
                };
                let whole = region.range.clone();
                let part = due.start..due.end.min(whole.end);
                due.start = part.end;
                if !region.is_pinned {
                    self.gaps.whole_pages_in(part).for_each(&release);
                } else if self.is_unused(index) {
                    self.regions[index] = self.new_region(whole.clone());
                    self.endings += 1;
                    self.idle.unmark(&whole);
                    left = left.saturating_sub(whole.len());
                    release(whole);
                }
            }
        }
        true
    }

    /// Undoes the newest region, if it is empty.
    pub(crate) fn remove_last_region(&mut self) -> bool {
        let newest = (self.regions).pop_if(|region| self.gaps.covers(&region.range));
        let Some(region) = newest else {
            return false;
        };
        self.gaps.remove(region.range.start);
        if region.is_pinned {
            // Pinning made all of it resident.
            self.idle.mark(&region.range);
            self.endings += 1;
        }
        true
    }

    pub(crate) fn regions_end(&self) -> usize {
        self.regions.last().map_or(0, |region| region.range.end)
    }

    /// A small load that settled in a burst's large region would keep all of it pinned. So if `gap`
    /// is such a region, this adds one that fits better.
    fn avoid_oversize(&mut self, gap: Range<usize>, need: usize, limit: usize) {
        let size = region_size(self.in_use, need);
        if gap.len() / OVERSIZE > size
            && self.regions[self.region_at(gap.start)].range == gap
            && self.has_room(size, limit)
        {
            self.add_region(size);
        }
    }

    fn grow(&mut self, need: usize, limit: usize) -> Option<()> {
        while !self.has_room(need, limit) {
            self.remove_last_region().then_some(())?;
        }
        self.add_region(region_size(self.regions_end(), need).min(limit - self.regions_end()));
        Some(())
    }

    fn has_room(&self, size: usize, limit: usize) -> bool {
        size <= limit - self.regions_end() && self.regions.len() < MAX_REGIONS
    }

    fn add_region(&mut self, size: usize) {
        let region = self.new_region(self.regions_end()..self.regions_end() + size);
        self.gaps.give(region.range.clone(), &region.range);
        self.regions.push(region);
    }

    fn new_region(&mut self, range: Range<usize>) -> RegionState {
        self.last_serial += 1;
        RegionState {
            range,
            serial: self.last_serial,
            is_pinned: false,
        }
    }
}
