//! Messages as the manual spells them, for tests that play a client or a server.

pub const ABANDON: u8 = 3;
pub const HELLO: u8 = 4;
pub const MALFORMED: u8 = 2;
pub const OFFERED: u8 = 7;
const WELCOME: u8 = 13;

pub fn reply(version: u8, status: u8, moved: u32) -> Vec<u8> {
    [
        *b"uRPC",
        [version, status, 0, 0],
        [0; 4],
        moved.to_le_bytes(),
    ]
    .concat()
}

pub fn welcome() -> Vec<u8> {
    [reply(2, WELCOME, 0), 64u64.to_le_bytes().to_vec()].concat()
}

/// The header data of a request's reply.
pub fn tag(request: &[u8]) -> u64 {
    u64::from_le_bytes(request[8..16].try_into().unwrap()) & ((1 << 48) - 1)
}

/// The match bits of a request's first MD.
pub fn bulk_bits(request: &[u8]) -> u64 {
    u64::from_le_bytes(request[request.len() - 26..][..8].try_into().unwrap())
}
