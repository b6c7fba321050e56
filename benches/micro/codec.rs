//! The o2ib and LNet headers, to and from bytes. No payload is copied.

use std::hint::black_box;

use criterion::Criterion;
use ulnet_o2ib::wire::{self, Body, Envelope, Fragment, Frame, RdmaDescriptor};

use crate::fixture::{PAYLOAD_BYTES, local, put_header, remote};

fn envelope() -> Envelope {
    Envelope {
        version: wire::VERSION,
        source: remote().nid(),
        source_incarnation: 1,
        target: local().nid(),
        target_incarnation: 2,
    }
}

fn frame(message: &[u8]) -> Frame<'_> {
    Frame::decode(message.into()).unwrap()
}

pub fn immediate(criterion: &mut Criterion) {
    let (envelope, header) = (envelope(), put_header(remote(), local(), 7));
    let mut message = wire::encode_immediate(&envelope, 1, &header).to_vec();
    message.extend([0; PAYLOAD_BYTES]);
    assert_eq!(frame(&message).immediate().unwrap().0, header);

    criterion.bench_function("codec/immediate/encode", |bencher| {
        bencher.iter(|| wire::encode_immediate(black_box(&envelope), 1, black_box(&header)));
    });
    criterion.bench_function("codec/immediate/decode", |bencher| {
        bencher.iter(|| {
            let frame = frame(black_box(&message));
            (frame.envelope, frame.credits, frame.immediate().unwrap())
        });
    });
}

/// A contiguous sink, and one of 256 separate pages.
pub fn put_ack(criterion: &mut Criterion) {
    for count in [1, 256] {
        let fragments = (0..count).map(|index| Fragment {
            len: (1 << 20) / count,
            address: u64::from(index) << 20,
        });
        let body = Body::PutAck {
            source_cookie: 3,
            sink_cookie: 4,
            sink: RdmaDescriptor {
                key: 5,
                fragments: fragments.collect(),
            },
        };
        let (envelope, mut message) = (envelope(), Vec::new());
        wire::encode(&envelope, 1, &body, &mut message);
        assert_eq!(frame(&message).body().unwrap(), body);

        criterion.bench_function(&format!("codec/put_ack/encode/{count}"), |bencher| {
            bencher.iter(|| {
                let message = black_box(&mut message);
                wire::encode(black_box(&envelope), 1, black_box(&body), message);
            });
        });
        criterion.bench_function(&format!("codec/put_ack/decode/{count}"), |bencher| {
            bencher.iter(|| {
                let frame = frame(black_box(&message));
                (frame.envelope, frame.credits, frame.body().unwrap())
            });
        });
    }
}
