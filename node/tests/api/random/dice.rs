//! Choices that follow from a seed.

use ulnet::MAX_PAYLOAD;

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % bound
    }

    pub fn one_in(&mut self, chances: u64) -> bool {
        self.below(chances) == 0
    }

    pub fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.below(N as u64) as usize]
    }

    /// The lengths of a scatter list, which gather round the limits.
    pub fn shape(&mut self) -> Vec<usize> {
        if self.one_in(300) {
            return vec![MAX_PAYLOAD + self.pick([0, 0, 1])];
        }
        let buffers = self.pick([0, 1, 1, 1, 1, 1, 1, 2, 3, 20]);
        let len = |_| {
            let any = self.below(12_000 / buffers) as usize;
            self.pick([0, 1, 160, 3976, 3977, any, any])
        };
        (0..buffers).map(len).collect()
    }
}
