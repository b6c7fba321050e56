//! Names and requests that must not reach outside the directory, or harm the server.

use std::fs;
use std::io::ErrorKind;

use objstore::PORTAL;
use ulnet_async::{Call, Client};

use crate::rig::Rig;

#[tokio::test]
async fn no_name_leaves_the_directory() {
    let rig = Rig::on("127.0.0.1@o2ib").await;
    let secret = rig.server.outside.path().join("secret");
    fs::write(&secret, "secret").unwrap();
    let (long, longer) = ("x".repeat(256), "\u{7}".repeat(3000));
    let paths = [
        "..",
        "../secret",
        secret.to_str().unwrap(),
        "a/b",
        ".incoming",
    ];
    let others = [
        "",
        ".",
        "nul\0",
        "two\nlines",
        &long,
        &longer,
        &"x".repeat(5000),
    ];
    for name in paths.into_iter().chain(others) {
        let put = rig.bucket.put(name, &b"changed"[..]).await.map(drop);
        for outcome in [
            put,
            rig.get(name).await.map(drop),
            rig.bucket.delete(name).await,
        ] {
            assert_eq!(
                outcome.unwrap_err().kind(),
                ErrorKind::InvalidInput,
                "{name:?}"
            );
        }
    }
    for name in [&long[1..], "-rf *", "ünï..code"] {
        rig.bucket.put(name, &b"fine"[..]).await.unwrap();
        rig.bucket.delete(name).await.unwrap();
    }

    let inside = |name| rig.server.directory().join(name);
    std::os::unix::fs::symlink(&secret, inside("link")).unwrap();
    fs::create_dir(inside("directory")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, inside("pipe"), 0o600.into()).unwrap();
    for name in ["link", "directory", "pipe"] {
        for outcome in [rig.get(name).await.map(drop), rig.bucket.delete(name).await] {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::NotFound, "{name}");
        }
    }
    assert!(rig.bucket.list().await.unwrap().is_empty());
    rig.bucket.put("directory", &b"no"[..]).await.unwrap_err();
    rig.bucket.put("link", &b"replaced"[..]).await.unwrap();
    assert_eq!(fs::read(inside("link")).unwrap(), b"replaced");
    assert_eq!(fs::read(&secret).unwrap(), b"secret");
    assert_eq!(fs::read_dir(rig.server.outside.path()).unwrap().count(), 2);
    assert_eq!(rig.server.drafts(), []);
}

#[tokio::test]
async fn a_request_that_makes_no_sense_gets_an_error() {
    let rig = Rig::on("127.0.0.1@o2ib").await;
    let client = Client::new(&rig.node).await.unwrap();
    let call = Call::new(rig.server.id, PORTAL);
    let body = |version, verb| [&[version, verb][..], &[0xff; 16]].concat();
    // Too short, another version, no such verb; then Write, Commit and Read with no session.
    let known = [1, 2, 4].map(|verb| body(1, verb));
    for body in [vec![], vec![1], body(2, 0), body(1, 8)]
        .iter()
        .chain(&known)
    {
        let buffer = async || rig.node.buffer(9).await.unwrap();
        let codes = [
            client.call(call.body(body)).await.unwrap().code,
            (client.write(call.body(body), buffer().await).await.unwrap()).code,
            (client.read(call.body(body), buffer().await).await.unwrap()).code,
        ];
        assert!(!codes.contains(&0), "{body:?}");
    }
    rig.bucket.put("name", &b"still here"[..]).await.unwrap();
}
