use std::ops::{Index, IndexMut};

/// What an LND keeps beside small indices that something else chooses.
#[derive(Debug)]
pub struct Table<T>(Vec<Option<T>>, usize);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new(), 0)
    }
}

impl<T> Table<T> {
    /// Panics if the index is in use.
    pub fn insert(&mut self, index: u32, value: T) {
        if index as usize >= self.0.len() {
            self.0.resize_with(index as usize + 1, || None);
        }
        let old = self.0[index as usize].replace(value);
        assert!(old.is_none(), "index {index} is in use");
        self.1 += 1;
    }

    /// How many indices are in use.
    pub fn count(&self) -> usize {
        self.1
    }

    /// Takes the value out, if there is one.
    pub fn remove(&mut self, index: u32) -> Option<T> {
        self.0
            .get_mut(index as usize)?
            .take()
            .inspect(|_| self.1 -= 1)
    }

    /// The value, if the index is in use.
    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.0.get(index as usize)?.as_ref()
    }

    /// The same, to change.
    #[inline]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.0.get_mut(index as usize)?.as_mut()
    }

    /// Each index in use, with its value.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..)
            .zip(&self.0)
            .filter_map(|(i, v)| Some((i, v.as_ref()?)))
    }

    /// The indices in use now.
    pub fn keys(&self) -> Vec<u32> {
        self.iter().map(|(index, _)| index).collect()
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the index is in use")
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("the index is in use")
    }
}
