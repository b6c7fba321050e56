//! Which of a flow's parts have arrived, in whatever order and however often.

use std::collections::BTreeMap;

/// Beyond this the oldest gap is forgotten, and its parts stay counted as lost.
const MAX_GAPS: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// One more than the highest number so far.
    next: u64,
    /// The start and end of each run of lower numbers that is missing.
    gaps: BTreeMap<u64, u64>,
}

impl Arrivals {
    /// Returns whether the part is new.
    #[inline(always)]
    pub(super) fn add(&mut self, number: u64) -> bool {
        if number == self.next {
            self.next += 1;
            return true;
        }
        self.add_out_of_order(number)
    }

    #[inline(never)]
    fn add_out_of_order(&mut self, number: u64) -> bool {
        if number > self.next {
            self.gaps.insert(self.next, number);
            self.next = number + 1;
        } else {
            let gap = self.gaps.range(..=number).next_back();
            let Some((&start, &end)) = gap.filter(|&(_, &end)| number < end) else {
                return false;
            };
            self.gaps.remove(&start);
            let rest = [(start, number), (number + 1, end)].into_iter();
            self.gaps.extend(rest.filter(|(start, end)| start < end));
        }
        if self.gaps.len() > MAX_GAPS {
            self.gaps.pop_first();
        }
        true
    }

    /// Every part below this number has arrived.
    #[inline]
    pub(super) fn first_missing(&self) -> u64 {
        (self.gaps.first_key_value()).map_or(self.next, |(&start, _)| start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_part_is_new_and_a_second_copy_is_not() {
        let mut arrivals = Arrivals::default();
        let seen =
            [0, 4, 2, 2, 0, 1, 4, 3].map(|one| (arrivals.add(one), arrivals.first_missing()));
        assert_eq!(seen.map(|one| u8::from(one.0)), [1, 1, 1, 0, 0, 1, 0, 1]);
        assert_eq!(seen.map(|one| one.1), [1, 1, 1, 1, 1, 3, 3, 5]);
    }
}
