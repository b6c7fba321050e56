use std::slice;

use crate::{Buffer, RawBytes, Span};

/// What an operation sends from or receives into: one buffer, or a scatter list of them that
/// counts as one run of bytes.
///
/// Made with `into()` from a [`Buffer`] or a `Vec<Buffer>`. The default has no bytes.
#[derive(Debug)]
pub struct Memory(Parts);

#[derive(Debug)]
enum Parts {
    One(Buffer),
    Many(Vec<Buffer>),
}

impl Memory {
    /// The number of bytes in all the buffers.
    #[inline(always)]
    pub fn len(&self) -> usize {
        match &self.0 {
            Parts::One(buffer) => buffer.len(),
            Parts::Many(buffers) => buffers.iter().map(Buffer::len).sum(),
        }
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The buffers, in order.
    #[inline]
    pub fn buffers(&self) -> &[Buffer] {
        match &self.0 {
            Parts::One(buffer) => slice::from_ref(buffer),
            Parts::Many(buffers) => buffers,
        }
    }

    /// The buffers, in order.
    #[inline]
    pub fn buffers_mut(&mut self) -> &mut [Buffer] {
        match &mut self.0 {
            Parts::One(buffer) => slice::from_mut(buffer),
            Parts::Many(buffers) => buffers,
        }
    }

    /// The only buffer, or `Err(self)` if there are several or none.
    #[inline(always)]
    pub fn into_buffer(self) -> Result<Buffer, Self> {
        match self.0 {
            Parts::One(buffer) => Ok(buffer),
            Parts::Many(mut buffers) if buffers.len() == 1 => Ok(buffers.remove(0)),
            parts => Err(Self(parts)),
        }
    }

    /// All the buffers.
    pub fn into_buffers(self) -> Vec<Buffer> {
        match self.0 {
            Parts::One(buffer) => vec![buffer],
            Parts::Many(buffers) => buffers,
        }
    }
}

/// The engine's access to memory in use, which makes no reference to the bytes.
///
/// A trait, so that these methods stay out of the API that the `ulnet` crate re-exports.
/// Each panics if the range is not inside the memory.
pub trait InFlight {
    /// The buffer and its bytes, if it was made from just one.
    fn as_buffer(&self) -> Option<(&Buffer, RawBytes<'_>)>;

    /// The range as one view, unless it crosses from one buffer into another.
    fn contiguous(&self, offset: usize, len: usize) -> Option<RawBytes<'_>>;
    /// The range, as one span for each buffer that it touches.
    fn spans(&self, offset: usize, len: u32) -> impl Iterator<Item = Span>;
    /// Copies the range that starts at `offset` into `target`.
    fn read_at(&self, offset: usize, target: &mut [u8]);
    /// Stores `bytes` from `offset` on.
    fn write_at(&mut self, offset: usize, bytes: RawBytes<'_>);
}

impl InFlight for Memory {
    #[inline(always)]
    fn as_buffer(&self) -> Option<(&Buffer, RawBytes<'_>)> {
        match &self.0 {
            Parts::One(buffer) => Some((buffer, buffer.raw())),
            Parts::Many(_) => None,
        }
    }

    #[inline(always)]
    fn contiguous(&self, offset: usize, len: usize) -> Option<RawBytes<'_>> {
        if let Parts::One(buffer) = &self.0 {
            return Some(buffer.raw().slice(offset, len).expect(OUTSIDE));
        }
        match pieces(self.buffers(), offset, len).next() {
            None => Some(RawBytes::EMPTY),
            Some((buffer, start, _)) => buffer.raw().slice(start, len),
        }
    }

    #[inline]
    fn spans(&self, offset: usize, len: u32) -> impl Iterator<Item = Span> {
        pieces(self.buffers(), offset, len as usize)
            .map(|(buffer, start, len)| buffer.span(start, len as u32))
    }

    #[inline]
    fn read_at(&self, offset: usize, target: &mut [u8]) {
        match &self.0 {
            Parts::One(buffer) => read(buffer, offset, target),
            Parts::Many(buffers) => gather(buffers, offset, target),
        }
    }

    #[inline(always)]
    fn write_at(&mut self, offset: usize, bytes: RawBytes<'_>) {
        if let Parts::One(buffer) = &mut self.0 {
            return buffer.write_at(offset, bytes);
        }
        scatter(self.buffers_mut(), offset, bytes);
    }
}

#[inline(always)]
fn read(buffer: &Buffer, offset: usize, target: &mut [u8]) {
    let bytes = buffer.raw().slice(offset, target.len());
    bytes.expect(OUTSIDE).copy_to(target);
}

#[inline(never)]
fn gather(buffers: &[Buffer], offset: usize, mut target: &mut [u8]) {
    for (buffer, start, len) in pieces(buffers, offset, target.len()) {
        let (part, rest) = target.split_at_mut(len);
        read(buffer, start, part);
        target = rest;
    }
}

#[inline(never)]
fn scatter(buffers: &mut [Buffer], offset: usize, bytes: RawBytes<'_>) {
    let (mut cursor, mut done) = (Cursor::new(offset, bytes.len()), 0);
    for buffer in buffers {
        if let Some((start, len)) = cursor.cross(buffer.len()) {
            buffer.write_at(start, bytes.slice(done, len).expect(OUTSIDE));
            done += len;
        }
    }
    assert_eq!(done, bytes.len(), "{OUTSIDE}");
}

const OUTSIDE: &str = "range outside the memory";

/// Walks a range across consecutive buffers.
struct Cursor {
    skip: usize,
    left: usize,
}

impl Cursor {
    fn new(skip: usize, left: usize) -> Self {
        Self { skip, left }
    }

    /// The start and length of the range's share of the next buffer, if it has one.
    #[inline]
    fn cross(&mut self, buffer_len: usize) -> Option<(usize, usize)> {
        let start = self.skip.min(buffer_len);
        let len = self.left.min(buffer_len - start);
        self.skip -= start;
        self.left -= len;
        (len > 0).then_some((start, len))
    }
}

#[inline]
fn pieces(
    buffers: &[Buffer],
    offset: usize,
    len: usize,
) -> impl Iterator<Item = (&Buffer, usize, usize)> {
    let (mut cursor, mut buffers) = (Cursor::new(offset, len), buffers.iter());
    std::iter::from_fn(move || {
        while cursor.left > 0 {
            let buffer = buffers.next().expect(OUTSIDE);
            if let Some((start, len)) = cursor.cross(buffer.len()) {
                return Some((buffer, start, len));
            }
        }
        None
    })
}

impl Default for Memory {
    #[inline]
    fn default() -> Self {
        Self(Parts::Many(Vec::new()))
    }
}

impl From<Buffer> for Memory {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Parts::One(buffer))
    }
}

impl From<Vec<Buffer>> for Memory {
    #[inline]
    fn from(buffers: Vec<Buffer>) -> Self {
        Self(Parts::Many(buffers))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Pool;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: RngSeed::Fixed(2), ..Default::default()
        })]

        #[test]
        fn a_scatter_list_acts_as_one_run_of_bytes(
            lens in prop::collection::vec(0..40usize, 0..8),
            from: prop::sample::Index,
            count: prop::sample::Index,
        ) {
            let pool = Pool::new(1 << 20).unwrap();
            let buffers: Vec<_> = lens.iter().map(|&len| pool.alloc(len).unwrap()).collect();
            let mut memory = Memory::from(buffers);
            let offset = from.index(memory.len() + 1);
            let data: Vec<u8> = (1..).take(count.index(memory.len() - offset + 1).min(250)).collect();
            let mut model = vec![0; memory.len()];
            model[offset..offset + data.len()].copy_from_slice(&data);

            memory.write_at(offset, data[..].into());

            let stored: Vec<u8> = memory.buffers().iter().flat_map(|b| b.to_vec()).collect();
            prop_assert_eq!(stored, model);
            let mut back = vec![0; data.len()];
            memory.read_at(offset, &mut back);
            prop_assert_eq!(&back, &data);
            let spans: Vec<_> = memory.spans(offset, data.len() as u32).collect();
            prop_assert_eq!(spans.iter().map(|s| s.len as usize).sum::<usize>(), data.len());
            let view = memory.contiguous(offset, data.len()).map(RawBytes::to_vec);
            prop_assert_eq!(view, (spans.len() <= 1).then_some(data));
        }
    }
}
