//! A gateway that brings messages from many IPv6 addresses.

use std::net::{Ipv6Addr, TcpStream};

use ulnet::{Entry, Nid, Node, ProcessId, Put, Route};
use ulnet_core::header::{Header, LARGE_HEADER_BYTES};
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
    let target = rig.node.id();
    let mut header = Header { target, ..header }.encode_large();
    header[20..40].copy_from_slice(&remote(host));
    [frame(0xc1, 0, 0), header.into()].concat()
}

#[test]
fn each_sender_behind_a_gateway_has_its_own_name_and_entry() {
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
    let sender = |host| ProcessId::from(Nid::from_large_wire(remote(host)).unwrap());
    // They differ only in their last bytes, and all ask for the same match bits.
    let hosts = (0..300).chain([1 << 24, u32::MAX]);
    let entry = |host| Entry::for_put(PORTAL, 1).source(sender(host));
    let entries = Vec::from_iter(hosts.map(|host| (host, rig.attach(entry(host), 8))));
    for &(host, entry) in entries.iter().rev() {
        rig.write(&mut socket, &put_from(&rig, host, 1));
        assert_eq!(rig.event(entry).peer, sender(host));
    }
    assert_eq!(rig.node.stats().messages_dropped, 0);

    let known = sender(0);
    (rig.node.add_route(Route::new(known.nid().net(), gateway))).unwrap();
    let source = rig.node.buffer(0).unwrap();
    rig.node.put(Put::new(known, PORTAL, 4), source).unwrap();
    // The gateway is pinged too.
    let mut heads = (0..2).map(|_| rig.read(&mut socket, 24 + LARGE_HEADER_BYTES));
    assert!(heads.any(|head| head[24..44] == remote(0)));
}
