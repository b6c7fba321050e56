//! Data that depends on offset and transfer, so that misplaced or stale bytes show.

use ulnet_memory::Memory;

/// What a sink holds before a transfer. No data byte has this value.
pub const POISON: u8 = 0xff;

/// The first `len` bytes of transfer number `transfer`.
pub fn data(transfer: u64, len: usize) -> Vec<u8> {
    let word = |index: u64| {
        let mixed = (index ^ transfer << 32).wrapping_add(1);
        let mixed = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((mixed ^ mixed >> 29) & 0x7f7f_7f7f_7f7f_7f7f).to_le_bytes()
    };
    let mut bytes = vec![0; len.next_multiple_of(8)];
    for (index, chunk) in (0..).zip(bytes.chunks_exact_mut(8)) {
        chunk.copy_from_slice(&word(index));
    }
    bytes.truncate(len);
    bytes
}

/// Fills memory with a transfer's data.
pub fn fill(memory: &mut Memory, transfer: u64) {
    store(memory, &data(transfer, memory.len()));
}

/// Fills memory from the start of `bytes`.
pub fn store(memory: &mut Memory, mut bytes: &[u8]) {
    for buffer in memory.buffers_mut() {
        let (part, rest) = bytes.split_at(buffer.len());
        buffer.copy_from_slice(part);
        bytes = rest;
    }
}

/// Fills memory with [`POISON`].
pub fn poison(memory: &mut Memory) {
    let buffers = memory.buffers_mut().iter_mut();
    buffers.for_each(|buffer| buffer.fill(POISON));
}

/// A copy of all the bytes.
pub fn contents(memory: &Memory) -> Vec<u8> {
    let buffers: Vec<&[u8]> = memory.buffers().iter().map(|b| &b[..]).collect();
    buffers.concat()
}

/// Asserts that memory starts with `len` bytes of a transfer, and is still poisoned after them.
#[track_caller]
pub fn check(memory: &Memory, transfer: u64, len: usize) {
    let (mut expected, found) = (data(transfer, len), contents(memory));
    assert!(len <= found.len());
    expected.resize(found.len(), POISON);
    if found != expected {
        let wrong = found.iter().zip(&expected).position(|(a, b)| a != b);
        panic!("transfer {transfer} of {len} bytes is wrong at {wrong:?}");
    }
}
