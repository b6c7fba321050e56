//! Cuts an arena into regions, and regions into ranges. All positions are offsets into the arena.

use std::ops::Range;

use crate::gaps::Gaps;

const SMALLEST_REGION: usize = 256 << 10;
const LARGEST_SPARE_REGION: usize = 64 << 20;
/// Enough for 2 TiB.
const MAX_REGIONS: usize = crate::adopted::FIRST_INDEX as usize;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// Each starts where the last ends.
    pub(crate) regions: Vec<Range<usize>>,
    pub(crate) in_use: usize,
    gaps: Gaps,
}

impl Ledger {
    /// Reserves `size` bytes, and returns their region and their start.
    pub(crate) fn take(&mut self, size: usize, limit: usize) -> Option<(u16, usize)> {
        let start = self.gaps.take(size).or_else(|| {
            self.carve(size.next_multiple_of(rustix::param::page_size()), limit)?;
            self.gaps.take(size)
        })?;
        self.in_use += size;
        let region = self.regions.partition_point(|region| region.end <= start);
        Some((region as u16, start))
    }

    pub(crate) fn give(&mut self, region: u16, range: Range<usize>) {
        self.in_use -= range.len();
        self.gaps.give(range, &self.regions[region as usize]);
    }

    /// Undoes the newest region, if it is empty.
    pub(crate) fn uncarve(&mut self) -> bool {
        let newest = self.regions.pop_if(|region| self.gaps.covers(region));
        (newest.and_then(|region| self.gaps.remove(region.start))).is_some()
    }

    fn carved(&self) -> usize {
        self.regions.last().map_or(0, |region| region.end)
    }

    /// Regions grow with the pool: there are few to register, and little is pinned in vain.
    fn carve(&mut self, need: usize, limit: usize) -> Option<()> {
        while need > limit - self.carved() || self.regions.len() == MAX_REGIONS {
            self.uncarve().then_some(())?;
        }
        let start = self.carved();
        let wanted = (start / 4).clamp(SMALLEST_REGION, LARGEST_SPARE_REGION);
        let region = start..start + wanted.next_multiple_of(need).min(limit - start);
        self.gaps.give(region.clone(), &region);
        self.regions.push(region);
        Some(())
    }
}
