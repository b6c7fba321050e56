//! Compact frames: who is offered them, who gets them, and their bytes.

use std::net::SocketAddrV4;

use ulnet_core::header::{Header, Kind, WireHandle};
use ulnet_core::{Entry, Put};
use ulnet_fabric::{Event, Fabric, Link};
use ulnet_o2ib::incarnation;
use ulnet_o2ib::wire::compact::{self, Ends};
use ulnet_o2ib::wire::{Body, Frame, MAGIC};
use ulnet_testkit::scripted::{Heard, KERNEL_PARAMS, QUEUES, Scripted};
use ulnet_testkit::{eventually, pattern};

use crate::host::{Host, PORT, PORTAL, fresh_nid, put_header};

fn peer_of(host: &Host, is_ulnet: bool) -> Scripted {
    let mut peer = Scripted::new(fresh_nid(), PORT, host.id().nid());
    if is_ulnet {
        peer.envelope.source_incarnation = incarnation::new(peer.id(), 7);
    }
    peer
}

/// Connects, and returns the credits field of the CONNACK.
fn connect(peer: &mut Scripted, host: &mut Host) -> u8 {
    let to = SocketAddrV4::new(host.id().nid().ipv4().unwrap(), PORT);
    let request = peer.encoded(0, &Body::ConnReq(KERNEL_PARAMS));
    peer.qp = peer.fabric.connect(to, &QUEUES, &request).unwrap();
    let Heard::Link(Link::Established { private_data, .. }) = peer.hear(&mut || host.turn()) else {
        panic!("not accepted");
    };
    let answer = Frame::decode(private_data[..].into()).unwrap();
    peer.envelope.target_incarnation = answer.envelope.source_incarnation;
    host.until(|host| host.connections() == 1);
    answer.credits
}

fn start_put(host: &mut Host, put: Put) {
    let source = host.source(&[3], 1);
    host.core.put(put.header_data(5), source).unwrap();
}

fn next_bytes(peer: &mut Scripted, host: &mut Host) -> Vec<u8> {
    eventually(|| {
        host.turn();
        peer.fabric.check();
        matches!(peer.fabric.poll()?, Event::Received(_)).then(|| {
            let bytes = peer.fabric.message().to_vec();
            peer.fabric.repost();
            bytes
        })
    })
}

fn short_put(peer: &Scripted, payload: &[u8]) -> Vec<u8> {
    let header = put_header(peer, 1, payload.len());
    let head = Ends::of(&peer.envelope).encode_short_put(0, &header);
    [&head.unwrap(), payload].concat()
}

#[test]
fn only_a_ulnet_requester_is_offered_them_and_any_other_is_cut_off_for_one() {
    for (is_ulnet, tunable) in [(false, 1), (true, 0)] {
        let mut host = Host::new(&[("compact_headers", tunable)]);
        let mut peer = peer_of(&host, is_ulnet);
        assert_eq!(connect(&mut peer, &mut host), 0);
        peer.send_bytes(&short_put(&peer, &[0; 100]));
        peer.hear_close(&mut || host.turn());
        assert_eq!(host.core.stats().malformed, 1);
    }
}

#[test]
fn the_passive_side_sends_them_once_the_active_side_has() {
    let mut host = Host::new(&[]);
    let mut peer = peer_of(&host, true);
    assert_eq!(connect(&mut peer, &mut host), compact::OFFER);
    start_put(&mut host, Put::new(peer.id(), PORTAL, 2));
    assert_eq!(next_bytes(&mut peer, &mut host)[..4], MAGIC.to_ne_bytes());
    host.event().status.unwrap();

    let sink = host.sink(&[40]);
    host.core.attach(Entry::for_put(PORTAL, 1), sink).unwrap();
    peer.send_bytes(&short_put(&peer, &pattern::data(4, 40)));
    let event = host.event();
    assert_eq!((event.peer, event.length), (peer.id(), 40));
    assert_eq!(event.memory.unwrap().buffers()[0][..], pattern::data(4, 40));

    start_put(&mut host, Put::new(peer.id(), PORTAL, 2).offset(0x0102));
    let head = [
        [0x75, 0xe0, 1, PORTAL as u8, 2, 1, 0, 0],
        2u64.to_le_bytes(),
        5u64.to_le_bytes(),
    ];
    let expected = [head.as_flattened(), &pattern::data(1, 3)].concat();
    assert_eq!(next_bytes(&mut peer, &mut host), expected);
}

#[test]
fn the_active_side_takes_only_a_ulnet_nodes_offer_in_its_own_byte_order() {
    let other_order = 7 - compact::OFFER;
    for (is_ulnet, offer, tunable, len) in [
        (true, compact::OFFER, 1, 24),
        (true, compact::OFFER, 0, 120),
        (true, other_order, 1, 120),
        (true, 0, 1, 120),
        (false, compact::OFFER, 1, 120),
    ] {
        let mut host = Host::new(&[("compact_headers", tunable)]);
        let mut peer = peer_of(&host, is_ulnet);
        start_put(&mut host, Put::new(peer.id(), PORTAL, 2));
        let (request, ..) = peer.hear_request(&mut || host.turn());
        let answer = peer.encoded(offer, &Body::ConnAck(KERNEL_PARAMS));
        peer.qp = peer.fabric.accept(request, &QUEUES, &answer).unwrap();
        assert_eq!(next_bytes(&mut peer, &mut host).len(), len + 3);
    }
}

#[test]
fn a_put_that_needs_any_omitted_field_is_not_short() {
    let peer = peer_of(&Host::new(&[]), true);
    let (ends, usual) = (Ends::of(&peer.envelope), put_header(&peer, 1, 0));
    let head = ends.encode_short_put(9, &usual).unwrap();
    let decoded = Ends::of(&peer.envelope.reversed()).decode_short_put(head[..].into());
    assert_eq!(
        decoded.map(|(credits, header, _)| (credits, header)),
        Some((9, usual))
    );

    let changes: [fn(&mut Header); 4] = [
        |header| header.source = fresh_nid().into(),
        |header| header.target = fresh_nid().into(),
        |header| match &mut header.kind {
            Kind::Put { ack, .. } => *ack = WireHandle { node: 1, object: 2 },
            _ => unreachable!(),
        },
        |header| match &mut header.kind {
            Kind::Put { address, .. } => address.portal = 256,
            _ => unreachable!(),
        },
    ];
    for change in changes {
        let mut header = usual;
        change(&mut header);
        assert_eq!(ends.encode_short_put(0, &header), None);
    }
}

#[test]
fn a_cut_frame_closes_the_connection() {
    for kind in [0xe0, 0xd1, 0xd2, 0xd4, 0xd5] {
        let mut host = Host::new(&[]);
        let mut peer = peer_of(&host, true);
        connect(&mut peer, &mut host);
        peer.send_bytes(&[0x75, kind, 0, 0, 0, 0, 0, 0, 1, 2, 3]);
        peer.hear_close(&mut || host.turn());
        assert_eq!(host.core.stats().malformed, 1, "type {kind:#x}");
    }
}
