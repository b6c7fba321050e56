//! The fuzzer's bytes as choices. Near misses reach further than noise, so they are the likelier.

/// Gives zeroes once it is used up.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let (first, rest) = self.0.split_at(most.min(self.0.len()));
        self.0 = rest;
        first
    }

    pub fn byte(&mut self) -> u8 {
        self.bytes(1).first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        let high = if limit > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % limit
    }

    pub fn one_in(&mut self, cases: usize) -> bool {
        self.below(cases) == cases - 1
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// One of the last few.
    pub fn recent<T: Clone>(&mut self, history: &[T]) -> Option<T> {
        let last = &history[history.len().saturating_sub(3)..];
        (!last.is_empty()).then(|| self.pick(last))
    }

    /// Small, next to a power of two, or anything.
    pub fn number(&mut self) -> u64 {
        match self.below(8) {
            0..4 => self.below(4) as u64,
            4 => self.byte().into(),
            5 => 1 << self.below(64),
            6 => u64::MAX >> self.below(64),
            _ => u64::from_le_bytes([(); 8].map(|()| self.byte())),
        }
    }

    /// Mostly leaves a message as it is.
    pub fn damage(&mut self, message: &mut Vec<u8>) {
        while !message.is_empty() && self.one_in(12) {
            let at = self.below(message.len().min(256));
            match self.below(6) {
                0 => message.truncate(at),
                1 | 2 => message[at] = self.byte(),
                _ => {
                    let word = (self.number() as u32).to_le_bytes();
                    (message[at & !3..].iter_mut().zip(word)).for_each(|(old, new)| *old = new);
                }
            }
        }
    }
}
