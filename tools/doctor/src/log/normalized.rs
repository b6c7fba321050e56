//! Text in lower case and without its spaces, in which a message reads the same however it was wrapped.

use std::ops::Range;

/// What each byte becomes, or 0 if it is dropped. Mail curls apostrophes, so they go too.
static FOLDED: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = b'!';
    while byte <= b'~' {
        if byte != b'\'' {
            table[byte as usize] = byte.to_ascii_lowercase();
        }
        byte += 1;
    }
    table
};

pub(super) fn normalize(text: &str) -> Vec<u8> {
    let folded = text.bytes().map(|byte| FOLDED[usize::from(byte)]);
    folded.filter(|&byte| byte != 0).collect()
}

#[derive(Default)]
pub(super) struct Normalized {
    pub(super) text: Vec<u8>,
    /// Where each byte is in the original.
    pub(super) origins: Vec<u32>,
}

impl Normalized {
    pub(super) fn fill(&mut self, original: &[u8]) {
        self.text.resize(original.len(), 0);
        self.origins.resize(original.len(), 0);
        let (text, origins, mut len) = (&mut self.text[..], &mut self.origins[..], 0);
        for (at, &byte) in original.iter().enumerate() {
            let folded = FOLDED[usize::from(byte)];
            (text[len], origins[len]) = (folded, at as u32);
            len += usize::from(folded != 0);
        }
        self.text.truncate(len);
        self.origins.truncate(len);
    }

    pub(super) fn origin(&self, at: usize) -> usize {
        self.origins[at] as usize
    }

    /// What became of `range` of the original, which has the byte that is now `inside`.
    pub(super) fn part(&self, range: Range<usize>, inside: usize) -> Range<usize> {
        let low = inside.saturating_sub(range.len());
        let near = &self.origins[low..self.origins.len().min(inside + range.len())];
        let find = |place| low + near.partition_point(|&origin| (origin as usize) < place);
        find(range.start)..find(range.end)
    }
}
