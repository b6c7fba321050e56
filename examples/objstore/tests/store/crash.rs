//! Servers that are killed while they write.

use std::cell::Cell;

use tokio::io::AsyncWriteExt;
use ulnet_async::MAX_BULK;
use ulnet_testkit::{pattern, tasks};

use crate::rig::{Rig, get};

pub async fn a_lone_server_that_is_killed_keeps_what_it_acknowledged(mut rig: Rig) {
    let all = pattern::data(2, 400_000);
    let contents = |number: usize| &all[number % 4096..][..number * 7919 % 300_000];
    let (acknowledged, server) = (Cell::new(0), &mut rig.servers[0]);
    let steady = async {
        // A put that meets the crash is made again, or fails if the restart is slow.
        while acknowledged.get() < 30 {
            let number = acknowledged.get();
            let outcome = rig.bucket.put(&number.to_string(), contents(number)).await;
            acknowledged.set(number + usize::from(outcome.is_ok()));
        }
    };
    let killer = async {
        tasks::until(async || acknowledged.get() >= 5).await;
        server.kill();
        server.restart();
    };
    tokio::join!(steady, killer);
    for number in 0..30 {
        assert!(rig.get(&number.to_string()).await.unwrap() == contents(number));
    }
    assert_eq!(rig.bucket.list().await.unwrap().len(), 30);
}

#[tokio::test]
async fn a_server_that_restarts_between_two_parts_commits_neither() {
    let mut rig = Rig::on("127.0.0.1@o2ib", 3).await;
    let data = pattern::data(4, MAX_BULK + 4097);
    let (mut pipe, slow) = tokio::io::duplex(1 << 20);
    let killer = async {
        pipe.write_all(&data).await.unwrap();
        // The last bytes have filled only the pipe, and one server may have been left out already.
        let has_part = |server: &crate::rig::Server| server.drafts() == [MAX_BULK as u64];
        tasks::until(async || rig.servers.iter().filter(|one| has_part(one)).count() >= 2).await;
        let place = rig
            .servers
            .iter()
            .position(|one| !has_part(one))
            .unwrap_or(1);
        rig.servers[place].kill();
        rig.servers[place].restart();
        assert_eq!(rig.servers[place].drafts(), []);
        drop(pipe);
        place
    };
    let (size, place) = tokio::join!(rig.bucket.put("name", slow), killer);
    assert_eq!(size.unwrap(), data.len() as u64);
    assert!(rig.get("name").await.unwrap() == data);
    let alone = get(&rig.only(place).await, "name").await.ok();
    assert!(alone.is_none_or(|found| found == data));
}
