//! The events of entries.

use futures_util::StreamExt;
use ulnet::{Entry, ErrorKind, Memory, Nid, Put};
use ulnet_async::{Bytes, MAX_UNREAD_EVENTS};
use ulnet_testkit::wait_until;

use crate::rig::{PORTAL, SOON, holdings, shm, started};

#[tokio::test]
async fn every_message_can_be_read_before_and_after_the_entry_ends() {
    let node = shm();
    let entry = Entry::for_put(PORTAL, 1).threshold(3);
    let buffer = node.buffer(64).await.unwrap();
    let mut inbox = node.attach(entry, buffer).await.unwrap();
    for word in ["one", "two", "three"] {
        let put = Put::new(node.id(), PORTAL, 1).ack();
        node.put(put, Bytes::from(word)).await.unwrap();
        let event = inbox.next().await.unwrap().unwrap();
        assert_eq!(inbox.peek(event.offset, event.length).await.unwrap(), word);
    }
    assert!(inbox.next().await.is_none() && inbox.next().await.is_none());
    for (offset, len) in [(60, 5), (1, usize::MAX)] {
        let refusal = inbox.peek(offset, len).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    }
    assert!(inbox.detach().await.unwrap().starts_with(b"onetwothree"));
}

#[tokio::test]
async fn an_entry_ends_by_its_timeout_or_by_being_dropped() {
    let node = shm();
    let (idle, entry) = (holdings(&node), Entry::for_put(PORTAL, 1));
    let buffer = node.buffer(64).await.unwrap();
    let mut brief = node.attach(entry.timeout(SOON), buffer).await.unwrap();
    let cause = brief.next().await.unwrap().unwrap_err();
    assert_eq!(cause.kind(), ErrorKind::TimedOut);
    let buffer = brief.detach().await.unwrap();

    drop(node.attach(entry, buffer).await.unwrap());
    let stopped = crate::rig::hold_up(&node);
    drop(started(node.attach(entry, Memory::default())));
    drop(stopped);
    wait_until(|| holdings(&node) == idle);
}

#[tokio::test]
async fn an_entry_that_nobody_reads_is_unlinked_and_loses_no_event() {
    const BATCH: usize = 512;
    let node = shm();
    let (idle, entry) = (holdings(&node), Entry::for_put(PORTAL, 1).unlimited());
    let inbox = node.attach(entry, Memory::default()).await.unwrap();
    let put = || node.put(Put::new(Nid::LOOPBACK, PORTAL, 1), Memory::default());
    let mut sent = 0;
    while holdings(&node) != idle {
        assert!(sent <= 2 * MAX_UNREAD_EVENTS);
        futures_util::future::join_all((0..BATCH).map(|_| put())).await;
        sent += BATCH;
    }
    let dropped = node.inspect(|node| node.stats().messages_dropped).await;
    let mut items: Vec<_> = inbox.map(|item| item.map(|_| ())).collect().await;
    assert_eq!(
        items.pop().unwrap().unwrap_err().kind(),
        ErrorKind::Exhausted
    );
    assert!(items.len() > MAX_UNREAD_EVENTS && items.iter().all(Result::is_ok));
    assert_eq!(items.len() + dropped.unwrap() as usize, sent);
}
