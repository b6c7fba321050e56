//! The optional checksum of a message (Lustre: `kiblnd_cksum`). We verify it and never send one.

use ulnet_memory::RawBytes;

const FIELD: std::ops::Range<usize> = 12..16;

/// With FastReg, 2.15 and 2.17 sum their message buffer but send the payload from elsewhere
/// (Lustre: `kiblnd_send`). That cannot be told from damage, and other kernels refuse it too.
pub(super) const WRONG: &str =
    "a wrong checksum, as Lustre 2.15 and 2.17 do on most cards; set cksum=0 in its ko2iblnd";

/// The kernel adds C `char`s, so the sum depends on whether its `char` is signed. Both are right.
#[cold]
pub(super) fn is_valid(message: RawBytes<'_>, stated: u32) -> bool {
    let mut bytes = message.to_vec();
    bytes[FIELD].fill(0);
    let sum = |widen: fn(u8) -> u32| {
        let step = |sum: u32, &byte: &u8| sum.rotate_left(1).wrapping_add(widen(byte));
        bytes.iter().fold(0, step).max(1)
    };
    stated == sum(|byte| byte as i8 as u32) || stated == sum(u32::from)
}
