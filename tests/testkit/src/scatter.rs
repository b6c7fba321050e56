//! Scatter lists in shuffled pages that do not touch, with guard bytes all round.

use ulnet_memory::{Buffer, Memory};

use crate::pattern::POISON;

const PAGE: usize = 4096;

/// What lies around and between the fragments of a list.
#[derive(Debug)]
pub struct Guards(Vec<Buffer>);

impl Guards {
    /// Asserts that nothing has written to them.
    #[track_caller]
    pub fn check(&self) {
        let is_intact = |guard: &Buffer| guard.iter().all(|&byte| byte == POISON);
        assert!(self.0.iter().all(is_intact), "a guard was overwritten");
    }
}

/// Lengths from a layout like `3584,4096x255`.
pub fn lens(layout: &str) -> Vec<usize> {
    let layout =
        ulnet_o2ib::fragments::Layout::parse(layout, |len| Ok(len.parse().unwrap())).unwrap();
    layout.fragments().iter().map(|&len| len as usize).collect()
}

/// Poisoned fragments of these lengths, cut from one buffer that `make` gives. As in a page list,
/// the first of several ends with a page, and the others start with one.
pub fn pages(lens: &[usize], seed: u64, make: impl FnOnce(usize) -> Buffer) -> (Memory, Guards) {
    let offset = |index: usize| match index {
        0 if lens.len() > 1 => lens[0].wrapping_neg() % PAGE,
        _ => 0,
    };
    let place = |index| (PAGE + offset(index), lens[index]);
    let places: Vec<_> = (0..lens.len()).map(place).collect();
    cut(&places, PAGE, Some(seed), make)
}

/// Poisoned fragments, each given as the gap before it and its length. The gap counts from the
/// next multiple of `alignment`. With a `seed`, their order in memory is shuffled.
pub fn cut(
    places: &[(usize, usize)],
    alignment: usize,
    seed: Option<u64>,
    make: impl FnOnce(usize) -> Buffer,
) -> (Memory, Guards) {
    let room = |&(gap, len): &(usize, usize)| (gap + len).next_multiple_of(alignment);
    let mut rest = make(places.iter().map(room).sum::<usize>() + 2 * PAGE);
    rest.fill(POISON);
    let mut order: Vec<_> = (0..places.len()).collect();
    if let Some(seed) = seed {
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
    }
    let (mut fragments, mut guards) = (Vec::new(), Vec::new());
    for index in order {
        let (gap, len) = places[index];
        let gap = gap + rest.as_ptr().align_offset(alignment);
        let mut take = |len| {
            let after = rest.split_off(len);
            std::mem::replace(&mut rest, after)
        };
        guards.extend((gap > 0).then(|| take(gap)));
        fragments.push((index, take(len)));
    }
    guards.push(rest);
    fragments.sort_by_key(|(index, _)| *index);
    let fragments: Vec<_> = fragments.into_iter().map(|(_, buffer)| buffer).collect();
    (fragments.into(), Guards(guards))
}
