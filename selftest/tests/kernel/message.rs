//! Selftest messages by their offsets, independently of the code under test.

use ulnet::Nid;

/// Offset, size and value.
pub type Field = (usize, usize, u64);

pub const TESTS: u32 = 50;
pub const FRAMEWORK: u32 = 51;
pub const REPLIES: u32 = 52;

pub const DEBUG: u64 = 0;
pub const MAKE: u64 = 1;
pub const REMOVE: u64 = 2;
pub const BATCH: u64 = 3;
pub const ADD_TEST: u64 = 4;
pub const STAT: u64 = 5;
pub const JOIN: u64 = 6;
pub const BRW: u64 = 11;
pub const PING: u64 = 12;

pub const ENOENT: u64 = 2;
pub const ESRCH: u64 = 3;
pub const ENOMEM: u64 = 12;
pub const EBUSY: u64 = 16;
pub const EEXIST: u64 = 17;
pub const EINVAL: u64 = 22;
pub const EPROTO: u64 = 71;

pub const NO_SESSION: u64 = u64::MAX;
pub const PATTERN: [u8; 8] = 0xeeb0_eeb1_eeb2_eeb3_u64.to_le_bytes();

pub fn request_type(service: u64) -> u64 {
    [10, 0, 2, 4, 8, 6, 16, 0, 0, 0, 0, 12, 14][service as usize]
}

/// Later fields overwrite earlier ones.
pub fn message(swapped: bool, kind: u64, fields: &[Field]) -> Vec<u8> {
    let mut bytes = vec![0; 160];
    for &field in [(0, 4, 0xeeb0_f00d), (4, 4, 1), (8, 4, kind), (20, 4, 1)]
        .iter()
        .chain(fields)
    {
        set(&mut bytes, field);
        if swapped {
            bytes[field.0..][..field.1].reverse();
        }
    }
    bytes
}

pub fn set(bytes: &mut [u8], (at, size, value): Field) {
    bytes[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
}

pub fn get(bytes: &[u8], at: usize, size: usize) -> u64 {
    (bytes[at..at + size].iter().rev()).fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub fn status(reply: &[u8]) -> u64 {
    get(reply, 24, 4)
}

/// The reply of a node in the request's session.
pub fn accept(service: u64, request: &[u8], fields: &[Field]) -> Vec<u8> {
    let at = if service == ADD_TEST { 40 } else { 32 };
    let sid = [
        (28, 8, get(request, at, 8)),
        (36, 8, get(request, at + 8, 8)),
    ];
    message(false, request_type(service) + 1, &[&sid, fields].concat())
}

/// A list of one destination.
pub fn list(swapped: bool, nid: Nid) -> Vec<u8> {
    if swapped {
        [&nid.to_wire().to_be_bytes()[..], &12345_u32.to_be_bytes()].concat()
    } else {
        [&nid.to_wire().to_le_bytes()[..], &12345_u32.to_le_bytes()].concat()
    }
}
