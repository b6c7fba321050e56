//! Which bytes of a request have moved.

use std::ops::Range;

use smallvec::SmallVec;

/// Sorted ranges, none of which touch.
#[derive(Debug, Default)]
pub(crate) struct Ranges(SmallVec<[Range<u32>; 2]>);

impl Ranges {
    /// The most separate ranges that a handler leaves: every other page of 64 MiB.
    pub(crate) const MAX: usize = 8192;

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// Where the bytes from the start end.
    #[inline]
    pub(crate) fn prefix(&self) -> u32 {
        (self.0.first().filter(|first| first.start == 0)).map_or(0, |first| first.end)
    }

    pub(crate) fn overlaps(&self, range: &Range<u32>) -> bool {
        let first = self.0.partition_point(|one| one.end <= range.start);
        !range.is_empty() && self.0.get(first).is_some_and(|one| one.start < range.end)
    }

    /// Whether adding it would make no new range.
    pub(crate) fn touches(&self, range: &Range<u32>) -> bool {
        self.overlaps(&(range.start.saturating_sub(1)..range.end + 1))
    }

    pub(crate) fn add(&mut self, mut range: Range<u32>) {
        if range.is_empty() {
            return;
        }
        let first = self.0.partition_point(|one| one.end < range.start);
        let last = self.0.partition_point(|one| one.start <= range.end);
        for touched in self.0.drain(first..last) {
            range = range.start.min(touched.start)..range.end.max(touched.end);
        }
        self.0.insert(first, range);
    }

    pub(crate) fn remove(&mut self, range: Range<u32>) {
        let first = self.0.partition_point(|one| one.end <= range.start);
        let last = self.0.partition_point(|one| one.start < range.end);
        if first < last {
            let (start, end) = (self.0[first].start, self.0[last - 1].end);
            self.0.drain(first..last);
            self.add(start..range.start);
            self.add(range.end..end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_act_as_a_set_of_bytes() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut ranges, mut model) = (Ranges::default(), [false; 40]);
            for _ in 0..30 {
                let start = rng.usize(..40);
                let bytes = start..rng.usize(start..=40.min(start + 9));
                let range = bytes.start as u32..bytes.end as u32;
                assert_eq!(
                    ranges.overlaps(&range),
                    model[bytes.clone()].contains(&true)
                );
                let is_added = rng.u8(..3) > 0;
                model[bytes].fill(is_added);
                if is_added {
                    ranges.add(range);
                } else {
                    ranges.remove(range);
                }
                let prefix = model.iter().take_while(|&&is_in| is_in).count();
                let runs = model.chunk_by(|a, b| a == b).filter(|run| run[0]).count();
                assert_eq!((ranges.prefix() as usize, ranges.count()), (prefix, runs));
            }
        }
    }
}
