//! A queue of large values that builds each in its place.
//!
//! `VecDeque` is handed a finished value, and the compiler often moves that with a call to `memcpy`. Reading
//! it back in wider pieces than it was stored in then waits for every earlier store to reach the cache.

use std::fmt;
use std::mem::MaybeUninit;

const FIRST_CAPACITY: usize = 4;

/// First in, first out.
pub struct Ring<T> {
    /// A power of two, or none. Those from `head` up to `tail`, modulo their number, have values.
    places: Box<[MaybeUninit<T>]>,
    head: usize,
    tail: usize,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self {
            places: Box::default(),
            head: 0,
            tail: 0,
        }
    }
}

impl<T> Ring<T> {
    /// With room for at least that many.
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            places: Box::new_uninit_slice(capacity.next_power_of_two()),
            head: 0,
            tail: 0,
        }
    }

    /// The number of values.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.tail.wrapping_sub(self.head)
    }

    /// Whether there are none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.tail == self.head
    }

    /// How many it can hold before it allocates.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.places.len()
    }

    #[inline(always)]
    fn index(&self, position: usize) -> usize {
        position & self.places.len().wrapping_sub(1)
    }

    /// # Safety
    /// It has some capacity.
    #[inline(always)]
    unsafe fn place(&mut self, position: usize) -> &mut MaybeUninit<T> {
        let index = self.index(position);
        // SAFETY: the index is masked by a length that is not zero.
        unsafe { self.places.get_unchecked_mut(index) }
    }

    /// Makes room for the newest. A value that is built only afterwards is built in its place.
    #[inline(always)]
    pub fn vacancy(&mut self) -> Vacancy<'_, T> {
        if self.len() == self.capacity() {
            self.grow();
        }
        Vacancy(self)
    }

    /// Doubles its capacity.
    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        let capacity = FIRST_CAPACITY.max(2 * self.capacity());
        let (mut places, len) = (Box::new_uninit_slice(capacity), self.len());
        for (place, value) in places.iter_mut().zip(std::iter::from_fn(|| self.pop())) {
            place.write(value);
        }
        (self.places, self.head, self.tail) = (places, 0, len);
    }

    /// Moves the oldest to another ring, for as long as `take` has a result, with which `convert` makes the new value.
    #[inline(always)]
    pub fn move_while<R, P>(
        &mut self,
        other: &mut Ring<P>,
        mut take: impl FnMut(&T) -> Option<R>,
        convert: impl Fn(T, R) -> P,
    ) {
        while other.capacity() - other.len() < self.len() {
            other.grow();
        }
        let (mask, other_mask) = (self.index(usize::MAX), other.index(usize::MAX));
        let (places, other_places) = (self.places.as_ptr(), other.places.as_mut_ptr());
        while !self.is_empty() {
            let head = self.head;
            // SAFETY: that place has a value until the head passes it, and the other ring has room.
            unsafe {
                let oldest = places.add(head & mask).cast::<T>();
                let Some(result) = take(&*oldest) else {
                    return;
                };
                self.head = head.wrapping_add(1);
                let place = other_places.add(other.tail & other_mask).cast::<P>();
                place.write(convert(oldest.read(), result));
            }
            other.tail = other.tail.wrapping_add(1);
        }
    }

    /// Takes the oldest.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        let head = self.head;
        self.head = head.wrapping_add(1);
        // SAFETY: that place had a value, and no longer counts as having one.
        Some(unsafe { self.place(head).assume_init_read() })
    }

    /// The one that has `older` before it.
    #[inline(always)]
    pub fn get_mut(&mut self, older: usize) -> Option<&mut T> {
        // SAFETY: that place has a value.
        (older < self.len())
            .then(|| unsafe { self.place(self.head.wrapping_add(older)).assume_init_mut() })
    }

    /// Takes that one out. It costs as much as there are older or newer ones, whichever are fewer.
    pub fn remove(&mut self, older: usize) -> Option<T> {
        let newer = self.len().checked_sub(older + 1)?;
        let mut swap = |at: usize| {
            let at = self.head.wrapping_add(at);
            let (one, next) = (self.index(at), self.index(at.wrapping_add(1)));
            self.places.swap(one, next);
        };
        if older <= newer {
            (0..older).rev().for_each(swap);
            return self.pop();
        }
        (older..older + newer).for_each(&mut swap);
        self.tail = self.tail.wrapping_sub(1);
        // SAFETY: that place had a value, and no longer counts as having one.
        Some(unsafe { self.place(self.tail).assume_init_read() })
    }

    /// Oldest first, without the first `skipped`.
    pub fn iter_from(
        &self,
        skipped: usize,
    ) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        (skipped..self.len()).map(|older| {
            // SAFETY: that place has a value.
            unsafe { self.places[self.index(self.head.wrapping_add(older))].assume_init_ref() }
        })
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        self.iter_from(0)
    }

    /// Changes each.
    pub fn edit_all(&mut self, mut edit: impl FnMut(&mut T)) {
        (0..self.len()).for_each(|older| self.get_mut(older).into_iter().for_each(&mut edit));
    }
}

/// Room for one more value.
#[derive(Debug)]
pub struct Vacancy<'a, T>(&'a mut Ring<T>);

impl<T> Vacancy<'_, T> {
    /// Adds it.
    #[inline(always)]
    pub fn fill(self, value: T) {
        let tail = self.0.tail;
        // SAFETY: the ring has room.
        unsafe { self.0.place(tail) }.write(value);
        self.0.tail = tail.wrapping_add(1);
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

impl<T: fmt::Debug> fmt::Debug for Ring<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::rc::Rc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(4), ..Default::default()
        })]
        #[test]
        fn it_acts_as_a_queue_and_drops_each_value_once(
            steps in prop::collection::vec((0..9u8, 0..80usize), 0..600),
        ) {
            let (mut ring, mut model, owner) = (Ring::default(), VecDeque::new(), Rc::new(()));
            for (number, (step, index)) in steps.into_iter().enumerate() {
                match step {
                    0 => prop_assert_eq!(ring.pop(), model.pop_front()),
                    1 => prop_assert_eq!(ring.remove(index), model.remove(index)),
                    2 => prop_assert_eq!(ring.get_mut(index), model.get_mut(index)),
                    3 => {
                        let mut moved = Ring::default();
                        let is_taken = |one: &(usize, _)| one.0 + index < number;
                        ring.move_while(&mut moved, |one| is_taken(one).then_some(one.0), |_, number| number);
                        let taken = std::iter::from_fn(|| model.pop_front_if(|one| is_taken(one)));
                        prop_assert!(moved.iter().copied().eq(taken.map(|one| one.0)));
                    }
                    _ => {
                        ring.vacancy().fill((number, owner.clone()));
                        model.push_back((number, owner.clone()));
                    }
                }
                prop_assert!(ring.iter().eq(&model));
            }
            drop((ring, model));
            prop_assert_eq!(Rc::strong_count(&owner), 1);
        }
    }
}
