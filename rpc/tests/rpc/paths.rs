//! Calls through a router, and over two rails.

use std::time::Duration;

use ulnet::{Builder, ErrorKind, Nid, Node, ProcessId, Routing};
use ulnet_core::header::{Address, Header, Kind, WireHandle};
use ulnet_o2ib::wire::{Body, Completion};
use ulnet_rpc::{
    BULK_PORTAL, Call, Client, ClientOptions, Direction, REPLY_PORTAL, Server, ServerOptions, Step,
    is_permanent,
};
use ulnet_testkit::scripted::{Heard, KERNEL_PARAMS, Scripted};
use ulnet_testkit::{Polled, eventually, nodes, pattern};

use crate::layouts::check;
use crate::rig::{PORTAL, Rig, pages, scattered, under_rule};
use crate::wire;

const MIB: usize = 1 << 20;

fn nid(net: u8) -> Nid {
    format!("127.2.{net}.1@o2ib{net}").parse().unwrap()
}

fn on(nets: &[u8]) -> Builder {
    (nets.iter()).fold(Node::builder(), |builder, &net| builder.nid(nid(net)))
}

/// The client is on network 1 and the server on 2. The client and the router follow `release`.
fn routed(release: &str) -> Rig {
    let mut rig = Rig::between(under_rule(on(&[1]), release), on(&[2]), |client, _| {
        client.timeout = Duration::MAX;
    });
    let mut router = under_rule(on(&[1, 2]), release).build().unwrap();
    router.set_routing(Routing::On);
    for (node, near, far) in [(&mut rig.near, 1, 2), (&mut rig.far, 2, 1)] {
        node.add_route(nodes::route(nid(far).net(), &router, nid(near)))
            .unwrap();
    }
    rig.router = Some(router);
    rig
}

#[test]
fn a_router_carries_shifted_pages_both_ways() {
    let mut rig = routed("ulnet");
    for direction in [Direction::Write, Direction::Read] {
        check(&mut rig, direction, 1, &pages(512, 3 * MIB), |len| {
            pages(0, len)
        });
    }
    rig.finish();
}

#[test]
fn too_fragmented_at_a_router_is_permanent_at_once() {
    for direction in [Direction::Write, Direction::Read] {
        let (mut rig, len) = (routed("2.5"), MIB - 512);
        let memory = scattered(&mut rig.near, &pages(512, len));
        rig.start(rig.call(), direction, memory);
        let done = rig.serve(&mut vec![0; len], |len| vec![(0, len)]);
        let error = done.status.unwrap_err();
        assert!(
            error.kind() == ErrorKind::TooFragmented && is_permanent(&error),
            "{error}"
        );
        assert_eq!((rig.client.stats().replays, done.memory.len()), (0, len));
        rig.until(|rig| (rig.server.stats().abandoned == 1).then_some(()));
        rig.finish();
    }
}

#[test]
fn a_call_outlives_a_rail_that_goes_at_any_moment() {
    for turns in 0..24 {
        let mut rig = Rig::new(on(&[1, 2]), |_, _| {});
        while (rig.near.connections().iter()).all(|one| one.peer.nid() != nid(2)) {
            check(&mut rig, Direction::Read, 0, &[(0, 9000)], |len| {
                vec![(0, len)]
            });
        }
        rig.doomed = Some((nid(2), turns / 2));
        let direction = [Direction::Write, Direction::Read][turns as usize % 2];
        while rig.doomed.is_some() {
            check(&mut rig, direction, 1, &[(0, MIB + 9000)], |len| {
                vec![(0, len)]
            });
        }
    }
}

/// Scripts play the two rails of one server, so that one rail can stop without closing.
#[test]
fn a_read_that_is_resent_by_another_rail_replaces_its_stalled_copy() {
    const LEN: usize = 100_000;
    const PORT: u16 = 987;
    // Their port is fixed, so the addresses are this process's alone.
    let [own, first, second] = [1, 2, 3].map(|host| {
        let bits = 127 << 24 | (std::process::id() & 0x3f_ffff) << 2 | host;
        Nid::new(bits.into(), nid(1).net())
    });
    let near = Node::builder()
        .nid(own)
        .service_port()
        .set("lnet_peer_discovery_disabled", 1);
    let mut rig = Rig::between(near, Node::builder(), |_, _| {});
    rig.near.add_peer(first, &[second], true).unwrap();
    let mut rails = [first, second].map(|nid| Scripted::new(nid, PORT, own));
    for rail in &mut rails {
        rail.connect(PORT, KERNEL_PARAMS, &mut || rig.turn_client())
            .unwrap();
    }
    eventually(|| {
        rig.turn_client();
        (rig.near.connections().len() == 2).then_some(())
    });
    let memory = scattered(&mut rig.near, &[(0, LEN)]);
    rig.start(
        Call::new(first, PORTAL).timeout(Duration::MAX),
        Direction::Read,
        memory,
    );
    let mut hear = |rails: &mut [Scripted; 2]| {
        eventually(|| {
            rig.turn_client();
            rails.iter_mut().find_map(|rail| match rail.poll()? {
                Heard::Immediate(header, message) => match header.kind {
                    Kind::Put { header_data, .. } => Some((header_data, message)),
                    _ => None,
                },
                _ => None,
            })
        })
    };
    let put = |rail: &Scripted, (portal, match_bits), len: usize, ack, header_data| Header {
        target: own.into(),
        source: rail.id(),
        payload_len: len as u32,
        kind: Kind::Put {
            address: Address {
                portal,
                match_bits,
                offset: 0,
            },
            ack,
            header_data,
        },
    };
    let (reply_bits, _hello) = hear(&mut rails);
    let answer = |rail: &mut Scripted, tag, message: &[u8]| {
        let to = (REPLY_PORTAL, reply_bits);
        let header = put(rail, to, message.len(), WireHandle::NONE, tag);
        rail.send_immediate(0, &header, message);
    };
    answer(&mut rails[0], 0, &wire::welcome());
    let (_, request) = std::iter::repeat_with(|| hear(&mut rails))
        .find(|(_, message)| message[5] != wire::HELLO)
        .unwrap();

    let [_, ack] = rails.each_mut().map(|rail| {
        let to = (BULK_PORTAL, wire::bulk_bits(&request));
        let header = put(rail, to, LEN, WireHandle { node: 1, object: 2 }, 0);
        rail.send(0, &Body::PutReq { header, cookie: 1 });
        rail.hear_control(&mut || rig.turn_client())
    });
    let Body::PutAck {
        sink_cookie: cookie,
        sink,
        ..
    } = ack
    else {
        panic!("{ack:?}");
    };
    let (rail, status) = (&mut rails[1], LEN as i32);
    rail.write(&sink, &pattern::data(5, LEN));
    rail.send(0, &Body::PutDone(Completion { cookie, status }));
    answer(rail, wire::tag(&request), &wire::reply(2, 0, LEN as u32));
    let done = rig.completion();
    done.status.unwrap();
    assert_eq!((done.moved, rig.client.stats().replays), (LEN, 0));
    pattern::check(&done.memory, 5, LEN);
}

#[test]
fn a_node_calls_itself_by_any_of_its_names() {
    let mut node = on(&[1, 2]).build().unwrap();
    let mut server = Server::open(&mut node, ServerOptions::new(1, PORTAL)).unwrap();
    let mut client = Client::new(ClientOptions::new(2)).unwrap();
    let pid = node.id().pid();
    let names = [nid(1), nid(2)].map(|nid| ProcessId::new(nid, pid));
    for name in names.into_iter().chain([Nid::LOOPBACK.into()]) {
        client.call(&mut node, Call::new(name, PORTAL)).unwrap();
        while let Some(event) = node.poll() {
            let others = server.handle(&mut node, event);
            others.and_then(|event| client.handle(&mut node, event));
            if let Some(Step::Request(request)) = server.next_step() {
                server.reply(&mut node, request.id, 0, &[]).unwrap();
            }
        }
        let status = client.next_completion().map(|done| done.status);
        assert!(matches!(status, Some(Ok(()))), "{name}: {status:?}");
    }
}
