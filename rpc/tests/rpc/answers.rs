//! What a caller and a handler are told, and how soon.

use std::time::Duration;

use ulnet::{Error, ErrorKind};
use ulnet_rpc::{Call, Client, ClientOptions, Server};
use ulnet_testkit::Polled;

use crate::rig::PORTAL;
use crate::site::{Network, Site};

/// With no deadline, so that only an answer can end it.
#[track_caller]
fn refusal(site: &mut Site, call: Call<'_>) -> Error {
    site[0].call(call.timeout(Duration::MAX));
    let error = site.completion(0).status.unwrap_err();
    assert!(error.did_not_run(), "{error}");
    error
}

pub fn a_portal_that_is_not_open_or_is_draining_says_so(network: Network) {
    let mut site = Site::new(network, 3);
    let elsewhere = Call::new(site[1].node.id(), PORTAL + 1);
    let error = refusal(&mut site, elsewhere);
    assert!(error.kind() == ErrorKind::NoService && error.to_string().contains("portal 29"));

    site.greet(0, 1);
    let call = site.call_to(1);
    site[2].call(call);
    let last = site.request(1);
    let (server, node) = site[1].server();
    server.close(node);
    for _known_or_not in 0..2 {
        assert_eq!(refusal(&mut site, call).kind(), ErrorKind::Draining);
    }
    site[1].reply(last.id, b"served");
    assert_eq!(*site.completion(2).reply, *b"served");
    site.until(|site| site[1].server().0.has_ended().then_some(()));
    assert_eq!(refusal(&mut site, call).kind(), ErrorKind::NoService);

    site[1].server = Some(Server::open(&mut site[1].node, PORTAL).unwrap());
    site.greet(0, 1);
}

pub fn a_successor_serves_while_its_predecessor_drains(network: Network) {
    let mut site = Site::new(network, 2);
    let call = site.call_to(1);
    site[0].call(call);
    let last = site.request(1);
    let twice = Server::open(&mut site[1].node, PORTAL).unwrap_err();
    assert!(
        twice.to_string().contains("has a server already"),
        "{twice}"
    );
    let mut old = site[1].server.take().unwrap();
    old.close(&mut site[1].node);
    site[1].server = Some(Server::open(&mut site[1].node, PORTAL).unwrap());

    site[0].call(call);
    let new = site.until(|site| {
        assert!(old.poll(&mut site[1].node).is_none());
        site[1].requests.pop_front()
    });
    site[1].reply(new.id, b"new");
    assert_eq!(*site.completion(0).reply, *b"new");
    old.reply(&mut site[1].node, last.id, 0, b"old").unwrap();
    assert_eq!(*site.completion(0).reply, *b"old");
}

pub fn a_handler_can_say_that_it_is_busy(network: Network) {
    let mut site = Site::new(network, 2);
    let (call, sink) = (site.call_to(1), site[0].untouched(1 << 20));
    site[0].read(call, sink);
    let id = site.request(1).id;
    let (server, node) = site[1].server();
    server.busy(node, id).unwrap();
    let done = site.completion(0);
    let error = done.status.unwrap_err();
    assert_eq!((error.kind(), error.did_not_run()), (ErrorKind::Busy, true));
    assert_eq!(done.memory.len(), 1 << 20);
}

pub fn a_request_is_not_awaited_once_its_client_or_its_time_has_gone(network: Network) {
    let endings: [fn(&mut Site, ulnet_rpc::CallId); 4] = [
        |site, id| {
            let member = &mut site[0];
            assert!(member.client.cancel(&mut member.node, id));
        },
        |site, _| site[0].client = Client::new(ClientOptions::default()).unwrap(),
        |site, _| site.kill(0),
        // Only the server's own clock can tell.
        |site, _| site[0].is_stopped = true,
    ];
    for (index, end) in endings.into_iter().enumerate() {
        let mut site = Site::new(network, 2);
        site.greet(0, 1);
        let timeout = [Duration::MAX, Duration::from_secs(2)][index / 3];
        let call = site.call_to(1).timeout(timeout);
        let id = site[0].call(call);
        let request = site.request(1);
        let (server, node) = site[1].server();
        server.watch(node, request.id).unwrap();
        assert!(server.is_awaited(request.id));
        end(&mut site, id);
        assert_eq!(site.until(|site| site[1].abandoned.pop_front()), request.id);
        assert!(!site[1].server().0.is_awaited(request.id));
        site[1].reply(request.id, &[]);
    }
}

pub fn errors_speak_of_the_call_and_of_how_far_it_came(network: Network) {
    let mut site = Site::new(network, 2);
    site.greet(0, 1);
    let call = site.call_to(1).timeout(Duration::from_secs(2));
    let limit = ClientOptions::default().max_rpcs_in_flight;
    for token in 0..=limit as u64 {
        let sink = site[0].untouched(1 << 20);
        let timeout = Duration::from_secs(if token == limit as u64 { 1 } else { 2 });
        site[0].read(call.token(token).timeout(timeout), sink);
    }
    site.until(|site| (site[0].done.len() > limit).then_some(()));
    assert_eq!(site[1].requests.len(), limit);
    for done in site[0].done.drain(..) {
        let (error, was_queued) = (done.status.unwrap_err(), done.token == limit as u64);
        let text = error.to_string();
        assert!(text.starts_with("the call to ") && error.kind() == ErrorKind::TimedOut);
        assert!(
            !text.contains("entry") && !text.contains("match bits"),
            "{text}"
        );
        assert_eq!(text.contains("waiting its turn"), was_queued, "{text}");
        assert_eq!(error.did_not_run(), was_queued, "{text}");
    }
}
