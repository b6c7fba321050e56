//! Test data that can be written and checked from any byte, since pages here start anywhere.

use std::ops::Range;

use ulnet::Buffer;
use ulnet_rpc::PAGE;

use crate::Check;
use crate::pattern::{Mismatch, Pattern};

/// A prime, so that data which is misplaced by whole pages differs.
const PERIOD: usize = 32_749;
const EDGE: usize = 8;

/// The data of one call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stream {
    pub(super) check: Check,
    /// Differs for each call.
    pub(super) seed: u64,
    pub(super) len: usize,
}

/// One period of the bytes that every stream repeats, and a page more.
#[derive(Debug)]
pub(super) struct Data(Vec<u8>);

impl Data {
    pub(super) fn new() -> Self {
        let mut bytes = vec![0; PERIOD];
        Pattern::seeded(Check::Full, 1).fill(&mut bytes);
        bytes.extend_from_within(..PAGE);
        Self(bytes)
    }

    fn at(&self, stream: Stream, range: &Range<usize>) -> &[u8] {
        let start = (stream.seed % PERIOD as u64) as usize + range.start;
        &self.0[start % PERIOD..][..range.len()]
    }

    /// Writes what [`verify`](Self::verify) reads, in pages that start at `offset` of the stream.
    pub(super) fn fill(&self, stream: Stream, mut offset: usize, pages: &mut [Buffer]) {
        for page in pages {
            for range in stream.checked(offset..offset + page.len()) {
                page[range.start - offset..range.end - offset]
                    .copy_from_slice(self.at(stream, &range));
            }
            offset += page.len();
        }
    }

    pub(super) fn verify(
        &self,
        stream: Stream,
        mut offset: usize,
        pages: &[Buffer],
    ) -> Result<(), Mismatch> {
        for page in pages {
            for range in stream.checked(offset..offset + page.len()) {
                let (found, expected) = (
                    &page[range.start - offset..range.end - offset],
                    self.at(stream, &range),
                );
                if found != expected {
                    let index = found
                        .iter()
                        .zip(expected)
                        .take_while(|(a, b)| a == b)
                        .count();
                    return Err(Mismatch {
                        offset: range.start + index,
                        found: found[index],
                        expected: expected[index],
                    });
                }
            }
            offset += page.len();
        }
        Ok(())
    }
}

impl Stream {
    /// The checked parts of at most a page of the stream. They do not depend on either layout.
    fn checked(self, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let around = |edge: usize| edge.saturating_sub(EDGE)..edge + EDGE;
        let page = part.start / PAGE * PAGE;
        let ranges = match self.check {
            Check::None => [0..0, 0..0, 0..0, 0..0],
            Check::Simple => [page, page + PAGE, page + 2 * PAGE, self.len].map(around),
            Check::Full => [part.clone(), 0..0, 0..0, 0..0],
        };
        let inside =
            move |range: Range<usize>| range.start.max(part.start)..range.end.min(part.end);
        ranges
            .into_iter()
            .map(inside)
            .filter(|range| !range.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use ulnet::Node;

    use super::*;

    #[test]
    fn wrong_stale_and_misplaced_bytes_are_found_in_another_layout() {
        let (mut node, data) = (Node::builder().build().unwrap(), Data::new());
        let mut cut = |lengths: [usize; 3]| lengths.map(|len| node.buffer(len).unwrap());
        for check in [Check::Simple, Check::Full] {
            let stream = Stream {
                check,
                seed: 5,
                len: 9000,
            };
            let (mut source, mut sink) = (cut([4093, 4096, 811]), cut([4096, 4096, 808]));
            data.fill(stream, 0, &mut source);
            let bytes: Vec<u8> = source.iter().flat_map(|page| page.to_vec()).collect();
            (sink.iter_mut().zip(bytes.chunks(PAGE)))
                .for_each(|(page, part)| page.copy_from_slice(part));
            assert_eq!(data.verify(stream, 0, &sink), Ok(()));
            assert!(data.verify(Stream { seed: 6, ..stream }, 0, &sink).is_err());
            assert!(data.verify(stream, 0, &sink[1..]).is_err());
            sink[2][807] ^= 1;
            assert_eq!(data.verify(stream, 0, &sink).unwrap_err().offset, 8999);
        }
    }
}
