//! A stack of things that are kept for reuse, which tells which of them are no longer needed.

use std::vec::Drain;

/// The top was used last, and may still be in a cache.
#[derive(Debug)]
pub struct Spares<T> {
    stack: Vec<T>,
    /// The lowest that the stack has been since the last sweep.
    unused: usize,
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self {
            stack: Vec::new(),
            unused: 0,
        }
    }
}

impl<T> Spares<T> {
    /// Keeps one.
    #[inline]
    pub fn push(&mut self, spare: T) {
        self.stack.push(spare);
    }

    /// Takes the one that was pushed last.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let spare = self.stack.pop();
        self.unused = self.unused.min(self.stack.len());
        spare
    }

    /// How many are kept.
    #[inline]
    pub fn len(&self) -> usize {
        self.stack.len()
    }

    /// Whether none is kept.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.stack.is_empty()
    }

    /// Removes those that have lain here since before the last sweep.
    pub fn sweep(&mut self) -> Drain<'_, T> {
        let unused = self.unused;
        self.unused = self.stack.len() - unused;
        self.stack.drain(..unused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_removes_what_was_not_needed_since_the_last() {
        let mut spares = Spares::default();
        (0..5).for_each(|number| spares.push(number));
        assert_eq!(spares.sweep().len(), 0);
        let used = [spares.pop(), spares.pop()].map(Option::unwrap);
        used.into_iter().for_each(|number| spares.push(number));
        assert_eq!(spares.sweep().as_slice(), [0, 1, 2]);
        assert_eq!(spares.sweep().as_slice(), [4, 3]);
        assert!(spares.is_empty());
    }
}
