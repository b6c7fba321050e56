//! What test data holds, and how it is checked (Lustre: `brw_test.c`).

use std::ops::Range;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};
use ulnet::Buffer;

const WORD: usize = 8;
pub(crate) const PAGE: usize = 4096;
const KERNEL_WORD: u64 = 0xeeb0_eeb1_eeb2_eeb3;
const POISON: u64 = 0xbeef_beef_beef_beef;
/// Odd, so no word repeats within a transfer, and no byte of it is zero.
const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// How much of the data is checked. The numbers are those on the wire.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Check {
    /// Nothing.
    None = 1,
    /// The first and last word of each 4 KiB page.
    Simple = 2,
    /// Every byte.
    Full = 3,
}

impl Check {
    pub(crate) fn from_wire(number: u32) -> Option<Self> {
        let mut all = Self::VARIANTS.iter().copied();
        all.find(|&check| check as u32 == number)
    }
}

/// The first byte that is not what the pattern says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the byte at offset {offset} is {found:#04x}, not {expected:#04x}")]
pub(crate) struct Mismatch {
    pub(crate) offset: usize,
    pub(crate) found: u8,
    pub(crate) expected: u8,
}

#[derive(Clone, Copy, Debug)]
enum Coverage {
    Nothing,
    /// A kernel's `simple` marks the ends of its own pages, which may start anywhere in the
    /// transfer. Only the transfer's two ends are marked by every sender.
    Ends,
    PageEnds,
    Everything,
}

/// The data of one transfer: little-endian word `n` is `first + n * stride`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    first: u64,
    stride: u64,
    coverage: Coverage,
}

impl Pattern {
    /// The kernel's one repeated word, from a sender whose byte order may be `swapped`.
    pub(crate) fn kernel(check: Check, swapped: bool) -> Self {
        let word = u64::from_le_bytes(KERNEL_WORD.to_ne_bytes());
        Self {
            first: if swapped { word.swap_bytes() } else { word },
            stride: 0,
            coverage: match check {
                Check::None => Coverage::Nothing,
                Check::Simple => Coverage::Ends,
                Check::Full => Coverage::Everything,
            },
        }
    }

    /// Data that depends on the offset and on `seed`, which differs for each transfer.
    #[inline]
    pub(crate) fn seeded(check: Check, seed: u64) -> Self {
        let mixed = seed.wrapping_mul(0xd6e8_feb8_6659_fd93);
        Self {
            first: mixed ^ (mixed >> 32),
            stride: STRIDE,
            coverage: match check {
                Check::None => Coverage::Nothing,
                Check::Simple => Coverage::PageEnds,
                Check::Full => Coverage::Everything,
            },
        }
    }

    /// Writes the bytes that [`verify`](Self::verify) reads.
    #[inline]
    pub(crate) fn fill(&self, data: &mut [u8]) {
        let _: Result<(), ()> = self.each_span(data.len(), |span| {
            self.fill_span(span.start, &mut data[span]);
            Ok(())
        });
    }

    /// A pattern that spoils the bytes which this one checks, so that a missing transfer shows.
    #[inline]
    pub(crate) fn poisoned(&self) -> Self {
        Self {
            first: POISON,
            stride: 0,
            ..*self
        }
    }

    /// [`fill`](Self::fill), for buffers of any lengths that start at `offset` of a transfer of `len`
    /// bytes. Which bytes are checked does not depend on how either end cuts the transfer.
    #[inline]
    pub(crate) fn fill_parts(&self, parts: &mut [Buffer], mut offset: usize, len: usize) {
        for part in parts {
            if (offset, part.len()) == (0, len) {
                return self.fill(part);
            }
            let _: Result<(), ()> = self.each_span_of_part(offset, part.len(), len, |span| {
                self.fill_span(offset + span.start, &mut part[span]);
                Ok(())
            });
            offset += part.len();
        }
    }

    /// [`verify`](Self::verify), for the same.
    #[inline]
    pub(crate) fn verify_parts(
        &self,
        parts: &[Buffer],
        mut offset: usize,
        len: usize,
    ) -> Result<(), Mismatch> {
        for part in parts {
            if (offset, part.len()) == (0, len) {
                return self.verify(part);
            }
            self.each_span_of_part(offset, part.len(), len, |span| {
                self.verify_span(offset + span.start, &part[span])
            })?;
            offset += part.len();
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn verify(&self, data: &[u8]) -> Result<(), Mismatch> {
        self.each_span(data.len(), |span| self.verify_span(span.start, &data[span]))
    }

    /// Visits the checked ranges of `len` bytes. Each starts on a word, and is at most a page long.
    #[inline]
    pub(crate) fn each_span<E>(
        &self,
        len: usize,
        visit: impl FnMut(Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_span_near(0..len, len, visit)
    }

    /// Visits the checked ranges of one part of a transfer, counted from the part's start. A range
    /// starts on a word of the transfer, or lies within one.
    fn each_span_of_part<E>(
        &self,
        offset: usize,
        part_len: usize,
        len: usize,
        mut visit: impl FnMut(Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_span_near(offset..len.min(offset + part_len), len, |span| {
            let [start, end] = [span.start, span.end].map(|at| at.clamp(offset, offset + part_len));
            let aligned = start.next_multiple_of(WORD).min(end);
            let ranges = [
                start - offset..aligned - offset,
                aligned - offset..end - offset,
            ];
            let mut filled = ranges.into_iter().filter(|range| !range.is_empty());
            filled.try_for_each(&mut visit)
        })
    }

    /// Visits the checked ranges of the pages that `near` touches.
    #[inline(always)]
    fn each_span_near<E>(
        &self,
        near: Range<usize>,
        len: usize,
        mut visit: impl FnMut(Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (piece, mut start) = match self.coverage {
            Coverage::Nothing => return Ok(()),
            Coverage::Ends => (len, 0),
            Coverage::PageEnds | Coverage::Everything => (PAGE, near.start / PAGE * PAGE),
        };
        while start < near.end {
            let end = len.min(start + piece);
            if matches!(self.coverage, Coverage::Everything) || end - start < 2 * WORD {
                visit(start..end)?;
            } else {
                visit(start..start + WORD)?;
                visit((end - WORD) / WORD * WORD..end)?;
            }
            start = end;
        }
        Ok(())
    }

    /// The bytes from `offset` to the end of its word.
    #[inline]
    fn word_at(&self, offset: usize) -> u64 {
        let steps = (offset / WORD) as u64;
        self.first.wrapping_add(steps.wrapping_mul(self.stride)) >> (offset % WORD * 8)
    }

    #[inline]
    fn fill_span(&self, offset: usize, span: &mut [u8]) {
        let (words, tail) = span.as_chunks_mut::<WORD>();
        let mut next = self.word_at(offset);
        for word in words {
            *word = next.to_le_bytes();
            next = next.wrapping_add(self.stride);
        }
        (tail.iter_mut().zip(next.to_le_bytes())).for_each(|(target, byte)| *target = byte);
    }

    /// Checks bytes that are at `offset` in the transfer. With no early exit, the loop vectorises.
    #[inline]
    pub(crate) fn verify_span(&self, offset: usize, span: &[u8]) -> Result<(), Mismatch> {
        let (words, tail) = span.as_chunks::<WORD>();
        let (mut next, mut difference) = (self.word_at(offset), 0);
        for word in words {
            difference |= u64::from_le_bytes(*word) ^ next;
            next = next.wrapping_add(self.stride);
        }
        if difference == 0 && tail.iter().zip(next.to_le_bytes()).all(|(a, b)| *a == b) {
            Ok(())
        } else {
            self.locate(offset, span).map_or(Ok(()), Err)
        }
    }

    #[cold]
    fn locate(&self, start: usize, span: &[u8]) -> Option<Mismatch> {
        let compared = (start..).zip(span).map(|(offset, &found)| Mismatch {
            offset,
            found,
            expected: self.word_at(offset) as u8,
        });
        { compared }.find(|byte| byte.found != byte.expected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(pattern: Pattern, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        pattern.fill(&mut data);
        assert_eq!(pattern.verify(&data), Ok(()));
        data
    }

    /// The offsets at which a flipped bit is found, and reported there.
    fn guarded(pattern: Pattern, len: usize) -> Vec<usize> {
        let mut data = filled(pattern, len);
        let is_found = |&offset: &usize| {
            data[offset] ^= 1;
            let verdict = pattern.verify(&data);
            data[offset] ^= 1;
            verdict.is_err_and(|wrong| wrong.offset == offset && wrong.expected == data[offset])
        };
        (0..len).filter(is_found).collect()
    }

    #[test]
    fn full_finds_any_flipped_byte() {
        for len in [0, 1, 7, 8, 9, 3977, PAGE + 3] {
            assert_eq!(guarded(Pattern::seeded(Check::Full, 7), len).len(), len);
        }
        assert_eq!(guarded(Pattern::kernel(Check::Full, false), 64).len(), 64);
    }

    #[test]
    fn simple_guards_the_ends_of_each_page() {
        let ends = [0..8, 4088..4104, 4184..4196].into_iter().flatten();
        let found = guarded(Pattern::seeded(Check::Simple, 7), PAGE + 100);
        assert_eq!(found, ends.collect::<Vec<_>>());
        assert_eq!(guarded(Pattern::seeded(Check::Simple, 7), 3), [0, 1, 2]);
    }

    #[test]
    fn the_kernels_simple_is_checked_only_where_every_sender_sets_it() {
        let found = guarded(Pattern::kernel(Check::Simple, false), 2 * PAGE);
        assert_eq!(found, (0..8).chain(8184..8192).collect::<Vec<_>>());
    }

    #[test]
    fn the_kernels_word_is_in_the_senders_byte_order() {
        let word = |swapped| filled(Pattern::kernel(Check::Full, swapped), 16);
        let big_endian = cfg!(target_endian = "big");
        let mut bytes = [0xb3, 0xee, 0xb2, 0xee, 0xb1, 0xee, 0xb0, 0xee].repeat(2);
        assert_eq!(word(big_endian), bytes);
        bytes.reverse();
        assert_eq!(word(!big_endian), bytes);
    }

    #[test]
    fn misplaced_stale_and_missing_data_are_found() {
        for check in [Check::Simple, Check::Full] {
            let pattern = Pattern::seeded(check, 41);
            let mut data = filled(pattern, 4 * PAGE);
            assert!(Pattern::seeded(check, 42).verify(&data).is_err());
            data.copy_within(PAGE..2 * PAGE, 2 * PAGE);
            assert_eq!(pattern.verify(&data).unwrap_err().offset / WORD, 1024);
            pattern.fill(&mut data);
            pattern.poisoned().fill(&mut data);
            assert_eq!(pattern.verify(&data).unwrap_err().found, 0xef);
        }
    }

    #[test]
    fn wrong_stale_and_misplaced_bytes_are_found_in_another_layout() {
        let mut node = ulnet::Node::builder().build().unwrap();
        let mut cut = |lengths: [usize; 3]| lengths.map(|len| node.buffer(len).unwrap());
        for check in [Check::Simple, Check::Full] {
            let pattern = Pattern::seeded(check, 5);
            let (mut source, mut sink) = (cut([4093, 4096, 811]), cut([4096, 4096, 808]));
            pattern.fill_parts(&mut source, 0, 9000);
            let bytes: Vec<u8> = source.iter().flat_map(|page| page.to_vec()).collect();
            assert_eq!(pattern.verify(&bytes), Ok(()));
            assert_eq!(pattern.verify_parts(&source[1..], 4093, 9000), Ok(()));
            (sink.iter_mut().zip(bytes.chunks(PAGE)))
                .for_each(|(page, part)| page.copy_from_slice(part));
            assert_eq!(pattern.verify_parts(&sink, 0, 9000), Ok(()));
            assert!(
                Pattern::seeded(check, 6)
                    .verify_parts(&sink, 0, 9000)
                    .is_err()
            );
            assert!(pattern.verify_parts(&sink[1..], 0, 9000).is_err());
            sink[2][807] ^= 1;
            assert_eq!(
                pattern.verify_parts(&sink, 0, 9000).unwrap_err().offset,
                8999
            );
        }
    }
}
