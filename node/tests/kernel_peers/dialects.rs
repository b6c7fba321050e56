//! One whole conversation, in each byte order and with each kind of checksum.

use ulnet::{Entry, Memory, Ping, PingInfo, Put};
use ulnet_core::header::{Address, Kind};
use ulnet_o2ib::wire::{Body, Completion};
use ulnet_testkit::dialect::{Char, Dialect};
use ulnet_testkit::scripted::KERNEL_PARAMS;
use ulnet_testkit::{PATIENCE, pattern};

use crate::meeting::{Meeting, ack, fresh_nid, get, ping_info, put};

const BULK: usize = 20_000;
/// Not the same in both byte orders.
const COOKIE: u64 = 0x0102_0304_0506_0788;
const DATA: Address = Address {
    portal: 9,
    match_bits: 0x1122_3344,
    offset: 0,
};

#[test]
fn every_dialect_is_understood() {
    for swapped in [false, true] {
        for checksum in [None, Some(Char::Signed), Some(Char::Unsigned)] {
            let dialect = Dialect { swapped, checksum };
            let mut meeting = Meeting::unconnected();
            meeting.kernel.dialect = dialect;
            we_connect_and_ping(&mut meeting);
            we_put(&mut meeting);
            let mut meeting = Meeting::new(dialect);
            it_discovers(&mut meeting);
            it_puts(&mut meeting);
            it_gets(&mut meeting);
            assert_eq!(meeting.node.stats().malformed, 0);
        }
    }
}

#[test]
fn a_wrong_checksum_closes_the_connection() {
    let mut meeting = Meeting::new(Dialect {
        swapped: true,
        checksum: Some(Char::Signed),
    });
    let mut message = (meeting.kernel).encoded_immediate(0, &meeting.header(put(DATA), 1), &[7]);
    message[120] ^= 1;
    meeting.kernel.send_bytes(&message);
    meeting.driven(|kernel, drive| kernel.hear_close(drive));
    assert_eq!(meeting.node.stats().malformed, 1);
}

fn filled(meeting: &mut Meeting, transfer: u64) -> Memory {
    let mut memory = meeting.node.buffer(BULK).unwrap().into();
    pattern::fill(&mut memory, transfer);
    memory
}

fn done(cookie: u64) -> Completion {
    let status = BULK as i32;
    Completion { cookie, status }
}

fn we_connect_and_ping(meeting: &mut Meeting) {
    let ping = Ping::new(meeting.kernel.id(), PATIENCE);
    meeting.node.start_ping(ping).unwrap();
    meeting.driven(|kernel, drive| {
        let (request, ..) = kernel.hear_request(drive);
        kernel.accept(request, KERNEL_PARAMS, drive);
    });
    let (Kind::Get { reply: handle, .. }, _) = meeting.hear() else {
        panic!("a ping is a GET");
    };
    let nids = [meeting.kernel.id().nid(), fresh_nid()];
    meeting.send(
        Kind::Reply { handle },
        &ping_info(meeting.kernel.dialect, &nids),
    );
    let info = PingInfo::from_reply(meeting.event()).unwrap();
    assert_eq!((info.pid, info.features), (12345, 0x1e));
    assert!(info.interfaces.iter().map(|one| one.nid).eq(nids));
}

fn we_put(meeting: &mut Meeting) {
    let source = filled(meeting, 1);
    let put = Put::new(meeting.kernel.id(), DATA.portal, DATA.match_bits);
    meeting.node.put(put, source).unwrap();
    let Body::PutReq { cookie, .. } = meeting.hear_control() else {
        panic!("no PUT_REQ");
    };
    let memory = meeting.kernel.memory(BULK);
    let answer = Body::PutAck {
        source_cookie: cookie,
        sink_cookie: COOKIE,
        sink: meeting.kernel.expose(&memory, &[(0, 4096), (4096, 15_904)]),
    };
    meeting.kernel.send(0, &answer);
    assert_eq!(meeting.hear_control(), Body::PutDone(done(COOKIE)));
    pattern::check(&memory, 1, BULK);
    meeting.event().status.unwrap();
}

fn it_discovers(meeting: &mut Meeting) {
    let ours = ping_info(Dialect::default(), &[meeting.node.id().nid()]);
    assert_eq!(meeting.ping(272), ours);
    let nids = [meeting.kernel.id().nid(), fresh_nid()];
    meeting.push(&ping_info(meeting.kernel.dialect, &nids));
    assert_eq!(meeting.known_nids(), nids);
}

fn it_puts(meeting: &mut Meeting) {
    let (entry, sink) = (
        Entry::for_put(DATA.portal, DATA.match_bits),
        filled(meeting, 0),
    );
    meeting.node.attach(entry, sink).unwrap();
    let (header, cookie) = (meeting.header(put(DATA), BULK), COOKIE);
    meeting.kernel.send(0, &Body::PutReq { header, cookie });
    let Body::PutAck {
        source_cookie: COOKIE,
        sink_cookie,
        sink,
    } = meeting.hear_control()
    else {
        panic!("no PUT_ACK for the cookie");
    };
    // One fragment suits every release.
    assert_eq!((sink.fragments.len(), sink.bytes()), (1, BULK as u64));
    meeting.kernel.write(&sink, &pattern::data(2, BULK));
    meeting.kernel.send(0, &Body::PutDone(done(sink_cookie)));
    assert_eq!(meeting.hear().0, ack(DATA, BULK));
    pattern::check(&meeting.event().memory.unwrap(), 2, BULK);
}

fn it_gets(meeting: &mut Meeting) {
    let (entry, source) = (
        Entry::for_get(DATA.portal, DATA.match_bits),
        filled(meeting, 3),
    );
    meeting.node.attach(entry, source).unwrap();
    let memory = meeting.kernel.memory(BULK);
    let request = Body::GetReq {
        header: meeting.header(get(DATA, BULK as u32), 0),
        cookie: COOKIE,
        sink: meeting.kernel.expose(&memory, &[(0, 512), (512, 19_488)]),
    };
    meeting.kernel.send(0, &request);
    assert_eq!(meeting.hear_control(), Body::GetDone(done(COOKIE)));
    pattern::check(&memory, 3, BULK);
    meeting.event().status.unwrap();
}
