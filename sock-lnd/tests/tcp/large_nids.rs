//! A gateway that brings more IPv6 addresses than a neighbour may.

use std::net::{Ipv6Addr, TcpStream};

use ulnet::{Entry, Nid, Node, ProcessId, Put, Route};
use ulnet_core::header::{Header, LARGE_HEADER_BYTES};
use ulnet_core::nid_brought_by;
use ulnet_sock::wire::{ConnType, Hello, Order, Request};

use crate::rig::{INCARNATION, PORTAL, Rig, frame};

/// The 20-byte form of a NID on tcp8.
fn remote(host: u32) -> [u8; 20] {
    let address = Ipv6Addr::from_bits(0x2001_0db8_0001 << 80 | u128::from(host));
    let bytes = [&[12, 2, 0, 8][..], &address.octets()].concat();
    bytes.try_into().unwrap()
}

fn put_from(rig: &Rig, host: u32, transfer: u64) -> Vec<u8> {
    let short = rig.put_frame(transfer, 0, 0);
    let header = Header::decode(short[24..].try_into().unwrap()).unwrap();
    let mut header = header.encode_large();
    header[20..40].copy_from_slice(&remote(host));
    [frame(0xc1, 0, 0), header.into()].concat()
}

#[test]
fn a_flood_of_new_addresses_costs_a_known_peer_nothing() {
    if !ulnet_testkit::has_ipv6() {
        return;
    }
    let own: Nid = "::1@tcp7".parse().unwrap();
    let mut rig = Rig::with(Node::builder().nid(own), &[]);
    let (gateway, port) = (ProcessId::from(own), rig.node.id().user_port().unwrap());
    let mut socket = TcpStream::connect((Ipv6Addr::LOCALHOST, port)).unwrap();
    socket.set_nonblocking(true).unwrap();
    let hello = Hello {
        order: Order::Little,
        source: gateway,
        target: rig.node.id(),
        incarnation: INCARNATION,
        target_incarnation: 0,
        conn_type: Some(ConnType::Any),
    };
    rig.write(
        &mut socket,
        &[Request(own).encode(), hello.encode()].concat(),
    );
    rig.read(&mut socket, hello.encode().len());
    let mut deliver = |rig: &mut Rig, before: &[u8], transfer| {
        let entry = rig.attach(Entry::for_put(PORTAL, transfer), 8);
        rig.write(&mut socket, &[before, &put_from(rig, 0, transfer)].concat());
        rig.event(entry).peer
    };
    let known = deliver(&mut rig, &[], 1);

    let is_refused = |&host: &u32| nid_brought_by(own, remote(host)).unwrap().lacks_address();
    let refused = (1..).find(is_refused).unwrap();
    assert!(refused >= 1 << 20);
    let mut flood = Vec::new();
    for host in refused..refused + 1000 {
        rig.attach(Entry::for_put(PORTAL, 2), 8);
        flood.extend(put_from(&rig, host, 2));
    }
    assert_eq!(deliver(&mut rig, &flood, 3), known);
    let stats = rig.node.stats();
    assert!(stats.messages_dropped > 0 && stats.connections_closed == 0);
    assert_eq!(stats.messages_dropped, 1000 - rig.events.len() as u64);
    assert!(rig.events.iter().all(|one| !one.peer.nid().lacks_address()));

    (rig.node.add_route(Route::new(known.nid().net(), gateway))).unwrap();
    let source = rig.node.buffer(0).unwrap();
    rig.node.put(Put::new(known, PORTAL, 4), source).unwrap();
    // The gateway is pinged too.
    let mut heads = (0..2).map(|_| rig.read(&mut socket, 24 + LARGE_HEADER_BYTES));
    assert!(heads.any(|head| head[24..44] == remote(0)));
}
