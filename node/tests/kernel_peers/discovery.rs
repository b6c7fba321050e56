//! Pings and pushes, as each release sends them.

use ulnet::Interface;
use ulnet_core::header::{Address, Kind};
use ulnet_o2ib::wire::{Body, Completion};
use ulnet_testkit::dialect::Dialect;
use ulnet_testkit::pattern;

use crate::rig::{PING, Rig, ack, fresh_nid, get, ping_info, put};

/// A kernel's first sink, which holds 16 entries.
const FIRST_SINK: usize = 272;

#[test]
fn a_long_answer_is_cut_to_the_first_sink_and_says_how_long_it_is() {
    let mut rig = Rig::unconnected();
    let mut nids = vec![rig.node.id().nid()];
    nids.extend((0..19).map(|_| fresh_nid()));
    for &nid in &nids[1..] {
        rig.node.add_interface(Interface::new(nid)).unwrap();
    }
    rig.connect();
    let mut whole = ping_info(Dialect::default(), &nids);
    // The sequence number has grown with each interface.
    whole[24..28].copy_from_slice(&20u32.to_ne_bytes());
    assert_eq!(rig.ping(FIRST_SINK as u32), whole[..FIRST_SINK]);
    assert_eq!(rig.ping(whole.len() as u32), whole);
    assert_eq!(rig.ping(0), []);
}

#[test]
fn a_ping_by_get_req_is_written_and_has_no_reply() {
    let mut rig = Rig::new(Dialect::default());
    let mut memory = rig.kernel.memory(8192);
    pattern::poison(&mut memory);
    let request = Body::GetReq {
        header: rig.header(get(PING, 8192), 0),
        cookie: 77,
        sink: rig.kernel.expose(&memory, &[(0, 20), (20, 8172)]),
    };
    rig.kernel.send(0, &request);
    let (cookie, status) = (77, 48);
    let done = Body::GetDone(Completion { cookie, status });
    assert_eq!(rig.hear_control(), done);
    let mut expected = ping_info(Dialect::default(), &[rig.node.id().nid()]);
    expected.resize(8192, pattern::POISON);
    assert_eq!(pattern::contents(&memory), expected);
    // A REPLY would come before this ACK.
    rig.push(&[]);
}

#[test]
fn a_push_is_acknowledged_whatever_it_holds() {
    let mut rig = Rig::new(Dialect::default());
    let nids = [rig.kernel.id().nid(), fresh_nid()];
    let valid = ping_info(Dialect::default(), &nids);
    for junk in [&[][..], &[0x55; 3976], &valid[..40]] {
        rig.push(junk);
        assert_eq!(rig.known_nids(), nids[..1]);
    }
    // 2.17 may put large NIDs and metadata after the entries.
    rig.push(&[&valid[..], &[0x55; 44]].concat());
    assert_eq!(rig.known_nids(), nids);

    let header = rig.header(put(PING), 8000);
    (rig.kernel).send(0, &Body::PutReq { header, cookie: 77 });
    let (cookie, status) = (77, 0);
    let nak = Body::PutNak(Completion { cookie, status });
    assert_eq!(rig.hear_control(), nak);
    assert_eq!(rig.hear().0, ack(PING, 0));
}

#[test]
fn a_put_to_portal_0_with_other_bits_is_dropped_and_blocks_nothing() {
    let mut rig = Rig::new(Dialect::default());
    let other = Address {
        match_bits: 1,
        ..PING
    };
    // More than the depth, so its credit must come back.
    for round in 1..=10 {
        rig.send(put(other), &[0; 48]);
        assert_eq!(rig.ping(FIRST_SINK as u32).len(), 48);
        assert_eq!(rig.kernel.credits_heard, 2 * round);
    }
    let stats = rig.node.stats();
    assert_eq!((stats.messages_dropped, stats.parked), (10, 0));
}

#[test]
fn a_new_interface_is_pushed_as_a_kernel_pushes() {
    let mut rig = Rig::new(Dialect::default());
    rig.push(&ping_info(Dialect::default(), &[rig.kernel.id().nid()]));
    let nids = [rig.node.id().nid(), fresh_nid()];
    (rig.node.add_interface(Interface::new(nids[1]))).unwrap();
    let (kind, info) = rig.hear();
    assert!(matches!(
        kind,
        Kind::Put {
            address: PING,
            header_data: 0,
            ..
        }
    ));
    let mut expected = ping_info(Dialect::default(), &nids);
    expected[24..28].copy_from_slice(&2u32.to_ne_bytes());
    assert_eq!(info, expected);
}
