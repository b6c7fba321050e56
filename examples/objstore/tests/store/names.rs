//! Names and requests that must not reach outside the directory, or harm the server.

use std::fs;
use std::io::ErrorKind;

use objstore::PORTAL;
use ulnet_async::{Call, Client, Method};

use crate::rig::Rig;

#[tokio::test]
async fn no_name_leaves_the_directory() {
    let rig = Rig::on("127.0.0.1@o2ib", 1).await;
    let secret = rig.servers[0].outside.path().join("secret");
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

    let inside = |name| rig.servers[0].directory().join(name);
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
    assert_eq!(rig.get("link").await.unwrap(), b"replaced");
    assert_eq!(fs::read(&secret).unwrap(), b"secret");
    assert_eq!(
        fs::read_dir(rig.servers[0].outside.path()).unwrap().count(),
        2
    );
    assert_eq!(rig.servers[0].drafts(), []);
}

#[tokio::test]
async fn a_request_that_makes_no_sense_gets_an_error() {
    let rig = Rig::on("127.0.0.1@o2ib", 1).await;
    let client = Client::new(&rig.node).await.unwrap();
    let call = Call::new(rig.servers[0].id, PORTAL);
    // A client of our own, which does not check its names.
    let stat = Method::<String, ()>::new("stat");
    let refusal = client
        .invoke(call, stat, &"../secret".into())
        .await
        .unwrap_err();
    assert!(refusal.did_not_run(), "{refusal}");

    type Write = ((String, u128, u64, u8), Vec<String>);
    let write = Method::<Write, Result<(), (usize, String)>>::new("write");
    for (offset, chain, words) in [
        (u64::MAX, None, "missed a part"),
        (0, Some("nonsense"), "nonsense"),
    ] {
        let arguments = (
            ("name".into(), 1, offset, 1),
            Vec::from_iter(chain.map(String::from)),
        );
        let (hop, why) = client
            .invoke(call, write, &arguments)
            .await
            .unwrap()
            .unwrap_err();
        assert!(hop == 0 && why.contains(words), "{why}");
    }
    assert!(rig.bucket.list().await.unwrap().is_empty());
    rig.bucket.put("name", &b"still here"[..]).await.unwrap();
}
