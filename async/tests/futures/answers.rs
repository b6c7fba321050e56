//! What a handler can do with a request, and what its client learns.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ulnet::{Builder, Error, ErrorKind};
use ulnet_async::{Bytes, Call, Client, MAX_BODY, MAX_BULK, Request, Server, Threaded};
use ulnet_testkit::{PATIENCE, pattern};

use crate::rig::{Rig, SERVICE, SOON, hold_up, shm, spawn, started};

const MIB: usize = 1 << 20;

async fn pair<F: Rig>(builder: Builder) -> (Client<F>, Server<F>, Call<'static>) {
    let (near, far) = (F::node(builder.clone()).await, F::node(builder).await);
    let server = Server::open(&far, SERVICE).await.unwrap();
    let client = Client::new(&near).await.unwrap();
    (client, server, Call::new(far.id(), SERVICE))
}

#[track_caller]
fn assert_did_not_run(cause: &Error, kind: ErrorKind) {
    assert_eq!((cause.kind(), cause.did_not_run()), (kind, true), "{cause}");
}

pub async fn a_long_vector_is_one_request_that_moves_in_ranges<F: Rig>(builder: Builder) {
    let (client, mut server, call) = pair::<F>(builder).await;
    let data = pattern::data(1, 4 * MIB);
    let handler = async {
        let write = server.accept().await.unwrap();
        assert_eq!(
            (write.offset, write.len, write.total),
            (0, 4 * MIB, 4 * MIB)
        );
        // Two from one offset, of which the later is the shorter.
        let ranges = [(MIB, 3 * MIB), (0, MIB), (MIB, 5)];
        let parts = join_all(ranges.map(async |(offset, len)| {
            let sink = write.node().buffer(len).await.unwrap();
            let part = write.pull_range(offset, sink).await.unwrap();
            assert!(*part == data[offset..][..len]);
            (offset, Bytes::from_owner(part))
        }));
        let parts = parts.await;
        write.reply(0, &[]).unwrap();

        let read = server.accept().await.unwrap();
        let push = |(offset, part): &(usize, Bytes)| read.push_range(*offset, part.clone());
        let pushed = join_all(parts.iter().map(push)).await;
        assert_eq!(
            Vec::from_iter(pushed.iter().map(Result::is_ok)),
            [true, true, false]
        );
        read.reply(0, &[]).unwrap();
    };
    let calls = async {
        let written = client.write(call, Bytes::from(data.clone())).await;
        assert_eq!(written.unwrap().moved, 4 * MIB);
        let sink = client.node().buffer(5 * MIB).await.unwrap();
        client.read(call, sink).await.unwrap().into_bytes()
    };
    assert!(tokio::join!(handler, calls).1 == data);
    assert_eq!(server.stats().await.unwrap().requests, 2);
    assert_eq!(client.stats().await.unwrap().rpcs, 2);
}

pub async fn replies_need_no_guessed_size<F: Rig>(builder: Builder) {
    let (client, mut server, call) = pair::<F>(builder).await;
    for len in [0, MAX_BODY, MAX_BODY + 1, 3 * MIB] {
        let data = pattern::data(2, len);
        let calls = [(); 2].map(|()| started(client.call(call)));
        server.accept().await.unwrap().reply(1, &data).unwrap();
        let request = server.accept().await.unwrap();
        request.reply_with_vec(1, data.clone()).unwrap();
        for reply in join_all(calls).await {
            assert!(reply.is_ok_and(|reply| reply.code == 1 && *reply.body == data));
        }
    }
}

#[tokio::test]
async fn a_clients_limits_can_be_changed() {
    let (client, mut server, call) = pair::<Threaded>(ulnet::Node::builder()).await;
    client.set_max_pages_per_rpc(0).await.unwrap_err();
    client.set_max_pages_per_rpc(1).await.unwrap();
    client.set_max_rpcs_in_flight(1).await.unwrap();
    let _reading = started(client.read(call, client.node().buffer(8192).await.unwrap()));
    let first = server.accept().await.unwrap();
    assert_eq!(client.stats().await.unwrap().rpcs, 1);
    client.set_max_rpcs_in_flight(2).await.unwrap();
    let second = server.accept().await.unwrap();
    assert_eq!((second.offset, second.call_id), (4096, first.call_id));
}

pub async fn a_call_that_is_turned_away_did_not_run<F: Rig>(builder: Builder) {
    let (client, mut server, call) = pair::<F>(builder).await;
    let (busy, held) = (started(client.call(call)), started(client.call(call)));
    server.accept().await.unwrap().busy().unwrap();
    assert_did_not_run(&busy.await.unwrap_err(), ErrorKind::Busy);

    let (request, handle) = (server.accept().await.unwrap(), server.handle());
    let unread = started(client.call(call));
    while handle.stats().await.unwrap().requests < 3 {}
    handle.close();
    assert_did_not_run(&unread.await.unwrap_err(), ErrorKind::Draining);
    assert_did_not_run(&client.call(call).await.unwrap_err(), ErrorKind::Draining);
    assert!(server.accept().await.is_none());
    request.reply(5, &[]).unwrap();
    assert_eq!(held.await.unwrap().code, 5);
    assert_did_not_run(&client.call(call).await.unwrap_err(), ErrorKind::NoService);
}

#[tokio::test]
async fn a_call_that_never_leaves_did_not_run() {
    let node = spawn(ulnet::Node::builder().set("memory_limit", 8 << 20));
    let (client, call) = (
        Client::new(&node).await.unwrap(),
        Call::new(node.id(), SERVICE),
    );
    let long = client.call(call.body(&[0; MAX_BODY + 1])).await;
    assert_did_not_run(&long.unwrap_err(), ErrorKind::InvalidInput);
    let long = client.write(call, Bytes::from(vec![0; MAX_BULK + 1])).await;
    assert_did_not_run(&long.unwrap_err().error, ErrorKind::InvalidInput);

    let (_full, shared) = (node.buffer(6 * MIB).await, Bytes::from(vec![0; 2 * MIB]));
    let late = client.write(call.timeout(SOON), shared.clone()).await;
    assert_did_not_run(&late.unwrap_err().error, ErrorKind::TimedOut);
    node.shutdown(SOON).await;
    assert_did_not_run(&client.call(call).await.unwrap_err(), ErrorKind::Cancelled);
}

#[tokio::test]
async fn a_future_resolves_when_the_client_gives_up_runs_out_of_time_or_goes() {
    let far = shm();
    let mut server = Server::open(&far, SERVICE).await.unwrap();
    let call = Call::new(far.id(), SERVICE).timeout(Duration::MAX);
    let assert_abandoned = async |request: Request, abandoned| {
        let _: () = tokio::time::timeout(PATIENCE, abandoned).await.unwrap();
        assert!(!request.is_awaited().await);
        request.abandoned().await;
    };
    let client = Client::new(&shm()).await.unwrap();

    let calling = started(client.call(call));
    let request = server.accept().await.unwrap();
    let mut abandoned = started(request.abandoned());
    assert!(request.is_awaited().await && (&mut abandoned).now_or_never().is_none());
    drop(calling);
    assert_abandoned(request, abandoned).await;

    // A stopped client cannot say that its time is up.
    let calling = started(client.call(call.timeout(20 * SOON)));
    let request = server.accept().await.unwrap();
    let (stopped, abandoned) = (hold_up(client.node()), Box::pin(request.abandoned()));
    assert_abandoned(request, abandoned).await;
    drop((stopped, calling));

    let _calling = started(client.call(call));
    let request = server.accept().await.unwrap();
    let abandoned = started(request.abandoned());
    client.node().shutdown(Duration::ZERO).await;
    assert_abandoned(request, abandoned).await;
}

pub async fn a_shutdown_waits_until_long_replies_are_fetched<F: Rig>(builder: Builder) {
    let (near, far) = (F::node(builder.clone()).await, F::node(builder).await);
    let mut server = Server::open(&far, SERVICE).await.unwrap();
    let (client, data) = (
        Client::new(&near).await.unwrap(),
        pattern::data(3, 12 * MIB),
    );
    let handler = async {
        server.accept().await.unwrap().reply(0, &data).unwrap();
        far.shutdown(PATIENCE).await;
    };
    let (reply, ()) = tokio::join!(client.call(Call::new(far.id(), SERVICE)), handler);
    assert!(*reply.unwrap().body == data);
}
