//! One whole conversation, in each byte order and with each kind of checksum.

use ulnet::{Entry, Memory, Ping, PingInfo, Put};
use ulnet_core::header::{Address, Kind};
use ulnet_o2ib::wire::{Body, Completion};
use ulnet_testkit::dialect::{Char, Dialect};
use ulnet_testkit::scripted::KERNEL_PARAMS;
use ulnet_testkit::{PATIENCE, pattern};

use crate::rig::{Rig, ack, fresh_nid, get, ping_info, put};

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
            let mut rig = Rig::unconnected();
            rig.kernel.dialect = dialect;
            we_connect_and_ping(&mut rig);
            we_put(&mut rig);
            let mut rig = Rig::new(dialect);
            it_discovers(&mut rig);
            it_puts(&mut rig);
            it_gets(&mut rig);
            assert_eq!(rig.node.stats().malformed, 0);
        }
    }
}

#[test]
fn a_wrong_checksum_closes_the_connection() {
    let mut rig = Rig::new(Dialect {
        swapped: true,
        checksum: Some(Char::Signed),
    });
    let mut message = (rig.kernel).encoded_immediate(0, &rig.header(put(DATA), 1), &[7]);
    message[120] ^= 1;
    rig.kernel.send_bytes(&message);
    rig.driven(|kernel, drive| kernel.hear_close(drive));
    assert_eq!(rig.node.stats().malformed, 1);
}

fn filled(rig: &mut Rig, transfer: u64) -> Memory {
    let mut memory = rig.node.buffer(BULK).unwrap().into();
    pattern::fill(&mut memory, transfer);
    memory
}

fn done(cookie: u64) -> Completion {
    let status = BULK as i32;
    Completion { cookie, status }
}

fn we_connect_and_ping(rig: &mut Rig) {
    let ping = Ping::new(rig.kernel.id(), PATIENCE);
    rig.node.start_ping(ping).unwrap();
    rig.driven(|kernel, drive| {
        let (request, ..) = kernel.hear_request(drive);
        kernel.accept(request, KERNEL_PARAMS, drive);
    });
    let (Kind::Get { reply: handle, .. }, _) = rig.hear() else {
        panic!("a ping is a GET");
    };
    let nids = [rig.kernel.id().nid(), fresh_nid()];
    rig.send(
        Kind::Reply { handle },
        &ping_info(rig.kernel.dialect, &nids),
    );
    let info = PingInfo::from_reply(rig.event()).unwrap();
    assert_eq!((info.pid, info.features), (12345, 0x1e));
    assert!(info.interfaces.iter().map(|one| one.nid).eq(nids));
}

fn we_put(rig: &mut Rig) {
    let source = filled(rig, 1);
    let put = Put::new(rig.kernel.id(), DATA.portal, DATA.match_bits);
    rig.node.put(put, source).unwrap();
    let Body::PutReq { cookie, .. } = rig.hear_control() else {
        panic!("no PUT_REQ");
    };
    let memory = rig.kernel.memory(BULK);
    let answer = Body::PutAck {
        source_cookie: cookie,
        sink_cookie: COOKIE,
        sink: rig.kernel.expose(&memory, &[(0, 4096), (4096, 15_904)]),
    };
    rig.kernel.send(0, &answer);
    assert_eq!(rig.hear_control(), Body::PutDone(done(COOKIE)));
    pattern::check(&memory, 1, BULK);
    rig.event().status.unwrap();
}

fn it_discovers(rig: &mut Rig) {
    let ours = ping_info(Dialect::default(), &[rig.node.id().nid()]);
    assert_eq!(rig.ping(272), ours);
    let nids = [rig.kernel.id().nid(), fresh_nid()];
    rig.push(&ping_info(rig.kernel.dialect, &nids));
    assert_eq!(rig.known_nids(), nids);
}

fn it_puts(rig: &mut Rig) {
    let (entry, sink) = (Entry::for_put(DATA.portal, DATA.match_bits), filled(rig, 0));
    rig.node.attach(entry, sink).unwrap();
    let (header, cookie) = (rig.header(put(DATA), BULK), COOKIE);
    rig.kernel.send(0, &Body::PutReq { header, cookie });
    let Body::PutAck {
        source_cookie: COOKIE,
        sink_cookie,
        sink,
    } = rig.hear_control()
    else {
        panic!("no PUT_ACK for the cookie");
    };
    // One fragment suits every release.
    assert_eq!((sink.fragments.len(), sink.bytes()), (1, BULK as u64));
    rig.kernel.write(&sink, &pattern::data(2, BULK));
    rig.kernel.send(0, &Body::PutDone(done(sink_cookie)));
    assert_eq!(rig.hear().0, ack(DATA, BULK));
    pattern::check(&rig.event().memory.unwrap(), 2, BULK);
}

fn it_gets(rig: &mut Rig) {
    let (entry, source) = (Entry::for_get(DATA.portal, DATA.match_bits), filled(rig, 3));
    rig.node.attach(entry, source).unwrap();
    let memory = rig.kernel.memory(BULK);
    let request = Body::GetReq {
        header: rig.header(get(DATA, BULK as u32), 0),
        cookie: COOKIE,
        sink: rig.kernel.expose(&memory, &[(0, 512), (512, 19_488)]),
    };
    rig.kernel.send(0, &request);
    assert_eq!(rig.hear_control(), Body::GetDone(done(COOKIE)));
    pattern::check(&memory, 3, BULK);
    rig.event().status.unwrap();
}
