//! What would crash a kernel or cost its connection, and so is never done to one.

use std::time::Duration;

use ulnet_core::{Entry, ErrorKind, Get, Lnd, Put};
use ulnet_o2ib::wire::Body;
use ulnet_testkit::scripted::Scripted;

use crate::host::{BULK, Host, PORTAL, put_header};
use crate::rendezvous::ended;

#[test]
fn an_offset_or_a_put_to_portal_0_is_not_sent() {
    let (mut host, mut kernel) = Host::with_kernel();
    for len in [8, BULK] {
        let (source, sink) = (host.source(&[len], 1), host.sink(&[len]));
        (host
            .core
            .put(Put::new(kernel.id(), PORTAL, 1).offset(8), source))
        .unwrap();
        (host
            .core
            .get(Get::new(kernel.id(), 0, 1 << 63).offset(4096), sink))
        .unwrap();
        for _ in 0..2 {
            let (text, memory) = host.failure(ErrorKind::InvalidInput);
            assert!(text.contains("use offset 0"), "{text}");
            assert!(host.core.put(Put::new(kernel.id(), 0, 1), memory).is_err());
        }
    }
    host.assert_quiet();
    assert!(kernel.poll().is_none());
    let credits: Vec<_> = host.credits().map(|one| one.available).collect();
    assert_eq!(credits, [8]);
}

/// Returns when the offer has waited as long as it may.
fn park_an_offer() -> (Host, Scripted) {
    let (mut host, mut kernel) = Host::with_kernel();
    host.core.set_lazy(PORTAL, true).unwrap();
    let header = put_header(&kernel, 1, BULK);
    kernel.send(0, &Body::PutReq { header, cookie: 77 });
    host.until(|host| host.core.stats().parked == 1);
    host.advance(Duration::from_secs(3));
    assert!(kernel.poll().is_none());
    (host.core).set_time(host.core.now() + Duration::from_secs(1));
    (host, kernel)
}

#[test]
fn a_parked_offer_is_declined_before_the_5_seconds_of_2_12() {
    let (mut host, mut kernel) = park_an_offer();
    let answer = kernel.hear_control(&mut || host.turn());
    assert_eq!(answer, Body::PutNak(ended(77, -110)));
    let stats = host.core.stats();
    assert_eq!((stats.parked, stats.messages_dropped), (0, 1));
    assert_eq!((kernel.credits_heard, host.connections()), (1, 1));
    host.core.audit();
}

#[test]
fn an_offer_that_is_matched_at_its_last_moment_is_accepted() {
    let (mut host, mut kernel) = park_an_offer();
    let sink = host.sink(&[BULK]);
    host.core.attach(Entry::for_put(PORTAL, 1), sink).unwrap();
    host.lnd.expire(&mut host.core);
    let answer = kernel.hear_control(&mut || host.turn());
    assert!(matches!(answer, Body::PutAck { .. }), "{answer:?}");
}

#[test]
fn an_offer_that_another_connections_timeout_frees_does_not_time_out_too() {
    let (mut host, mut stalled) = Host::with_kernel();
    let mut other_rail = host.new_kernel();
    host.core
        .add_peer(stalled.id(), &[other_rail.id().nid()], true)
        .unwrap();
    let sink = host.sink(&[BULK]);
    host.core.attach(Entry::for_put(PORTAL, 1), sink).unwrap();
    let header = put_header(&stalled, 1, BULK);
    stalled.send(0, &Body::PutReq { header, cookie: 1 });
    stalled.hear_control(&mut || host.turn());
    let header = put_header(&other_rail, 1, BULK);
    other_rail.send(0, &Body::PutReq { header, cookie: 2 });
    host.until(|host| host.core.stats().messages == 2);

    host.core
        .set_time(host.core.now() + Duration::from_secs(50));
    host.lnd.expire(&mut host.core);
    let answer = other_rail.hear_control(&mut || host.turn());
    assert!(matches!(answer, Body::PutAck { .. }), "{answer:?}");
    assert_eq!(host.connections(), 1);
    host.core.audit();
}
