use super::*;
use crate::message::Message;

/// Offset, size and value.
type Field = (usize, usize, u64);

const BRW: Brw = Brw {
    bulk_id: 0x1112_1314_1516_1718,
    direction: Direction::Write,
    len: 8192,
    check: Check::Full,
    seed: None,
};
const REPLY_ID: u64 = 0x0102_0304_0506_0708;
const BRW_FIELDS: [Field; 6] = [
    (8, 4, 12),
    (24, 8, REPLY_ID),
    (32, 8, BRW.bulk_id),
    (40, 4, 2),
    (44, 4, 8192),
    (48, 4, 3),
];
const PING_FIELDS: [Field; 6] = [
    (8, 4, 14),
    (24, 8, REPLY_ID),
    (32, 4, 0xbabe_face),
    (36, 4, 77),
    (40, 8, 1_700_000_000),
    (48, 8, 999),
];

/// Later fields overwrite earlier ones.
fn message(swapped: bool, fields: &[Field]) -> Message {
    let mut bytes = [0; 160];
    for &(at, size, value) in [(0, 4, 0xeeb0_f00d), (4, 4, 1), (20, 4, 1)]
        .iter()
        .chain(fields)
    {
        bytes[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
        if swapped != cfg!(target_endian = "big") {
            bytes[at..at + size].reverse();
        }
    }
    bytes
}

fn encoded(encode: impl FnOnce(&mut [u8])) -> Message {
    let mut bytes = [0xff; 160];
    encode(&mut bytes);
    bytes
}

#[test]
fn requests_have_the_kernels_layout_and_nothing_more() {
    let brw = encoded(|bytes| BRW.encode(REPLY_ID, bytes));
    assert_eq!(brw, message(false, &BRW_FIELDS));
    let time = Duration::new(1_700_000_000, 999);
    let ping = encoded(|bytes| encode_ping(REPLY_ID, 77, time, bytes));
    assert_eq!(ping, message(false, &PING_FIELDS));
}

#[test]
fn requests_in_either_byte_order_get_the_kernels_replies() {
    for swapped in [false, true] {
        let brw = Request::decode(Service::Brw, &message(swapped, &BRW_FIELDS)).unwrap();
        assert_eq!((brw.reply_id, brw.swapped), (REPLY_ID, swapped));
        assert_eq!(brw.bulk, Ok(BRW));
        let reply = encoded(|bytes| brw.encode_reply(74, Some("not for a kernel"), bytes));
        assert_eq!(reply, message(false, &[(8, 4, 13), (24, 4, 74)]));

        let ping = Request::decode(Service::Ping, &message(swapped, &PING_FIELDS)).unwrap();
        let fields = [(8, 4, 15), (28, 4, 0xbabe_face), (32, 4, 77)];
        let reply = encoded(|bytes| ping.encode_reply(0, None, bytes));
        assert_eq!(reply, message(false, &fields));
        let reply = message(swapped, &fields);
        assert!(Reply::decode(Service::Brw, &reply).is_none());
        let reply = Reply::decode(Service::Ping, &reply).unwrap();
        assert!(reply.answers_ping(77) && !reply.answers_ping(78));
    }
}

#[test]
fn a_bad_request_gets_a_status_or_no_reply() {
    let answer = |service, base: &[Field], changes: &[Field]| {
        let bytes = message(false, &[base, changes].concat());
        Request::decode(service, &bytes).map(|request| request.bulk.err())
    };
    let brw = |changes: &[Field]| answer(Service::Brw, &BRW_FIELDS, changes);
    let lengths = [0, 4097, (1 << 20) + 8].map(|len| (44, 4, len));
    for change in [(40, 4, 0), (40, 4, 3), (48, 4, 0), (48, 4, 4)]
        .iter()
        .chain(&lengths)
    {
        assert_eq!(brw(&[*change]), Some(Some(22)), "{change:?}");
    }
    assert_eq!(brw(&[(20, 4, 0)]), Some(None));
    assert_eq!(brw(&[(20, 4, 0), (44, 4, 1024)]), Some(Some(22)));
    assert_eq!(brw(&[(20, 4, 3)]), Some(Some(71)));
    assert_eq!(brw(&[(4, 4, 2)]), Some(Some(71)));
    assert_eq!(brw(&[(0, 4, 0xeeb0_f00e)]), None);
    assert_eq!(brw(&[(8, 4, 14)]), None);
    assert_eq!(answer(Service::Ping, &PING_FIELDS, &[(32, 4, 0)]), None);
    let whole = message(false, &BRW_FIELDS);
    assert_eq!(Request::decode(Service::Brw, &whole[..159]), None);
}

#[test]
fn a_seed_uses_only_bytes_that_the_kernel_leaves_unused() {
    let seed = Some(5);
    let bytes = encoded(|bytes| Brw { seed, ..BRW }.encode(REPLY_ID, bytes));
    assert_eq!(bytes[..52], message(false, &BRW_FIELDS)[..52]);
    let request = Request::decode(Service::Brw, &bytes).unwrap();
    assert_eq!(request.bulk.unwrap().seed, seed);
}
