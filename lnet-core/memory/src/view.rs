//! Reading memory that another thread's engine has.

use crate::{Buffer, InFlight, Memory};

/// A way to copy bytes out of [`Memory`] that has been handed to another worker.
///
/// It keeps the bytes mapped, and so keeps adopted memory from its owner. Like a peer on shared
/// memory it does not keep them unchanged, and makes no reference to them.
#[derive(Debug)]
pub struct View(Memory);

impl View {
    /// A view of all the bytes in use.
    pub fn of(memory: &Memory) -> Self {
        // SAFETY: they never leave the view, which only copies from them.
        let duplicate = |buffer: &Buffer| unsafe { buffer.duplicate() };
        Self(match memory.buffers() {
            [buffer] => duplicate(buffer).into(),
            buffers => Vec::from_iter(buffers.iter().map(duplicate)).into(),
        })
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As [`InFlight::read_at`].
    pub fn read_at(&self, offset: usize, target: &mut [u8]) {
        self.0.read_at(offset, target);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pool;

    #[test]
    fn a_view_frees_nothing_and_keeps_adopted_memory_alive() {
        let pool = Pool::new(4096).unwrap();
        let (own, mut adopted) = (pool.alloc(2).unwrap(), pool.adopt(vec![1u8, 2, 3]).unwrap());
        adopted.set_range(1..3);
        let memory = Memory::from(vec![own, adopted]);
        drop(View::of(&memory));
        assert_eq!((pool.in_use(), pool.endings()), (64, 0));

        let (view, mut bytes) = (View::of(&memory), [9; 4]);
        drop(memory);
        view.read_at(0, &mut bytes);
        assert_eq!((bytes, pool.in_use(), pool.endings()), ([0, 0, 2, 3], 0, 0));
        drop(view);
        assert_eq!(pool.endings(), 1);
    }
}
