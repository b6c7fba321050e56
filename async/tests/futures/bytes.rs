//! `Bytes` in and out, and when they are copied.

use ulnet::{Builder, Entry, ErrorKind, Get, MAX_PAYLOAD, Put};
use ulnet_async::{AsyncNode, Bytes, Call, Client, Form, Server};
use ulnet_testkit::{pattern, wait_until};

use crate::rig::{PORTAL, Rig, SERVICE, hold_up, holdings, shm, started};

async fn pooled<F: Form>(node: &AsyncNode<F>, data: &[u8]) -> Bytes {
    let mut buffer = node.buffer(data.len()).await.unwrap();
    buffer.copy_from_slice(data);
    Bytes::from_owner(buffer)
}

pub async fn every_kind_of_bytes_arrives_whole<F: Rig>(builder: Builder) {
    let (near, far) = (F::node(builder.clone()).await, F::node(builder).await);
    let client = Client::new(&near).await.unwrap();
    let mut server = Server::open(&far, SERVICE).await.unwrap();
    for len in [1, 5000, (1 << 20) + 5000] {
        let data = pattern::data(len as u64, len + 7);
        let shared = Bytes::from(data.clone());
        for source in [
            pooled(&near, &data).await.slice(7..),
            pooled(&far, &data).await.slice(7..),
            Bytes::from(data[7..].to_vec()),
            shared.slice(7..),
        ] {
            let call = Call::new(far.id(), SERVICE);
            let echo = async {
                let mut write = server.accept().await.unwrap();
                let sink = far.buffer(write.len).await.unwrap();
                let stored = Bytes::from_owner(write.pull(sink).await.unwrap());
                write.reply(0, &[]).unwrap();
                let mut read = server.accept().await.unwrap();
                read.push(stored).await.unwrap();
                read.reply(0, &[]).unwrap();
            };
            let calls = async {
                assert_eq!(client.write(call, source).await.unwrap().moved, len);
                let sink = near.buffer(len + 100).await.unwrap();
                client.read(call, sink).await.unwrap().into_bytes()
            };
            assert!(tokio::join!(echo, calls).1 == data[7..]);
        }
    }
}

#[tokio::test]
async fn only_bytes_that_can_be_neither_lent_nor_adopted_take_a_buffer() {
    const LEN: usize = 512 << 10;
    let (near, far) = (shm(), shm());
    let (ours, shared) = (pooled(&near, &[1; LEN]).await, Bytes::from(vec![2; LEN]));
    let (idle, _stopped) = (holdings(&near), hold_up(&far));
    let put = Put::new(far.id(), PORTAL, 1);
    for (source, copied) in [
        (ours.clone(), 0),
        (vec![3; LEN].into(), 0),
        (shared.clone(), LEN),
    ] {
        let node = near.clone();
        let sending = tokio::spawn(async move { node.put(put, source).await });
        while holdings(&near).0 == idle.0 {
            tokio::task::yield_now().await;
        }
        assert_eq!(holdings(&near).1 - idle.1, copied as u64);
        sending.abort();
        assert!(sending.await.unwrap_err().is_cancelled());
        wait_until(|| holdings(&near) == idle);
    }
}

#[tokio::test]
async fn lent_bytes_outlive_their_future_and_never_come_back_as_a_buffer() {
    let node = shm();
    let (idle, ours) = (holdings(&node), pooled(&node, b"lent").await);
    let failed = node.put(Put::new(node.id(), 0x999, 1), ours.clone()).await;
    assert!(failed.unwrap_err().memory.buffers().is_empty());

    let entry = Entry::for_put(PORTAL, 1);
    let inbox = node.attach(entry, node.buffer(4).await.unwrap());
    let (mut inbox, stopped) = (inbox.await.unwrap(), hold_up(&node));
    let reuse = started(node.buffer(4));
    std::mem::drop(started(
        node.put(Put::new(ulnet::Nid::LOOPBACK, PORTAL, 1), ours),
    ));
    drop(stopped);
    reuse.await.unwrap().fill(0);
    inbox.next_event().await.unwrap().unwrap();
    assert_eq!(*inbox.detach().await.unwrap(), *b"lent");
    wait_until(|| holdings(&node) == idle);
}

#[tokio::test]
async fn bytes_come_out_in_place_and_too_many_are_refused() {
    let node = shm();
    let mut text = node.buffer(5).await.unwrap();
    text.copy_from_slice(b"hello");
    let entry = Entry::for_get(PORTAL, 1).truncate();
    let _entry = node.attach(entry, text).await.unwrap();
    let sink = node.buffer(64).await.unwrap();
    let address = sink.as_ptr();
    let got = node.get(Get::new(node.id(), PORTAL, 1), sink).await;
    let got = got.unwrap().into_bytes();
    assert_eq!((&got[..], got.as_ptr()), (&b"hello"[..], address));

    let long = Bytes::from(vec![0; MAX_PAYLOAD + 1]);
    let failed = node.put(Put::new(node.id(), PORTAL, 1), long).await;
    assert_eq!(failed.unwrap_err().error.kind(), ErrorKind::InvalidInput);
}
