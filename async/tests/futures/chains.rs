//! Handlers that make calls, and what must not wait behind what.

use std::time::Duration;

use futures_util::future::join_all;
use ulnet::{Builder, Error, ErrorKind, Node};
use ulnet_async::{Bytes, Call, Client, ClientOptions, Form, Request, Server};

use crate::rig::{Rig, SERVICE, SOON, shm, spawn, started};

const MIB: usize = 1 << 20;

/// Takes a write, and passes it on for as many hops as its body says.
async fn pass_on<F: Form>(
    mut request: Request<F>,
    (client, next): (Client<F>, Call<'static>),
    says_whose: bool,
) -> Result<(), Error> {
    let sink = request.node().buffer(request.len).await?;
    let data = request.pull(sink).await?;
    assert!(data.iter().step_by(1000).all(|&byte| byte == 7));
    let Some(left) = request.body[0].checked_sub(1) else {
        return request.reply(1, &[]);
    };
    let next = if says_whose {
        next.on_behalf_of(&request)
    } else {
        next
    };
    let reply = client.write(next.body(&[left]), data).await?;
    request.reply(reply.code + 1, &[])
}

pub async fn a_ring_of_three_takes_a_thousand_writes_at_once<F: Rig>(builder: Builder) {
    let data = Bytes::from(vec![7; 80 << 10]);
    for says_whose in [false, true] {
        let nodes = join_all([(); 3].map(|()| F::node(builder.clone()))).await;
        let (mut links, mut servers) = (Vec::new(), Vec::new());
        for (node, next) in nodes.iter().zip(nodes.iter().cycle().skip(1)) {
            let link = (
                Client::new(node).await.unwrap(),
                Call::new(next.id(), SERVICE),
            );
            let server = Server::open(node, SERVICE).await.unwrap();
            links.push(link.clone());
            servers.push(server.handle());
            tokio::task::spawn_local(
                server.serve(move |request| pass_on(request, link.clone(), says_whose)),
            );
        }
        // Each server's own writes share its client with those of its handlers.
        let writes = (links.iter().cycle().take(1000))
            .map(|(client, next)| client.write(next.body(&[2]), data.clone()));
        for written in join_all(writes).await {
            assert_eq!(written.unwrap().code, 3);
        }
        let mut requests = 0;
        for server in servers {
            requests += server.stats().await.unwrap().requests;
            server.close();
        }
        assert_eq!(requests, 3000);
    }
}

#[tokio::test]
async fn small_and_nested_calls_pass_any_number_of_bulk_calls() {
    let (near, far) = (spawn(Node::builder().set("memory_limit", 32 << 20)), shm());
    let client = Client::new(&near).await.unwrap();
    let mut server = Server::open(&far, SERVICE).await.unwrap();
    let (call, shared) = (Call::new(far.id(), SERVICE), Bytes::from(vec![7; MIB]));
    let mut pooled = near.buffer(MIB).await.unwrap();
    pooled.fill(7);
    let pooled = Bytes::from_owner(pooled);
    // Some wait for their turn, and some for the memory to be copied to.
    let sources = std::iter::repeat_n(&pooled, 2000).chain(std::iter::repeat_n(&shared, 100));
    let bulk = sources.map(|source| started(client.write(call, source.clone())));
    let _bulk = Vec::from_iter(bulk);
    let (parent, mut held) = (server.accept().await.unwrap(), Vec::new());

    let nested = call.on_behalf_of(&parent);
    for (call, source) in [(call, Bytes::from("small")), (nested, shared.clone())] {
        let answer = async {
            loop {
                let request = server.accept().await.unwrap();
                if *request.body == *b"urgent" {
                    return request.reply(4, &[]).unwrap();
                }
                held.push(request);
            }
        };
        let (reply, ()) = tokio::join!(client.write(call.body(b"urgent"), source), answer);
        assert_eq!(reply.unwrap().code, 4);
    }
    // A handler on the calling node would find room too.
    near.buffer(16 * MIB).await.unwrap();
}

#[tokio::test]
async fn an_inherited_deadline_counts_while_a_call_waits() {
    let node = spawn(Node::builder().set("memory_limit", 8 << 20));
    let client = Client::new(&node).await.unwrap();
    let mut server = Server::open(&node, SERVICE).await.unwrap();
    let call = Call::new(node.id(), SERVICE);
    let _first = started(client.call(call.timeout(20 * SOON)));
    let parent = server.accept().await.unwrap();
    let nested = call.on_behalf_of(&parent).timeout(Duration::MAX);
    let _second = started(client.call(nested));
    assert!(server.accept().await.unwrap().timeout <= 21 * SOON);

    let (_full, shared) = (node.buffer(6 * MIB).await, Bytes::from(vec![0; 2 * MIB]));
    let cause = client
        .write(nested, shared.clone())
        .await
        .unwrap_err()
        .error;
    assert_eq!(
        (cause.kind(), cause.did_not_run()),
        (ErrorKind::TimedOut, true)
    );
}

#[tokio::test]
async fn only_an_idempotent_call_outlives_a_restart_of_its_server() {
    let (far, client) = (shm(), Client::new(&shm()).await.unwrap());
    let mut server = Server::open(&far, SERVICE).await.unwrap();
    let call = Call::new(far.id(), SERVICE);
    let (plain, idempotent) = (
        started(client.call(call)),
        started(client.call(call.idempotent())),
    );
    let _held = [server.accept().await, server.accept().await];
    far.shutdown(Duration::ZERO).await;

    let far = spawn(Node::builder().port(far.id().user_port().unwrap()));
    let mut server = Server::open(&far, SERVICE).await.unwrap();
    let request = server.accept().await.unwrap();
    assert!(request.is_replay);
    request.reply(2, &[]).unwrap();
    assert_eq!(idempotent.await.unwrap().code, 2);
    assert!(!plain.await.unwrap_err().did_not_run());
}

#[tokio::test]
async fn the_calls_of_one_step_leave_room_for_those_of_the_next() {
    let (node, calls) = (shm(), 2000);
    let (client, call) = (
        Client::new(&node).await.unwrap(),
        Call::new(node.id(), SERVICE),
    );
    let server = Server::open(&node, SERVICE).await.unwrap();
    // Every step of every chain goes through one client, to one server.
    let serving = server.serve(async |request: Request| {
        let Some(left) = request.body[0].checked_sub(1) else {
            return request.reply(1, &[]);
        };
        let reply = client.call(call.body(&[left]).on_behalf_of(&request)).await;
        request.reply(reply?.code + 1, &[])
    });
    let mut options = ClientOptions::default();
    options.max_rpcs_in_flight = calls;
    let first = join_all([(); 4].map(|()| Client::with_options(&node, options))).await;
    let chains = (first.iter().flatten().cycle().take(calls)).map(|one| one.call(call.body(&[15])));
    let replies = tokio::select! {
        replies = join_all(chains) => replies,
        () = serving => unreachable!("it is never closed"),
    };
    assert_eq!(replies.len(), calls);
    for reply in replies {
        assert_eq!(reply.unwrap().code, 16);
    }
}
