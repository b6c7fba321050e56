//! One server of three is killed or stopped under a stream of writes, and comes back with stale objects.

use std::cell::Cell;
use std::io::ErrorKind;

use futures_util::future::join_all;
use objstore::Bucket;
use rustix::process::Signal;
use ulnet_testkit::{pattern, tasks};

use crate::rig::{Rig, get};

/// Each writer has one of these. The last two share theirs.
const NAMES: [&str; 5] = ["a", "b", "c", "shared", "shared"];

macro_rules! faults {
    ($($test:ident: $place:literal, $signal:ident;)*) => {$(
        pub async fn $test(rig: Rig) {
            no_acknowledged_write_is_lost(rig, $place, Signal::$signal).await;
        }
    )*};
}

faults! {
    the_head_is_killed: 0, KILL;
    the_middle_is_killed: 1, KILL;
    the_tail_is_killed: 2, KILL;
    the_head_is_stopped: 0, STOP;
    the_middle_is_stopped: 1, STOP;
    the_tail_is_stopped: 2, STOP;
}

/// Its first two words tell what all the rest must be.
fn contents(writer: usize, round: usize) -> Vec<u8> {
    let seed = round * NAMES.len() + writer;
    let data = pattern::data(seed as u64, seed * 7919 % 300_000);
    [&writer.to_le_bytes()[..], &round.to_le_bytes(), &data].concat()
}

/// Which write an object is. It must be all of one.
async fn origin(bucket: &Bucket, name: &str) -> (usize, usize) {
    let data = get(bucket, name).await.unwrap();
    let word = |place: usize| usize::from_le_bytes(data[place..][..8].try_into().unwrap());
    let (writer, round) = (word(0), word(8));
    assert!(NAMES[writer] == name && data == contents(writer, round));
    (writer, round)
}

async fn no_acknowledged_write_is_lost(mut rig: Rig, place: usize, signal: Signal) {
    let (bucket, victim) = (rig.bucket.clone(), rig.only(place).await);
    // Until the victim has it too, since a put leaves out a server that is slow to connect.
    tasks::until(async || {
        bucket.put("doomed", &b"doomed"[..]).await.unwrap();
        get(&victim, "doomed").await.is_ok()
    })
    .await;

    let (acknowledged, is_over) = (NAMES.map(|_| Cell::new(0)), Cell::new(false));
    let slowest = || acknowledged.iter().map(Cell::get).min().unwrap();
    let write = async |writer: usize| {
        while !is_over.get() {
            let round = acknowledged[writer].get() + 1;
            bucket
                .put(NAMES[writer], &contents(writer, round)[..])
                .await
                .unwrap();
            acknowledged[writer].set(round);
        }
    };
    let read = async {
        tasks::until(async || slowest() > 0).await;
        while !is_over.get() {
            for name in ["a", "shared"] {
                let before = acknowledged.each_ref().map(Cell::get);
                let (writer, round) = origin(&bucket, name).await;
                assert!(round >= before[writer], "{name}: {round} after {before:?}");
            }
        }
    };
    let fault = async {
        tasks::until(async || slowest() >= 5).await;
        rig.servers[place].signal(signal);
        bucket.delete("doomed").await.unwrap();
        let before = acknowledged.each_ref().map(Cell::get);
        let has_gone_on = |writer: usize| acknowledged[writer].get() >= before[writer] + 3;
        tasks::until(async || (0..NAMES.len()).all(has_gone_on)).await;
        is_over.set(true);
    };
    tokio::join!(join_all((0..NAMES.len()).map(write)), read, fault);

    let check = async || {
        for name in NAMES {
            let (writer, round) = origin(&bucket, name).await;
            assert_eq!(round, acknowledged[writer].get(), "{name}");
        }
        assert_eq!(
            get(&bucket, "doomed").await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
        assert_eq!(bucket.list().await.unwrap(), NAMES[..4]);
    };
    check().await;

    if signal == Signal::KILL {
        rig.servers[place].kill();
        rig.servers[place].restart();
    } else {
        rig.servers[place].signal(Signal::CONT);
    }
    // The victim is stale, and is now half of the only majority.
    assert_eq!(get(&victim, "doomed").await.unwrap(), b"doomed");
    rig.servers[(place + 1) % 3].kill();
    check().await;
    bucket.put("a", &contents(0, 0)[..]).await.unwrap();
    assert_eq!(origin(&victim, "a").await, (0, 0));
}
