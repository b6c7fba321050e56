//! The ways in which kernels write the same o2ib message.

/// What a kernel's C `char` is, which its checksums depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Char {
    /// As on x86 before Linux 6.2.
    Signed,
    /// As on ARM and POWER.
    Unsigned,
}

/// By default, this host's byte order and no checksum.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dialect {
    /// The other byte order.
    pub swapped: bool,
    /// `cksum=1`.
    pub checksum: Option<Char>,
}

impl Dialect {
    /// Rewrites a message that this host has encoded.
    pub fn translate(self, mut message: Vec<u8>) -> Vec<u8> {
        if self.swapped {
            for (at, width) in numbers(&message) {
                message[at..at + width].reverse();
            }
        }
        if let Some(char) = self.checksum {
            let sum = message.iter().fold(0u32, |sum, &byte| {
                sum.rotate_left(1).wrapping_add(match char {
                    Char::Signed => byte as i8 as u32,
                    Char::Unsigned => byte.into(),
                })
            });
            message[12..16].copy_from_slice(&self.bytes(sum.max(1).to_ne_bytes()));
        }
        message
    }

    /// Puts a number's native bytes in this dialect's order.
    pub fn bytes<const N: usize>(self, mut native: [u8; N]) -> [u8; N] {
        if self.swapped {
            native.reverse();
        }
        native
    }
}

/// The offset and width of each field in the sender's order. Cookies and LNet's header are not.
fn numbers(message: &[u8]) -> Vec<(usize, usize)> {
    let descriptor = |at: usize| {
        let fragments = (at + 8..message.len()).step_by(12);
        let fields = fragments.flat_map(|at| [(at, 4), (at + 4, 8)]);
        fields.chain([(at, 4), (at + 4, 4)]).collect()
    };
    let mut fields = match message[6] {
        0xc0 | 0xc1 => vec![(48, 2), (50, 2), (52, 4)],
        0xd3 | 0xd5 | 0xd7 => vec![(56, 4)],
        0xd4 => descriptor(64),
        0xd6 => descriptor(128),
        _ => vec![],
    };
    fields.extend([(0, 4), (4, 2), (8, 4), (16, 8), (24, 8), (32, 8), (40, 8)]);
    fields
}
