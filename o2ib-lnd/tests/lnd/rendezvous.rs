//! Bulk transfers with a scripted kernel, one step at a time.

use std::time::Duration;

use ulnet_core::header::Kind;
use ulnet_core::{Entry, ErrorKind, EventKind, Get, Handle, Put};
use ulnet_o2ib::wire::{Body, Completion, RdmaDescriptor};
use ulnet_testkit::pattern;
use ulnet_testkit::scripted::Scripted;

use crate::host::{BULK, Host, PORTAL, get_header, header, put_header};

const SECOND: Duration = Duration::from_secs(1);

/// The host offers a PUT. Returns its handle and cookie.
fn host_offers(host: &mut Host, kernel: &mut Scripted, lens: &[usize]) -> (Handle, u64) {
    let source = host.source(lens, 1);
    let put = Put::new(kernel.id(), PORTAL, 1).timeout(10 * SECOND);
    let handle = host.core.put(put, source).unwrap();
    match kernel.hear_control(&mut || host.turn()) {
        Body::PutReq { cookie, .. } => (handle, cookie),
        other => panic!("{other:?}"),
    }
}

/// The kernel offers a PUT that the host accepts. Returns the entry, the sink's cookie and the sink.
pub fn host_accepts(
    host: &mut Host,
    kernel: &mut Scripted,
    entry: Entry,
) -> (Handle, u64, RdmaDescriptor) {
    let sink = host.sink(&[BULK]);
    let handle = host.core.attach(entry, sink).unwrap();
    let header = put_header(kernel, 1, BULK);
    kernel.send(0, &Body::PutReq { header, cookie: 77 });
    match kernel.hear_control(&mut || host.turn()) {
        Body::PutAck {
            source_cookie: 77,
            sink_cookie,
            sink,
        } => (handle, sink_cookie, sink),
        other => panic!("{other:?}"),
    }
}

fn put_ack(source_cookie: u64, sink: RdmaDescriptor) -> Body {
    Body::PutAck {
        source_cookie,
        sink_cookie: 88,
        sink,
    }
}

pub fn ended(cookie: u64, status: i32) -> Completion {
    Completion { cookie, status }
}

#[test]
fn a_misaligned_source_reaches_257_sink_pages_in_shuffled_places() {
    let (mut host, mut kernel) = Host::with_kernel();
    host.faults.get().cramped = true;
    let (_, cookie) = host_offers(&mut host, &mut kernel, &[4096; 256]);
    let lens = [3584].into_iter().chain([4096; 255]).chain([512]);
    let pages: Vec<(u64, u32)> = (0..).map(|n| n * 100 % 257 * 8192).zip(lens).collect();
    let mut memory = kernel.memory(257 * 8192);
    pattern::poison(&mut memory);
    let sink = kernel.expose(&memory, &pages);
    kernel.send(0, &put_ack(cookie, sink));

    let done = kernel.hear_control(&mut || host.turn());
    assert_eq!(done, Body::PutDone(ended(88, 1 << 20)));
    let (mut found, mut gathered) = (pattern::contents(&memory), Vec::new());
    for (offset, len) in pages {
        let page = &mut found[offset as usize..][..len as usize];
        gathered.extend_from_slice(page);
        page.fill(pattern::POISON);
    }
    assert!(gathered == pattern::data(1, 1 << 20));
    assert!(found.iter().all(|&byte| byte == pattern::POISON));
    assert_eq!(host.faults.get().writes, 257, "two pieces to a write");
    kernel.poll();
    host.event().status.unwrap();
}

#[test]
fn a_shorter_sink_truncates_and_a_longer_one_is_an_error() {
    let (mut host, mut kernel) = Host::with_kernel();
    let mut memory = kernel.memory(BULK + 1);
    pattern::poison(&mut memory);
    for (wanted, status) in [(BULK + 1, -71), (5000, 5000)] {
        let (_, cookie) = host_offers(&mut host, &mut kernel, &[BULK]);
        let sink = kernel.expose(&memory, &[(0, wanted as u32)]);
        kernel.send(0, &put_ack(cookie, sink));
        let done = kernel.hear_control(&mut || host.turn());
        assert_eq!(done, Body::PutDone(ended(88, status)));
        kernel.poll();
        assert_eq!(host.event().status.is_ok(), status > 0);
        pattern::check(&memory, 1, status.max(0) as usize);
    }
}

#[test]
fn a_nak_is_a_success_unless_its_status_is_negative() {
    let (mut host, mut kernel) = Host::with_kernel();
    let (_, cookie) = host_offers(&mut host, &mut kernel, &[BULK]);
    kernel.send(1, &Body::PutNak(ended(cookie, 0)));
    host.event().status.unwrap();
    let (_, cookie) = host_offers(&mut host, &mut kernel, &[BULK]);
    kernel.send(1, &Body::PutNak(ended(cookie, -12)));
    assert!(host.failure(ErrorKind::Remote).0.contains("no memory"));
}

#[test]
fn what_matches_nothing_is_still_answered() {
    let (mut host, mut kernel) = Host::with_kernel();
    let header = put_header(&kernel, 1, BULK);
    kernel.send(0, &Body::PutReq { header, cookie: 5 });
    let nak = kernel.hear_control(&mut || host.turn());
    assert_eq!((nak, kernel.credits_heard), (Body::PutNak(ended(5, 0)), 1));

    let (header, memory) = (get_header(&kernel, 1, BULK), kernel.memory(BULK));
    let (cookie, sink) = (6, kernel.expose(&memory, &[(0, BULK as u32)]));
    kernel.send(
        0,
        &Body::GetReq {
            header,
            cookie,
            sink,
        },
    );
    let done = kernel.hear_control(&mut || host.turn());
    assert_eq!(done, Body::GetDone(ended(6, -61)));
    assert_eq!(kernel.credits_heard, 2);
}

#[test]
fn an_accepted_offer_keeps_its_credit_until_done() {
    let (mut host, mut kernel) = Host::with_kernel();
    let (_, cookie, sink) = host_accepts(&mut host, &mut kernel, Entry::for_put(PORTAL, 1));
    assert_eq!((sink.fragments.len(), sink.bytes()), (1, BULK as u64));
    let owed = |host: &Host| host.credits().next().unwrap().owed;
    assert_eq!((kernel.credits_heard, owed(&host)), (0, 0));
    kernel.write(&sink, &pattern::data(2, BULK));
    kernel.send(0, &Body::PutDone(ended(cookie, BULK as i32)));
    pattern::check(&host.event().memory.unwrap(), 2, BULK);
    assert_eq!(owed(&host), 1);
}

#[test]
fn a_sink_comes_back_only_after_its_key_is_revoked() {
    let (mut host, mut kernel) = Host::with_kernel();
    host.faults.get().stall_revocations = true;
    let (_, cookie, sink) = host_accepts(&mut host, &mut kernel, Entry::for_put(PORTAL, 1));
    kernel.write(&sink, &pattern::data(2, BULK));
    kernel.send(0, &Body::PutDone(ended(cookie, BULK as i32)));
    host.assert_quiet();
    host.faults.get().stall_revocations = false;
    let memory = host.event().memory.unwrap();

    kernel.write(&sink, &pattern::data(3, BULK));
    kernel.hear_close(&mut || host.turn());
    pattern::check(&memory, 2, BULK);
}

#[test]
fn a_sinks_deadline_spares_the_connection_and_a_late_write_is_dropped() {
    let (mut host, mut kernel) = Host::with_kernel();
    let entry = Entry::for_put(PORTAL, 1).timeout(3 * SECOND);
    let (_, cookie, sink) = host_accepts(&mut host, &mut kernel, entry);
    let (_, bystander) = host_offers(&mut host, &mut kernel, &[BULK]);
    host.advance(3 * SECOND);
    let (_, memory) = host.failure(ErrorKind::TimedOut);

    kernel.write(&sink, &pattern::data(2, BULK));
    kernel.send(0, &Body::PutDone(ended(cookie, BULK as i32)));
    kernel.send(1, &Body::PutNak(ended(bystander, 0)));
    host.event().status.unwrap();
    pattern::check(&memory, 2, 0);
    host.advance(60 * SECOND);
    assert_eq!(host.credits().next().unwrap().owed, 1);
}

#[test]
fn on_a_card_an_unlinked_sink_has_a_grace_in_which_it_can_succeed() {
    let (mut host, mut kernel) = Host::with_kernel();
    host.faults.get().keeps_memory = true;
    let entry = Entry::for_put(PORTAL, 1).unlimited();
    let (entry, cookie, sink) = host_accepts(&mut host, &mut kernel, entry);
    assert!(host.core.unlink(entry));
    host.turn();
    host.advance(SECOND * 9 / 10);
    host.assert_quiet();
    kernel.write(&sink, &pattern::data(2, BULK));
    kernel.send(0, &Body::PutDone(ended(cookie, BULK as i32)));
    let event = host.event();
    event.status.unwrap();
    assert_eq!((event.kind, host.connections()), (EventKind::Put, 1));
    pattern::check(&event.memory.unwrap(), 2, BULK);
}

#[test]
fn on_a_card_only_a_write_after_the_grace_breaks_the_connection() {
    let (mut host, mut kernel) = Host::with_kernel();
    host.faults.get().keeps_memory = true;
    let outlast_grace = |host: &mut Host, kernel: &mut Scripted| {
        let (entry, cookie, sink) = host_accepts(host, kernel, Entry::for_put(PORTAL, 1));
        host.core.unlink(entry);
        host.turn();
        host.advance(SECOND);
        let (_, memory) = host.failure(ErrorKind::Cancelled);
        assert_eq!(host.faults.get().reserved_keys, [sink.key]);
        (cookie, sink, memory)
    };
    let (cookie, ..) = outlast_grace(&mut host, &mut kernel);
    kernel.send(0, &Body::PutDone(ended(cookie, -125)));
    host.until(|host| host.faults.get().reserved_keys.is_empty());
    host.advance(60 * SECOND);
    assert_eq!(host.credits().next().unwrap().owed, 1);

    let (_, sink, memory) = outlast_grace(&mut host, &mut kernel);
    host_offers(&mut host, &mut kernel, &[BULK]);
    kernel.write(&sink, &pattern::data(2, BULK));
    let (bystander, _) = host.failure(ErrorKind::Disconnected);
    assert!(bystander.contains("more than 1s after"), "{bystander}");
    pattern::check(&memory, 2, 0);
    assert!(host.faults.get().reserved_keys.is_empty());
    assert_eq!(host.core.stats().malformed, 0);
}

#[test]
fn a_source_that_never_finishes_loses_its_connection_after_the_timeout() {
    let (mut host, mut kernel) = Host::with_kernel();
    host_accepts(&mut host, &mut kernel, Entry::for_put(PORTAL, 1));
    host.advance(49 * SECOND);
    host.assert_quiet();
    host.advance(SECOND);
    let (text, _) = host.failure(ErrorKind::TimedOut);
    assert!(text.contains("50s for the data") && text.contains("c: 8, oc: 0, rc: 8"));
    kernel.hear_close(&mut || host.turn());
}

#[test]
fn a_withdrawn_offer_frees_its_memory_at_once_and_spares_the_connection() {
    let (mut host, mut kernel) = Host::with_kernel();
    let (handle, cancelled) = host_offers(&mut host, &mut kernel, &[BULK]);
    let (_, late) = host_offers(&mut host, &mut kernel, &[BULK]);
    host.core.unlink(handle);
    host.failure(ErrorKind::Cancelled);
    host.advance(10 * SECOND);
    host.failure(ErrorKind::TimedOut);

    let memory = kernel.memory(BULK);
    for cookie in [cancelled, late] {
        let sink = kernel.expose(&memory, &[(0, BULK as u32)]);
        kernel.send(0, &put_ack(cookie, sink));
        let done = kernel.hear_control(&mut || host.turn());
        assert_eq!(done, Body::PutDone(ended(88, -125)));
    }
    host.advance(60 * SECOND);
    assert_eq!((host.connections(), host.faults.get().writes), (1, 0));
}

#[test]
fn a_large_get_from_a_kernel_is_plain_and_takes_a_short_reply() {
    let (mut host, mut kernel) = Host::with_kernel();
    let sink = host.sink(&[8192, BULK]);
    (host.core.get(Get::new(kernel.id(), PORTAL, 1), sink)).unwrap();
    let Kind::Get { reply: handle, .. } = kernel.hear_immediate(&mut || host.turn()).0.kind else {
        panic!("no GET");
    };
    let header = header(&kernel, 9000, Kind::Reply { handle });
    kernel.send(1, &Body::PutReq { header, cookie: 1 });
    let Body::PutAck {
        sink_cookie, sink, ..
    } = kernel.hear_control(&mut || host.turn())
    else {
        panic!("no PUT_ACK");
    };
    assert_eq!(sink.bytes(), 9000);
    kernel.write(&sink, &pattern::data(4, 9000));
    kernel.send(0, &Body::PutDone(ended(sink_cookie, 9000)));
    let event = host.event();
    assert_eq!((event.kind, event.length), (EventKind::Reply, 9000));
    pattern::check(&event.memory.unwrap(), 4, 9000);
}

#[test]
fn a_sink_that_cannot_be_exposed_fails_alone() {
    let (mut host, mut kernel) = Host::with_kernel();
    host.faults.get().fail_expose = true;
    let sink = host.sink(&[BULK]);
    host.core.attach(Entry::for_put(PORTAL, 1), sink).unwrap();
    let header = put_header(&kernel, 1, BULK);
    kernel.send(0, &Body::PutReq { header, cookie: 5 });
    let nak = kernel.hear_control(&mut || host.turn());
    assert_eq!(
        (nak, kernel.credits_heard),
        (Body::PutNak(ended(5, -12)), 1)
    );
    host.failure(ErrorKind::Unavailable);
    assert_eq!(host.connections(), 1);
}

#[test]
fn memory_that_a_device_will_not_release_is_leaked_not_returned() {
    let (mut host, mut kernel) = Host::with_kernel();
    host_accepts(
        &mut host,
        &mut kernel,
        Entry::for_put(PORTAL, 1).unlimited(),
    );
    host.faults.get().fail_close = true;
    drop(kernel);
    let (_, memory) = host.failure(ErrorKind::Disconnected);
    assert!(memory.buffers().is_empty());
    assert!(host.core.stats().buffer_bytes >= BULK as u64);
}
