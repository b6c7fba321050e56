//! A handler runs at most once for a call, and an error says whether it has.

use std::time::Duration;

use ulnet::{ErrorKind, MessageType};
use ulnet_rpc::{REPLY_PORTAL, Server};
use ulnet_testkit::{Polled, pattern};

use crate::rig::PORTAL;
use crate::site::{Network, Site};

pub fn a_lost_request_or_reply_is_sent_again_and_the_handler_runs_once(network: Network) {
    for (loser, portal) in [(1, PORTAL), (0, REPLY_PORTAL)] {
        let mut site = Site::new(network, 2);
        site.greet(0, 1);
        site[loser].lose(&[MessageType::Put], &[portal]);
        let (call, mut runs) = (site.call_to(1), 0u8);
        site[0].call(call);
        let done = site.until(|site| {
            site[loser].heal_after_a_loss();
            if let Some(request) = site[1].requests.pop_front() {
                runs += 1;
                site[1].reply(request.id, &[runs]);
            }
            site[0].done.pop_front()
        });
        done.status.unwrap();
        site.greet(0, 1);
        assert_eq!(
            (&*done.reply, site[1].server().0.stats().requests),
            (&[1][..], 3)
        );
    }
}

pub fn a_slow_handler_is_not_given_the_copies(network: Network) {
    let mut site = Site::new(network, 2);
    let call = site.call_to(1);
    site[0].call(call);
    let request = site.request(1);
    site.until(|site| (site[1].server().0.stats().repeats >= 2).then_some(()));
    assert!(site[1].requests.is_empty() && site[1].server().0.is_awaited(request.id));
    site[1].reply(request.id, b"once");
    assert_eq!(*site.completion(0).reply, *b"once");
}

pub fn bulk_data_that_is_lost_on_the_way_is_moved_again(network: Network) {
    const LEN: usize = 3 << 20;
    let mut site = Site::new(network, 2);
    site.greet(0, 1);
    site[0].lose(&[MessageType::Put], &[ulnet_rpc::BULK_PORTAL]);
    let (call, sink) = (site.call_to(1), site[0].untouched(LEN));
    site[0].read(call, sink);
    let request = site.request(1);
    let source = site[1].node.adopt(pattern::data(1, LEN)).unwrap();
    site[1].transfer(request.id, source);
    site.until(|site| site[0].heal_after_a_loss());
    site.moved(1).status.unwrap();
    site[1].reply(request.id, &[]);
    let done = site.completion(0);
    assert_eq!((done.status.is_ok(), done.moved), (true, LEN));
    pattern::check(&done.memory, 1, LEN);
}

pub fn a_restart_leaves_the_outcome_unknown_unless_the_call_is_idempotent(network: Network) {
    let mut site = Site::new(network, 2);
    let call = site.call_to(1);
    site[0].call(call.body(b"append"));
    let data = site[0].node.adopt(pattern::data(2, 50_000)).unwrap();
    site[0].write(call.body(b"overwrite").idempotent(), data);
    let first = [site.request(1), site.request(1)];
    assert!(first.iter().all(|request| !request.is_replay));
    site.restart(1);

    let error = site.completion(0).status.unwrap_err();
    assert_eq!(
        (error.kind(), error.did_not_run()),
        (ErrorKind::OutcomeUnknown, false)
    );
    let again = site.request(1);
    assert!(*again.body == *b"overwrite" && again.is_replay);
    let sink = site[1].untouched(again.len);
    site[1].transfer(again.id, sink);
    pattern::check(&site.moved(1).memory, 2, 50_000);
    site[1].reply(again.id, &[]);
    assert_eq!(site.completion(0).moved, 50_000);
    assert_eq!(site[1].server().0.stats().requests, 1);
}

pub fn a_restart_between_calls_goes_unnoticed(network: Network) {
    let mut site = Site::new(network, 2);
    site.greet(0, 1);
    for restarts_process in [true, false] {
        if restarts_process {
            site.restart(1);
        } else {
            site[1].server = None;
            site[1].server = Some(Server::open(&mut site[1].node, PORTAL).unwrap());
        }
        // The clocks tick every few milliseconds, and cannot tell closer events apart.
        std::thread::sleep(Duration::from_millis(100));
        site.greet(0, 1);
        assert_eq!(site[1].server().0.stats().requests, 1);
    }
}

pub fn a_server_that_is_dropped_with_a_request_is_not_succeeded_in_it(network: Network) {
    let mut site = Site::new(network, 2);
    let call = site.call_to(1);
    site[0].call(call);
    site.request(1);
    site[1].server = None;
    site[1].server = Some(Server::open(&mut site[1].node, PORTAL).unwrap());
    let error = site.completion(0).status.unwrap_err();
    assert_eq!(
        (error.kind(), error.did_not_run()),
        (ErrorKind::OutcomeUnknown, false)
    );
    assert_eq!(site[1].server().0.stats().requests, 0);
}

pub fn a_call_that_did_not_run_never_does(network: Network) {
    let mut site = Site::new(network, 2);
    site[1].is_stopped = true;
    let call = site.call_to(1).timeout(Duration::from_millis(100));
    site[0].call(call.body(b"unsent"));
    let error = site.completion(0).status.unwrap_err();
    assert!(
        error.kind() == ErrorKind::TimedOut && error.did_not_run(),
        "{error}"
    );
    site[1].is_stopped = false;
    site.greet(0, 1);
    assert_eq!(site[1].server().0.stats().requests, 1);

    site[1].is_stopped = true;
    site[0].call(call);
    let error = site.completion(0).status.unwrap_err();
    assert!(
        error.kind() == ErrorKind::TimedOut && !error.did_not_run(),
        "{error}"
    );
}

/// As a server does that is restarting. Behind a router, it is the router that it hangs up on.
#[test]
fn a_hang_up_during_the_tcp_hello_is_outlived() {
    for is_routed in [false, true] {
        let kind = "tcp";
        let mut site = Site::new(Network { kind, is_routed }, 2);
        let (call, id) = (site.call_to(1), site[1].node.id());
        site.kill(1);
        let address = (id.nid().ipv4().unwrap(), id.user_port().unwrap());
        let listener = std::net::TcpListener::bind(address).unwrap();
        listener.set_nonblocking(true).unwrap();
        site[0].call(call);
        let (mut socket, _) = site.until(|_| listener.accept().ok());
        socket.set_nonblocking(true).unwrap();
        site.until(|_| std::io::Read::read(&mut socket, &mut [0; 4096]).ok());
        drop((socket, listener));
        site.restart(1);
        let request = site.request(1);
        site[1].reply(request.id, &[]);
        site.completion(0).status.unwrap();
    }
}
