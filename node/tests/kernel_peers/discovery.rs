//! Pings and pushes, as each release sends them.

use ulnet::Interface;
use ulnet_core::header::{Address, Kind};
use ulnet_o2ib::wire::{Body, Completion};
use ulnet_testkit::dialect::Dialect;
use ulnet_testkit::pattern;

use crate::meeting::{Meeting, PING, ack, fresh_nid, get, ping_info, put};

/// A kernel's first sink, which holds 16 entries.
const FIRST_SINK: usize = 272;

#[test]
fn a_long_answer_is_cut_to_the_first_sink_and_says_how_long_it_is() {
    let mut meeting = Meeting::unconnected();
    let mut nids = vec![meeting.node.id().nid()];
    nids.extend((0..19).map(|_| fresh_nid()));
    for &nid in &nids[1..] {
        meeting.node.add_interface(Interface::new(nid)).unwrap();
    }
    meeting.connect();
    let mut whole = ping_info(Dialect::default(), &nids);
    // The sequence number has grown with each interface.
    whole[24..28].copy_from_slice(&20u32.to_ne_bytes());
    assert_eq!(meeting.ping(FIRST_SINK as u32), whole[..FIRST_SINK]);
    assert_eq!(meeting.ping(whole.len() as u32), whole);
    assert_eq!(meeting.ping(0), []);
}

#[test]
fn a_ping_by_get_req_is_written_and_has_no_reply() {
    let mut meeting = Meeting::new(Dialect::default());
    let mut memory = meeting.kernel.memory(8192);
    pattern::poison(&mut memory);
    let request = Body::GetReq {
        header: meeting.header(get(PING, 8192), 0),
        cookie: 77,
        sink: meeting.kernel.expose(&memory, &[(0, 20), (20, 8172)]),
    };
    meeting.kernel.send(0, &request);
    let (cookie, status) = (77, 48);
    let done = Body::GetDone(Completion { cookie, status });
    assert_eq!(meeting.hear_control(), done);
    let mut expected = ping_info(Dialect::default(), &[meeting.node.id().nid()]);
    expected.resize(8192, pattern::POISON);
    assert_eq!(pattern::contents(&memory), expected);
    // A REPLY would come before this ACK.
    meeting.push(&[]);
}

#[test]
fn a_push_is_acknowledged_whatever_it_holds() {
    let mut meeting = Meeting::new(Dialect::default());
    let nids = [meeting.kernel.id().nid(), fresh_nid()];
    let valid = ping_info(Dialect::default(), &nids);
    for junk in [&[][..], &[0x55; 3976], &valid[..40]] {
        meeting.push(junk);
        assert_eq!(meeting.known_nids(), nids[..1]);
    }
    // 2.17 may put large NIDs and metadata after the entries.
    meeting.push(&[&valid[..], &[0x55; 44]].concat());
    assert_eq!(meeting.known_nids(), nids);

    let header = meeting.header(put(PING), 8000);
    (meeting.kernel).send(0, &Body::PutReq { header, cookie: 77 });
    let (cookie, status) = (77, 0);
    let nak = Body::PutNak(Completion { cookie, status });
    assert_eq!(meeting.hear_control(), nak);
    assert_eq!(meeting.hear().0, ack(PING, 0));
}

#[test]
fn a_put_to_portal_0_with_other_bits_is_dropped_and_blocks_nothing() {
    let mut meeting = Meeting::new(Dialect::default());
    let other = Address {
        match_bits: 1,
        ..PING
    };
    // More than the depth, so its credit must come back.
    for round in 1..=10 {
        meeting.send(put(other), &[0; 48]);
        assert_eq!(meeting.ping(FIRST_SINK as u32).len(), 48);
        assert_eq!(meeting.kernel.credits_heard, 2 * round);
    }
    let stats = meeting.node.stats();
    assert_eq!((stats.messages_dropped, stats.parked), (10, 0));
}

#[test]
fn a_new_interface_is_pushed_as_a_kernel_pushes() {
    let mut meeting = Meeting::new(Dialect::default());
    meeting.push(&ping_info(Dialect::default(), &[meeting.kernel.id().nid()]));
    let nids = [meeting.node.id().nid(), fresh_nid()];
    (meeting.node.add_interface(Interface::new(nids[1]))).unwrap();
    let (kind, info) = meeting.hear();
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
