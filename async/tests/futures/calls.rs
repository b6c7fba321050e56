//! Handlers that go wrong, and calls that are misused.

use std::time::Duration;

use pollster::block_on;
use ulnet::{Error, ErrorKind};
use ulnet_async::{
    AsyncNode, Bytes, Call, Client, ClientOptions, MAX_BODY, MAX_REPLY, Request, Server,
    ServerOptions,
};
use ulnet_testkit::wait_until;

use crate::rig::{SERVICE, SOON, holdings, shm, started};

async fn moody(request: Request) -> Result<(), Error> {
    match &request.body[..] {
        b"panic" => panic!("as the test asked"),
        b"drop" => Ok(()),
        b"long" => request.reply_with_vec(0, vec![0; MAX_REPLY + 1]),
        _ => request.reply(7, b"fine"),
    }
}

async fn only_the_bad_requests_fail(server: &AsyncNode) {
    let client = Client::new(&shm()).await.unwrap();
    let call = Call::new(server.id(), SERVICE);
    for (body, why) in [
        ("panic", "panicked"),
        ("drop", "no reply"),
        ("long", "longer than 64 MiB"),
    ] {
        let cause = client.call(call.body(body.as_bytes())).await.unwrap_err();
        assert_eq!(cause.kind(), ErrorKind::Remote);
        assert!(cause.to_string().contains(why), "{cause}");
        let reply = client.call(call).await.unwrap();
        assert_eq!((reply.code, &reply.body[..]), (7, &b"fine"[..]));
    }
}

#[test]
fn a_panic_in_a_handler_fails_its_request_alone_with_no_runtime() {
    let node = shm();
    let server = block_on(Server::open(&node, SERVICE)).unwrap();
    let serving = std::thread::spawn(|| block_on(server.serve(moody)));
    block_on(only_the_bad_requests_fail(&node));
    block_on(node.shutdown(SOON));
    serving.join().unwrap();
}

#[tokio::test]
async fn a_panic_in_a_task_fails_its_request_alone_and_once() {
    let node = shm();
    let mut server = Server::open(&node, SERVICE).await.unwrap();
    let serving = tokio::spawn(async move {
        let mut count = 0;
        while let Some(request) = server.accept().await {
            tokio::spawn(moody(request));
            count += 1;
        }
        count
    });
    only_the_bad_requests_fail(&node).await;
    node.shutdown(SOON).await;
    assert_eq!(serving.await.unwrap(), 6);
}

#[tokio::test]
async fn misuse_is_an_error_that_gives_the_memory_back() {
    let node = shm();
    let client = Client::new(&node).await.unwrap();
    let mut server = Server::open(&node, SERVICE).await.unwrap();
    for portal in [SERVICE, 0, 60, 64] {
        let refusal = Server::open(&node, portal).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    }
    let call = Call::new(node.id(), SERVICE);
    let buffer = async |len| node.buffer(len).await.unwrap();
    let long = client.write(call.body(&[0; MAX_BODY + 1]), buffer(3).await);
    assert_eq!(long.await.unwrap_err().memory.len(), 3);

    let reading = started(client.read(call, buffer(8).await));
    let mut request = server.accept().await.unwrap();
    assert_eq!(
        request
            .pull(buffer(8).await)
            .await
            .unwrap_err()
            .memory
            .len(),
        8
    );
    assert_eq!(
        request
            .push(buffer(9).await)
            .await
            .unwrap_err()
            .memory
            .len(),
        9
    );
    request.push(Bytes::new()).await.unwrap();
    request.push(Bytes::from("short")).await.unwrap();
    request.push(Bytes::from("again")).await.unwrap_err();
    request.reply(0, &[]).unwrap();
    assert_eq!(reading.await.unwrap().into_bytes(), "short");
}

#[tokio::test]
async fn a_dropped_server_fails_unread_requests_and_lets_handlers_finish() {
    let node = shm();
    let idle = holdings(&node);
    let client = Client::new(&node).await.unwrap();
    let mut server = Server::open(&node, SERVICE).await.unwrap();
    let call = Call::new(ulnet::Nid::LOOPBACK, SERVICE);
    let (first, second) = (started(client.call(call)), started(client.call(call)));
    let taken = server.accept().await.unwrap();
    wait_until(|| block_on(server.stats()).unwrap().requests == 2);
    drop(server);
    let cause = second.await.unwrap_err();
    assert_eq!(
        (cause.kind(), cause.did_not_run()),
        (ErrorKind::Draining, true)
    );

    let successor = Server::open(&node, SERVICE).await.unwrap();
    taken.reply(3, &[]).unwrap();
    assert_eq!(first.await.unwrap().code, 3);
    drop((successor, client));
    wait_until(|| holdings(&node).0 == idle.0);
}

#[tokio::test]
async fn a_handler_learns_that_its_call_was_dropped() {
    let node = shm();
    let client = Client::new(&node).await.unwrap();
    let mut server = Server::open(&node, SERVICE).await.unwrap();
    let calling = started(client.call(Call::new(node.id(), SERVICE).timeout(Duration::MAX)));
    let request = server.accept().await.unwrap();
    assert!(request.is_awaited().await);
    drop(calling);
    wait_until(|| !block_on(request.is_awaited()));
}

#[tokio::test]
async fn calls_past_the_limits_wait_and_keep_their_order() {
    let node = shm();
    let mut options = ClientOptions::default();
    (options.max_rpcs_in_flight, options.max_queued) = (1, 1);
    let client = Client::with_options(&node, options).await.unwrap();
    let mut server = Server::open(&node, SERVICE).await.unwrap();
    let (call, bodies) = (Call::new(node.id(), SERVICE), Vec::from_iter(0..50));
    let calls =
        Vec::from_iter((bodies.chunks(1)).map(|body| started(client.call(call.body(body)))));
    for number in &bodies {
        let request = server.accept().await.unwrap();
        assert_eq!(request.body[0], *number);
        request.reply(0, &[]).unwrap();
    }
    for call in calls {
        assert_eq!(call.await.unwrap().code, 0);
    }
}

#[tokio::test]
async fn a_server_that_nobody_reads_holds_no_more_than_max_requests() {
    let node = shm();
    let mut options = ServerOptions::from(SERVICE);
    options.max_requests = 4;
    let server = Server::with_options(&node, options).await.unwrap();
    let client = Client::new(&shm()).await.unwrap();
    let call = Call::new(node.id(), SERVICE);
    let _held = [(); 6].map(|()| started(client.call(call)));
    let cause = client.call(call.timeout(20 * SOON)).await.unwrap_err();
    assert_eq!(cause.kind(), ErrorKind::TimedOut);
    // One client has half.
    let stats = server.stats().await.unwrap();
    assert_eq!((stats.requests, stats.waited), (2, 5));
}
