//! Putting, getting, replacing, listing and deleting.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use ulnet_async::MAX_BULK;
use ulnet_testkit::pattern;

use crate::rig::{Rig, bucket, get};

pub async fn objects_of_every_size_come_back_whole(rig: Rig) {
    let all = pattern::data(1, (8 << 20) + 4200);
    for (shift, size) in [0, 1, 4097, 4 << 20, (8 << 20) + 4097]
        .into_iter()
        .enumerate()
    {
        let (name, data) = (format!("object {shift}"), &all[shift..][..size]);
        assert_eq!(rig.bucket.put(&name, data).await.unwrap(), size as u64);
        assert!(rig.get(&name).await.unwrap() == data, "{size} bytes");
    }
    rig.bucket.delete("object 1").await.unwrap();
    let names = [0, 2, 3, 4].map(|number| format!("object {number}"));
    assert_eq!(rig.bucket.list().await.unwrap(), names);
    for name in ["object 1", "never there"] {
        assert_eq!(rig.get(name).await.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(
            rig.bucket.delete(name).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
    }
    rig.bucket.put("object 1", &b"back"[..]).await.unwrap();
    assert_eq!(rig.get("object 1").await.unwrap(), b"back");
}

#[tokio::test]
async fn an_object_of_two_parts_is_never_read_as_a_mixture() {
    let rig = Rig::on("127.0.0.1@o2ib", 1).await;
    let old = pattern::data(3, MAX_BULK + 4097);
    rig.bucket.put("name", &old[..]).await.unwrap();
    assert!(rig.get("name").await.unwrap() == old);
    assert_eq!(rig.servers[0].drafts(), []);
    let (mut pipe, target) = tokio::io::duplex(1 << 20);
    let meanwhile = async {
        pipe.read_u8().await.unwrap();
        rig.bucket.put("name", &old[4097..]).await.unwrap();
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await
    };
    let (size, _) = tokio::join!(rig.bucket.get("name", target), meanwhile);
    assert!(size.unwrap_err().to_string().contains("has changed"));
    assert!(rig.get("name").await.unwrap() == old[4097..]);
}

struct Broken;

impl AsyncRead for Broken {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, _: &mut ReadBuf) -> Poll<io::Result<()>> {
        Poll::Ready(Err(ErrorKind::BrokenPipe.into()))
    }
}

#[tokio::test]
async fn a_put_that_fails_leaves_the_old_object_and_a_draft_that_expires() {
    let rig = Rig::on("127.0.0.1@o2ib", 1).await;
    rig.bucket.put("name", &b"old"[..]).await.unwrap();
    let forgotten = File::create(rig.servers[0].directory().join(".incoming/0")).unwrap();
    forgotten
        .set_modified(SystemTime::now() - Duration::from_secs(3601))
        .unwrap();
    let data = tokio::io::repeat(7).take(MAX_BULK as u64 + 9).chain(Broken);
    let failure = rig.bucket.put("name", data).await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::BrokenPipe);
    assert_eq!(rig.get("name").await.unwrap(), b"old");
    assert_eq!(rig.servers[0].drafts(), [MAX_BULK as u64]);
}

#[tokio::test]
async fn plain_files_are_objects_however_many() {
    let rig = Rig::on("127.0.0.1@o2ib", 1).await;
    let name = |number: usize| format!("{number:04}{}", "x".repeat(number * 37 % 250));
    let names = Vec::from_iter((0..1500).map(name));
    for name in &names {
        std::fs::write(rig.servers[0].directory().join(name), name).unwrap();
    }
    assert!(rig.bucket.list().await.unwrap() == names);
    for name in &names[..10] {
        assert_eq!(rig.get(name).await.unwrap(), name.as_bytes());
    }
    rig.bucket.put(&names[0], &b"new"[..]).await.unwrap();
    assert_eq!(rig.get(&names[0]).await.unwrap(), b"new");
    rig.bucket.delete(&names[1]).await.unwrap();
    assert_eq!(rig.bucket.list().await.unwrap().len(), 1499);
}

#[tokio::test]
async fn a_server_that_cannot_store_or_has_no_service_is_left_out() {
    for place in 0..3 {
        let rig = Rig::on("127.0.0.1@o2ib", 3).await;
        std::fs::remove_dir(rig.servers[place].directory().join(".incoming")).unwrap();
        rig.bucket.put("name", &b"one"[..]).await.unwrap();
        assert_eq!(rig.get("name").await.unwrap(), b"one");

        let mut ids = Vec::from_iter(rig.servers.iter().map(|server| server.id));
        ids[place] = rig.node.id();
        let others = bucket(&rig.node, &ids).await;
        others.put("name", &b"two"[..]).await.unwrap();
        assert_eq!(get(&others, "name").await.unwrap(), b"two");

        // One copy is not enough.
        std::fs::remove_dir(rig.servers[(place + 1) % 3].directory().join(".incoming")).unwrap();
        rig.bucket.put("name", &b"three"[..]).await.unwrap_err();
    }
}
