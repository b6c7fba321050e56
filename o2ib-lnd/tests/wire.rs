//! The codec against a kernel's own bytes, the other byte order, and damage.

use std::collections::BTreeMap;

use ulnet_core::header::Kind;
use ulnet_o2ib::wire::{self, Body, Frame, Params, Reason, Reject};
use ulnet_testkit::capture::{Action, conversation};
use ulnet_testkit::dialect::Dialect;

/// Decodes both layers, and returns the message's name and its bytes encoded again.
fn round_trip(bytes: &[u8]) -> Option<(String, Vec<u8>)> {
    let frame = Frame::decode(bytes.into()).ok()?;
    let name = |text: String| text.split([' ', '(']).next().unwrap().to_string();
    let lnet = |kind: Kind| name(format!("{kind:?}"));
    if frame.is_immediate() {
        let (header, payload) = frame.immediate().ok()?;
        let head = wire::encode_immediate(&frame.envelope, frame.credits, &header);
        let again = [&head[..], &payload.to_vec()].concat();
        return Some((format!("Immediate {}", lnet(header.kind)), again));
    }
    let (body, mut again) = (frame.body().ok()?, Vec::new());
    wire::encode(&frame.envelope, frame.credits, &body, &mut again);
    Some((name(format!("{body:?}")), again))
}

fn captured_messages() -> Vec<Vec<u8>> {
    let message = |(_, action)| match action {
        Action::Connect(bytes) | Action::Send(bytes) => Some(bytes),
        Action::Accept(padded) => Some(padded[..56].to_vec()),
        Action::Write(_) => None,
    };
    conversation().into_iter().filter_map(message).collect()
}

#[test]
fn every_captured_message_encodes_back_to_the_same_bytes() {
    let mut seen = BTreeMap::new();
    for (number, bytes) in captured_messages().iter().enumerate() {
        let (name, again) = round_trip(bytes).unwrap_or_else(|| panic!("message {number}"));
        assert_eq!(&again, bytes, "message {number}: {name}");
        *seen.entry(name).or_insert(0) += 1;
    }
    let seen: Vec<_> = seen.iter().map(|(name, &n)| (name.as_str(), n)).collect();
    // tshark counts 58 SENDs in the capture; the handshake makes 60.
    let expected = [
        ("ConnAck", 1),
        ("ConnReq", 1),
        ("GetDone", 1),
        ("GetReq", 1),
        ("Immediate Ack", 2),
        ("Immediate Get", 7),
        ("Immediate Put", 36),
        ("Immediate Reply", 7),
        ("Noop", 1),
        ("PutAck", 1),
        ("PutDone", 1),
        ("PutReq", 1),
    ];
    assert_eq!(seen, expected);
}

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.bytes().filter(u8::is_ascii_hexdigit).collect();
    let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).unwrap(), 16).unwrap();
    digits.chunks(2).map(byte).collect()
}

const CONNREQ: &str = "911be90b1200c000 3800000000000000 010200c000000500 0100000000000000
                       020200c000000500 0000000000000000 0800010100100000";

#[test]
fn a_checksum_of_either_signedness_is_accepted_and_no_other() {
    let with = |checksum: u32| {
        let mut bytes = hex(CONNREQ);
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
        Frame::decode(bytes[..].into()).is_ok()
    };
    assert_eq!(
        [0, 0x4b46_017a, 0xfcc6_117a, 0x4b46_017b].map(with),
        [true, true, true, false]
    );
}

fn swap_fields(bytes: &mut [u8], fields: &[(usize, usize)]) {
    for &(at, width) in fields {
        bytes[at..at + width].reverse();
    }
}

/// Cookies and the LNet header are the same in both orders.
#[test]
fn the_other_byte_order_means_the_same() {
    let dialect = Dialect {
        swapped: true,
        checksum: None,
    };
    for native in captured_messages() {
        let other = dialect.translate(native.clone());
        assert_ne!(other, native);
        assert_eq!(round_trip(&other).unwrap().1, native);
    }
}

#[test]
fn a_reject_has_the_kernels_layout_in_either_order() {
    let mut bytes = hex("911be90b 1200 07 00 0500000000000000 0800 0101 00100000");
    let reject = Reject {
        version: 0x12,
        reason: Reason::DEPTH,
        incarnation: 5,
        limits: Params {
            depth: 8,
            max_frags: 257,
            message_bytes: 4096,
        },
    };
    assert_eq!(reject.encode()[..], bytes);
    swap_fields(
        &mut bytes,
        &[(0, 4), (4, 2), (8, 8), (16, 2), (18, 2), (20, 4)],
    );
    bytes.resize(148, 0);
    assert_eq!(Reject::decode(&bytes), Some(reject));
    assert_eq!(Reject::decode(&bytes[..23]), None);
}

#[test]
fn a_message_cut_anywhere_is_malformed_even_if_its_length_agrees() {
    for whole in captured_messages() {
        for len in 0..whole.len() {
            let mut cut = whole[..len].to_vec();
            assert!(round_trip(&cut).is_none());
            if let Some(stated) = cut.get_mut(8..12) {
                stated.copy_from_slice(&(len as u32).to_le_bytes());
                assert!(round_trip(&cut).is_none(), "{len} of {whole:x?}");
            }
        }
    }
}

#[test]
fn an_rdma_descriptor_has_1_to_257_fragments() {
    let mut messages = captured_messages().into_iter();
    let put_ack = messages.find(|bytes| bytes[6] == 0xd4).unwrap();
    for (count, valid) in [
        (0, false),
        (1, true),
        (257, true),
        (258, false),
        (!0, false),
    ] {
        let mut bytes = put_ack.clone();
        bytes.resize(4096, 0);
        bytes[8..12].copy_from_slice(&4096u32.to_le_bytes());
        bytes[68..72].copy_from_slice(&u32::to_le_bytes(count));
        let body = Frame::decode(bytes[..].into()).unwrap().body();
        assert_eq!(matches!(body, Ok(Body::PutAck { .. })), valid, "{count}");
    }
}

#[test]
fn whatever_damaged_bytes_decode_to_is_stable() {
    let (messages, mut rng) = (captured_messages(), fastrand::Rng::with_seed(4));
    let mut decoded = 0;
    for _ in 0..50_000 {
        let mut bytes = messages[rng.usize(..messages.len())].clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len().min(160));
            bytes[at] = rng.u8(..);
        }
        if let Some((_, again)) = round_trip(&bytes) {
            assert_eq!(round_trip(&again).unwrap().1, again);
            decoded += 1;
        }
    }
    assert!((1000..49_000).contains(&decoded), "{decoded}");
}
