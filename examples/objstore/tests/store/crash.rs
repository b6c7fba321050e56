//! A server that is killed while it writes.

use std::cell::RefCell;
use std::time::Duration;

use objstore::Bucket;
use tokio::io::AsyncWriteExt;
use ulnet_testkit::pattern;

use crate::rig::{CHUNK, Rig, wait_until};

pub async fn a_killed_server_keeps_what_it_acknowledged(mut rig: Rig) {
    let all = pattern::data(2, CHUNK + 4096);
    let contents = |number: usize| &all[number % 4096..][..number * 7919 % 300_000];
    // A router loses a dead server's messages in silence, so only a timeout tells.
    let timeout = Duration::from_secs(if rig.is_routed() { 5 } else { 60 });
    let hasty = Bucket::new(&rig.node, rig.server.id, timeout)
        .await
        .unwrap();
    rig.bucket.put("replaced", &b"old"[..]).await.unwrap();

    let (acknowledged, server) = (RefCell::new(0), &mut rig.server);
    let steady = async {
        loop {
            let number = *acknowledged.borrow();
            hasty.put(&number.to_string(), contents(number)).await?;
            *acknowledged.borrow_mut() += 1;
        }
    };
    let (mut pipe, slow) = tokio::io::duplex(2 * CHUNK);
    let killer = async {
        pipe.write_all(&all).await.unwrap();
        let is_ripe = || *acknowledged.borrow() >= 5 && server.drafts().contains(&(CHUNK as u64));
        wait_until(async || is_ripe()).await;
        server.kill();
        drop(pipe);
    };
    let (steady, replacing, ()) = tokio::join!(steady, hasty.put("replaced", slow), killer);
    let steady: std::io::Result<()> = steady;
    assert!(steady.is_err() && replacing.is_err());
    assert!(!server.drafts().is_empty());

    server.restart();
    assert_eq!(server.drafts(), []);
    wait_until(async || hasty.list().await.is_ok()).await;
    assert_eq!(rig.get("replaced").await.unwrap(), b"old");
    let count = acknowledged.into_inner();
    for number in 0..count {
        assert!(rig.get(&number.to_string()).await.unwrap() == contents(number));
    }
    // The put that had no answer is there whole, or not at all.
    let last = rig.get(&count.to_string()).await.ok();
    assert!(last.as_ref().is_none_or(|data| data == contents(count)));
    let listed = rig.bucket.list().await.unwrap().len();
    assert_eq!(listed, count + usize::from(last.is_some()) + 1);
    rig.bucket.put("replaced", &b"new"[..]).await.unwrap();
    assert_eq!(rig.get("replaced").await.unwrap(), b"new");
}
