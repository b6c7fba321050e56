//! Cuts memory into MDs without a copy, and puts it together again.

use std::mem;

use smallvec::{SmallVec, smallvec};
use ulnet::{Buffer, Error, ErrorKind, MAX_FRAGMENTS, Memory};

use crate::error::{invalid, within};
use crate::{MAX_BULK, PAGE};

/// The memory of one LNet message, or of one piece of a split call.
#[derive(Debug)]
pub(crate) struct Md {
    /// Empty while the node has it.
    pub(crate) memory: Memory,
    pub(crate) len: usize,
    /// Its first buffer was split from the last one of the MD before.
    continues: bool,
}

pub(crate) type Mds = SmallVec<[Md; 1]>;

/// The length of memory that a user offers.
pub(crate) fn checked_len(memory: &Memory) -> Result<usize, Error> {
    if let Some(index) = memory.buffers().iter().position(|buffer| buffer.is_empty()) {
        return Err(invalid(format_args!(
            "buffer {index} of the bulk memory is empty"
        )));
    }
    let len = memory.len();
    within("the bulk length", len, 0..=MAX_BULK).map(|()| len)
}

/// Where in its page a buffer starts. As in the LND, the address of one that fits in a page is the
/// allocator's accident, and does not count.
fn page_offset(buffer: &Buffer) -> usize {
    if buffer.len() <= PAGE {
        buffer.range().start % PAGE
    } else {
        buffer.as_ptr().addr() % PAGE
    }
}

fn pages(buffer: &Buffer) -> usize {
    (page_offset(buffer) + buffer.len()).div_ceil(PAGE)
}

/// The cut of the side that offers: after every 256 pages.
pub(crate) fn by_pages(memory: Memory) -> Mds {
    if memory.buffers().iter().map(pages).sum::<usize>() <= MAX_FRAGMENTS {
        return whole(memory);
    }
    let mut done = 0;
    cut(memory, |buffer| {
        let room = MAX_FRAGMENTS - done % MAX_FRAGMENTS;
        done += pages(buffer).min(room);
        (pages(buffer) >= room).then(|| room * PAGE - page_offset(buffer))
    })
}

/// A cut after each of `lengths`, which must cover the memory.
pub(crate) fn by_lengths(memory: Memory, mut lengths: impl Iterator<Item = usize>) -> Mds {
    let mut room = lengths.next().unwrap_or(0);
    if memory.len() <= room {
        return whole(memory);
    }
    cut(memory, |buffer| {
        if buffer.len() < room {
            room -= buffer.len();
            return None;
        }
        Some(mem::replace(&mut room, lengths.next().unwrap_or(0)))
    })
}

fn whole(memory: Memory) -> Mds {
    match memory.len() {
        0 => Mds::new(),
        len => smallvec![Md {
            memory,
            len,
            continues: false
        }],
    }
}

/// `end` says after how many of a buffer's bytes, at most, the MD is full; or that it is not yet.
fn cut(memory: Memory, mut end: impl FnMut(&Buffer) -> Option<usize>) -> Mds {
    let (mut mds, mut open, mut continues) = (Mds::new(), Vec::new(), false);
    let mut close = |memory: Memory, continues| {
        mds.push(Md {
            len: memory.len(),
            memory,
            continues,
        });
    };
    for buffer in memory.into_buffers() {
        let mut rest = Some(buffer);
        while let Some(mut buffer) = rest.take() {
            let Some(at) = end(&buffer) else {
                open.push(buffer);
                break;
            };
            rest = (at < buffer.len()).then(|| buffer.split_off(at));
            let memory = if open.is_empty() {
                buffer.into()
            } else {
                open.push(buffer);
                mem::take(&mut open).into()
            };
            close(memory, mem::replace(&mut continues, rest.is_some()));
        }
    }
    if !open.is_empty() {
        close(open.into(), continues);
    }
    mds
}

/// The buffers that were cut, less any that a device would not let go of.
pub(crate) fn join(mut mds: Mds) -> Memory {
    if mds.len() == 1 {
        return mds.remove(0).memory;
    }
    let mut all: Vec<Buffer> = Vec::new();
    for md in mds {
        let mut add = |index, buffer| {
            let apart = match all.last_mut().filter(|_| md.continues && index == 0) {
                Some(last) => last.unsplit(buffer).err(),
                None => Some(buffer),
            };
            all.extend(apart);
        };
        match md.memory.into_buffer() {
            Ok(buffer) => add(0, buffer),
            Err(list) => (list.into_buffers().into_iter().enumerate())
                .for_each(|(index, buffer)| add(index, buffer)),
        }
    }
    all.into()
}

/// Copies buffers into as many bytes.
pub(crate) fn gather(buffers: &[Buffer], mut target: &mut [u8]) {
    for buffer in buffers {
        let share = target.split_off_mut(..buffer.len());
        share.expect("it is as long").copy_from_slice(buffer);
    }
}

/// Copies bytes into buffers that are as long.
pub(crate) fn scatter(mut source: &[u8], buffers: &mut [Buffer]) {
    for buffer in buffers {
        let share = source.split_off(..buffer.len());
        buffer.copy_from_slice(share.expect("it is as long"));
    }
}

#[cold]
pub(crate) fn leaked() -> Error {
    let text = "a device would not let go of the memory, which is lost";
    Error::new(ErrorKind::Unavailable, text)
}

#[cfg(test)]
mod tests {
    use ulnet::Node;

    use super::*;

    fn lengths(start: usize, end: usize, cut: impl FnOnce(Memory) -> Mds) -> Vec<usize> {
        let mut buffer = Node::builder().build().unwrap().buffer(end).unwrap();
        buffer.set_range(start..end);
        let mds = cut(buffer.into());
        let lengths = mds.iter().map(|md| md.len).collect();
        assert_eq!(join(mds).into_buffer().unwrap().range(), start..end);
        lengths
    }

    #[test]
    fn an_md_ends_after_256_pages_and_a_piece_after_its_bytes() {
        const MIB: usize = 1 << 20;
        assert_eq!(lengths(0, MIB, by_pages), [MIB]);
        assert_eq!(lengths(512, MIB + 512, by_pages), [MIB - 512, 512]);
        let pieces = |memory| by_lengths(memory, std::iter::repeat(PAGE));
        assert_eq!(lengths(1, 3 * PAGE - 1, pieces), [PAGE, PAGE, PAGE - 2]);
    }
}
