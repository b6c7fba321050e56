//! The codecs against a recording of two Lustre 2.17.0 kernels.

use ulnet_core::header::Header;
use ulnet_sock::wire::{ConnType, Frame, HEAD_BYTES, Hello, Order, Parsed, Request};
use ulnet_testkit::capture::{SELFTEST_TCP, tcp_streams};

fn hello(bytes: &[u8]) -> Hello {
    let Ok(Parsed::Whole(hello)) = Hello::parse(bytes) else {
        panic!("no hello: {bytes:?}");
    };
    assert_eq!(hello.encode(), bytes[..56]);
    hello
}

/// Returns the payloads' lengths.
fn frames(mut bytes: &[u8], source: &Hello) -> Vec<u32> {
    let mut lens = Vec::new();
    while let Some((fields, rest)) = bytes.split_first_chunk() {
        let frame = Frame::decode(fields, Order::Little).unwrap();
        if !frame.has_message {
            bytes = rest;
            continue;
        }
        let header = Header::decode(*rest.first_chunk().unwrap()).unwrap();
        assert_eq!(header.source, source.source);
        assert_eq!(Frame::head(&header, frame.request), bytes[..HEAD_BYTES]);
        lens.push(header.payload_len);
        bytes = &bytes[HEAD_BYTES + header.payload_len as usize..];
    }
    assert!(bytes.is_empty());
    lens
}

#[test]
fn what_two_kernels_said_is_read_and_written_alike() {
    let mut large = Vec::new();
    for [active, listener] in tcp_streams(SELFTEST_TCP) {
        let (asked, answer) = (hello(&active[16..]), hello(&listener));
        let request = Request(answer.source.nid());
        assert_eq!(Request::parse(&active).unwrap(), Parsed::Whole(request));
        assert_eq!(request.encode(), active[..16]);
        assert_eq!(answer.conn_type, asked.conn_type.map(ConnType::mirror));
        for (bytes, hello) in [(&active[16 + 56..], asked), (&listener[56..], answer)] {
            let lens = frames(bytes, &hello);
            match hello.conn_type.unwrap() {
                ConnType::Control => assert!(lens.contains(&160)),
                ConnType::BulkOut => large.extend(lens),
                _ => assert_eq!(lens, []),
            }
        }
    }
    large.sort();
    assert_eq!(large, [1024, 20_480, 20_480]);
}
