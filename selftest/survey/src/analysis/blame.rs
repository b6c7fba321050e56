//! Both ends of a slow link look slow. This tells the cause from its partners.

use std::collections::BTreeMap;

/// Whose fault it is that a suspect looks slow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blame<T> {
    Own,
    /// Its partners explain it, being slow with others too.
    Partner,
    /// Nothing tells it from this partner, as when they only talked to each other.
    Either(T),
}

/// Who talked to whom.
#[derive(Debug)]
pub(super) struct Partners<T>(BTreeMap<T, Vec<T>>);

impl<T: Copy + Ord> Partners<T> {
    pub fn new(pairs: impl Iterator<Item = (T, T)>) -> Self {
        let mut partners: BTreeMap<T, Vec<T>> = BTreeMap::new();
        for (one, other) in pairs {
            partners.entry(one).or_default().push(other);
            partners.entry(other).or_default().push(one);
        }
        for list in partners.values_mut() {
            list.sort_unstable();
            list.dedup();
        }
        Self(partners)
    }

    pub fn of(&self, end: T) -> &[T] {
        self.0.get(&end).map_or(&[], Vec::as_slice)
    }

    /// Prefers one fault to many: a server, rather than each of its clients.
    pub fn blame(&self, suspect: T, is_suspect: impl Fn(T) -> bool) -> Blame<T> {
        let partners = self.of(suspect);
        let explains = |&&other: &&T| is_suspect(other) && self.of(other).len() > partners.len();
        match partners {
            &[only] if self.of(only).len() == 1 => Blame::Either(only),
            _ if 2 * partners.iter().filter(explains).count() > partners.len() => Blame::Partner,
            _ => Blame::Own,
        }
    }
}
