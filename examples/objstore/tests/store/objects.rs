//! Putting, getting, replacing, listing and deleting.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use ulnet_testkit::pattern;

use crate::rig::{CHUNK, Rig};

pub async fn objects_of_every_size_come_back_whole(rig: Rig) {
    let all = pattern::data(1, 2 * CHUNK + 4200);
    let sizes = [0, 1, 4097, CHUNK, 2 * CHUNK + 4097];
    for (shift, size) in sizes.into_iter().enumerate() {
        let (name, data) = (format!("object {shift}"), &all[shift..][..size]);
        assert_eq!(rig.bucket.put(&name, data).await.unwrap(), size as u64);
        assert!(rig.get(&name).await.unwrap() == data, "{size} bytes");
        assert!(std::fs::read(rig.server.directory().join(name)).unwrap() == data);
    }
    rig.bucket.delete("object 1").await.unwrap();
    let names = [0, 2, 3, 4].map(|number| format!("object {number}"));
    assert_eq!(rig.bucket.list().await.unwrap(), names);
    let (read, deleted) = (
        rig.get("object 1").await,
        rig.bucket.delete("object 1").await,
    );
    assert_eq!(read.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(deleted.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(rig.server.drafts(), []);
}

#[tokio::test]
async fn a_reader_keeps_the_object_that_it_began_with() {
    let rig = Rig::on("127.0.0.1@o2ib").await;
    // More than the client asks for at once.
    let old = vec![1; 6 * CHUNK];
    rig.bucket.put("name", &old[..]).await.unwrap();
    let (mut pipe, target) = tokio::io::duplex(1 << 20);
    let meanwhile = async {
        let mut read = vec![pipe.read_u8().await.unwrap()];
        rig.bucket.put("name", &b"new"[..]).await.unwrap();
        pipe.read_to_end(&mut read).await.map(|_| read)
    };
    let (size, read) = tokio::join!(rig.bucket.get("name", target), meanwhile);
    assert!(size.unwrap() == old.len() as u64 && read.unwrap() == old);
    assert_eq!(rig.get("name").await.unwrap(), b"new");
}

struct Broken;

impl AsyncRead for Broken {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, _: &mut ReadBuf) -> Poll<io::Result<()>> {
        Poll::Ready(Err(ErrorKind::BrokenPipe.into()))
    }
}

#[tokio::test]
async fn a_put_that_fails_leaves_the_old_object_and_no_draft() {
    let rig = Rig::on("127.0.0.1@o2ib").await;
    rig.bucket.put("name", &b"old"[..]).await.unwrap();
    let data = tokio::io::repeat(7).take(CHUNK as u64 + 9).chain(Broken);
    let failure = rig.bucket.put("name", data).await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::BrokenPipe);
    assert_eq!(rig.get("name").await.unwrap(), b"old");
    crate::rig::wait_until(async || rig.server.drafts().is_empty()).await;
}

#[tokio::test]
async fn a_list_longer_than_one_reply_has_every_name_once() {
    let rig = Rig::on("127.0.0.1@o2ib").await;
    let name = |number: usize| format!("{number:04}{}", "x".repeat(number * 37 % 250));
    let names = Vec::from_iter((0..1500).map(name));
    for name in &names {
        std::fs::write(rig.server.directory().join(name), "").unwrap();
    }
    assert!(rig.bucket.list().await.unwrap() == names);
}
