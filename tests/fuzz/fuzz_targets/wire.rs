//! The codecs of both LNDs, and the LNet header: whatever is accepted is written as it was read.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ulnet_core::header::{Address, Header, Kind, WireHandle};
use ulnet_core::{MAX_PAYLOAD, Nid};
use ulnet_o2ib::wire::{
    self as o2ib, Body, Completion, Envelope, Fragment, MAX_FRAGS, RdmaDescriptor, Reason, Reject,
    compact,
};
use ulnet_sock::wire::{self as tcp, ConnType, Cookies, Hello, Order, Parsed, Request};
use ulnet_testkit::scripted::KERNEL_PARAMS;

fn header(bytes: &[u8]) -> Option<Header> {
    if let Some(Ok(large)) = bytes.first_chunk().copied().map(Header::decode_large) {
        assert_eq!(Header::decode_large(large.encode_large()).unwrap(), large);
    }
    let header = Header::decode(*bytes.first_chunk()?).ok()?;
    assert!(header.payload_len as usize <= MAX_PAYLOAD);
    assert_eq!(Header::decode(header.encode()).unwrap(), header);
    Some(header)
}

fn o2ib_message(bytes: &[u8]) -> Option<()> {
    let frame = o2ib::Frame::decode(bytes.into()).ok()?;
    let (envelope, credits) = (frame.envelope, frame.credits);
    let content = |frame: o2ib::Frame<'_>| {
        let (header, payload) = frame.immediate().ok()?;
        assert_eq!(payload.len(), header.payload_len as usize);
        Some((header, payload.to_vec()))
    };
    if let Some(usual) = o2ib::Frame::usual(bytes.into(), &envelope) {
        assert_eq!((content(usual), usual.credits), (content(frame), credits));
    }
    let mut written = Vec::new();
    if frame.is_immediate() {
        let (header, payload) = content(frame)?;
        written.extend(o2ib::encode_immediate(&envelope, credits, &header));
        written.extend(payload);
    } else {
        let body = frame.body().ok()?;
        if let Body::PutAck { sink, .. } | Body::GetReq { sink, .. } = &body {
            assert!((1..=MAX_FRAGS.into()).contains(&sink.fragments.len()));
        }
        o2ib::encode(&envelope, credits, &body, &mut written);
    }
    assert!(written.len() <= bytes.len());
    let again = o2ib::Frame::decode(written[..].into()).unwrap();
    assert_eq!((again.envelope, again.credits), (envelope, credits));
    match frame.is_immediate() {
        true => assert_eq!(content(again), content(frame)),
        false => assert_eq!(again.body().ok(), frame.body().ok()),
    }
    Some(())
}

fn compact_message(bytes: &[u8]) -> Option<()> {
    let nid = "192.0.2.1@o2ib".parse().unwrap();
    // From a process to itself, so that what it reads it can also write.
    let envelope = Envelope {
        version: o2ib::VERSION,
        source: nid,
        source_incarnation: 1,
        target: nid,
        target_incarnation: 1,
    };
    let ends = compact::Ends::of(&envelope);
    if let Some((credits, header, payload)) = ends.decode_short_put(bytes.into()) {
        let head = ends.encode_short_put(credits, &header).unwrap();
        assert_eq!([&head[..], &payload.to_vec()].concat(), bytes);
        return Some(());
    }
    let frame = o2ib::Frame::compact(bytes.into(), &envelope)?;
    if frame.is_immediate() {
        let (header, payload) = frame.immediate().ok()?;
        assert_eq!(payload.len(), header.payload_len as usize);
    } else {
        let (body, mut written) = (frame.body().ok()?, Vec::new());
        compact::encode(frame.credits, &body, &mut written);
        let again = o2ib::Frame::compact(written[..].into(), &envelope).unwrap();
        assert_eq!(
            (again.credits, again.body().ok()),
            (frame.credits, Some(body))
        );
    }
    Some(())
}

/// A reader that takes only as many bytes as it is asked for gets the same value.
fn in_pieces<T: PartialEq + std::fmt::Debug, E>(
    bytes: &[u8],
    parse: fn(&[u8]) -> Result<Parsed<T>, E>,
) -> Option<T> {
    let Ok(Parsed::Whole(whole)) = parse(bytes) else {
        return None;
    };
    let mut len = 0;
    loop {
        match parse(&bytes[..len]).ok() {
            Some(Parsed::Needs(more @ 1..)) => len += more,
            Some(Parsed::Whole(same)) if same == whole => return Some(whole),
            other => panic!("{len} bytes give {other:?}, and all give {whole:?}"),
        }
    }
}

fn tcp_stream(bytes: &[u8]) {
    if let Some(request) = in_pieces(bytes, Request::parse) {
        assert_eq!(in_pieces(&request.encode(), Request::parse), Some(request));
    }
    if let Some(hello) = in_pieces(bytes, Hello::parse) {
        let order = Order::Little;
        let again = in_pieces(&hello.encode(), Hello::parse);
        assert_eq!(again, Some(Hello { order, ..hello }));
    }
    for order in [Order::Little, Order::Big] {
        let frame = (bytes.first_chunk()).and_then(|fields| tcp::Frame::decode(fields, order).ok());
        if let Some(Cookies::Run(low, high) | Cookies::Pair(low, high)) =
            frame.map(|frame| frame.acknowledged)
        {
            assert!(0 < low && low <= high);
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let nid: Nid = "192.0.2.1@o2ib".parse().unwrap();
    let header = Header {
        target: nid.into(),
        source: nid.into(),
        payload_len: 8,
        kind: Kind::Put {
            address: Address::default(),
            ack: WireHandle::NONE,
            header_data: 0,
        },
    };
    let envelope = Envelope {
        version: o2ib::VERSION,
        source: nid,
        source_incarnation: 1,
        target: nid,
        target_incarnation: 2,
    };
    let (cookie, status, len, address) = (3, 0, 4096, 8192);
    let sink = RdmaDescriptor {
        key: 4,
        fragments: [Fragment { len, address }; 3].into_iter().collect(),
    };
    let bodies = [
        Body::ConnReq(KERNEL_PARAMS),
        Body::PutDone(Completion { cookie, status }),
        Body::GetReq {
            header,
            cookie,
            sink,
        },
    ];
    let reject = Reject {
        version: o2ib::VERSION,
        reason: Reason::STALE,
        incarnation: 1,
        limits: KERNEL_PARAMS,
    };
    let hello = Hello {
        order: Order::Little,
        source: nid.into(),
        target: nid.into(),
        incarnation: 1,
        target_incarnation: 0,
        conn_type: Some(ConnType::Control),
    };
    let mut seeds = vec![
        header.encode().into(),
        [&o2ib::encode_immediate(&envelope, 1, &header)[..], &[0; 8]].concat(),
        [&compact::encode_immediate(1, &header)[..], &[0; 8]].concat(),
        reject.encode().into(),
        Request(nid).encode().into(),
        hello.encode().into(),
        tcp::Frame::acknowledgement(2, 5).into(),
    ];
    for body in bodies {
        let mut bytes = Vec::new();
        o2ib::encode(&envelope, 1, &body, &mut bytes);
        seeds.push(bytes.clone());
        compact::encode(1, &body, &mut bytes);
        seeds.push(bytes);
    }
    seeds
}

fuzz_target!(init: ulnet_fuzz::sow(seeds()), |data: &[u8]| {
    header(data);
    o2ib_message(data);
    compact_message(data);
    if let Some(reject) = Reject::decode(data) {
        assert_eq!(Reject::decode(&reject.encode()), Some(reject));
    }
    tcp_stream(data);
});
