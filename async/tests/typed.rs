//! Typed methods as futures.

#![cfg(not(loom))]

use ulnet::{ErrorKind, Node};
use ulnet_async::{AsyncNode, Body, Bytes, Call, Client, Method, Refusal, Request, Server};

const LENGTH: Method<String, usize> = Method::new("length");
/// How many bytes of the bulk data have this value.
const COUNT: Method<u8, usize> = Method::new("count");
const FILL: Method<String, ()> = Method::new("fill");

async fn handle(request: &mut Request) -> Result<Body, Refusal> {
    if let Some(text) = request.arguments(LENGTH)? {
        return Ok(LENGTH.encode_reply(&text.len()));
    }
    if let Some(wanted) = request.arguments(COUNT)? {
        let sink = request.node().buffer(request.len).await.unwrap();
        let data = request.pull(sink).await.unwrap();
        return Ok(COUNT.encode_reply(&data.iter().filter(|&&byte| byte == wanted).count()));
    }
    if let Some(text) = request.arguments(FILL)? {
        request.push(Bytes::from(text)).await.unwrap();
        return Ok(FILL.encode_reply(&()));
    }
    Err(request.unknown_method())
}

async fn client() -> (Client, Call<'static>) {
    let [near, far] = [(); 2].map(|()| AsyncNode::spawn(Node::builder().build().unwrap()).unwrap());
    let server = Server::open(&far, 28).await.unwrap();
    tokio::spawn(server.serve(|mut request| async move {
        let outcome = handle(&mut request).await;
        request.reply_typed(outcome)
    }));
    (Client::new(&near).await.unwrap(), Call::new(far.id(), 28))
}

#[tokio::test]
async fn values_go_alone_and_beside_bulk_data() {
    let (client, call) = client().await;
    assert_eq!(
        client.invoke(call, LENGTH, &"four".into()).await.unwrap(),
        4
    );
    let bytes = Bytes::from(vec![7; 100_000]);
    let (count, reply) = client.invoke_write(call, COUNT, &7, bytes).await.unwrap();
    assert_eq!((count, reply.moved), (100_000, 100_000));
    let zeros = client.node().buffer(9000).await.unwrap();
    let (count, reply) = client.invoke_write(call, COUNT, &0, zeros).await.unwrap();
    assert_eq!(count, 9000);
    let text = "short".into();
    let ((), reply) = client
        .invoke_read(call, FILL, &text, reply.memory)
        .await
        .unwrap();
    assert_eq!(reply.into_bytes(), "short");
}

#[tokio::test]
async fn a_call_that_is_refused_or_too_long_gives_its_memory_back() {
    let (client, call) = client().await;
    let unknown = Method::<String, ()>::new("unknown");
    for (len, kind) in [(1, ErrorKind::Rejected), (4000, ErrorKind::InvalidInput)] {
        let (text, buffer) = ("x".repeat(len), client.node().buffer(99).await.unwrap());
        let alone = client.invoke(call, unknown, &text).await.unwrap_err();
        let write = client
            .invoke_write(call, unknown, &text, buffer)
            .await
            .unwrap_err();
        let read = client
            .invoke_read(call, unknown, &text, write.memory)
            .await
            .unwrap_err();
        assert_eq!(read.memory.len(), 99);
        for error in [alone, write.error, read.error] {
            assert!(error.kind() == kind && error.did_not_run(), "{error:?}");
        }
    }
}
