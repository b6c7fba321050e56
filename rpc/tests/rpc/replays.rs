//! What is not sent again.

use ulnet::{Builder, ErrorKind};
use ulnet_rpc::{Direction, is_permanent};

use crate::rig::{Rig, pages, scattered, under_rule};

pub fn a_layout_that_is_too_fragmented_is_not_replayed(builder: Builder) {
    let builder = under_rule(builder, "2.5");
    for direction in [Direction::Write, Direction::Read] {
        let mut rig = Rig::new(builder.clone(), |_, _| {});
        let len = (1 << 20) - 512;
        let memory = scattered(&mut rig.near, &pages(512, len));
        rig.start(rig.call(), direction, memory);
        let done = rig.serve(&mut vec![0; len], |len| pages(0, len));
        let error = done.status.unwrap_err();
        assert!(error.kind() == ErrorKind::TooFragmented && is_permanent(&error));
        assert!(
            error.to_string().contains("128/256 src 128/256 dst"),
            "{error}"
        );
        assert_eq!(
            (rig.client.stats().replays, rig.server.stats().requests),
            (0, 1)
        );
        assert_eq!(done.memory.len(), len);
    }
}

#[test]
fn a_handlers_code_stops_the_call_and_is_not_replayed() {
    let mut rig =
        Rig::shm(|client, _| (client.max_pages_per_rpc, client.max_rpcs_in_flight) = (1, 1));
    let memory = scattered(&mut rig.near, &[(0, 10 * 4096)]);
    rig.start(rig.call().body(b"object 7"), Direction::Write, memory);
    let first = rig.request();
    let sink = scattered(&mut rig.far, &[(0, 4096)]);
    rig.transfer(&first, sink).status.unwrap();
    rig.reply(&first, 0, &[]);
    let second = rig.request();
    assert_eq!(
        (&*second.body, second.offset, second.total),
        (&b"object 7"[..], 4096, 40960)
    );
    rig.reply(&second, 122, b"over quota");
    let done = rig.completion();
    done.status.unwrap();
    assert_eq!(
        (done.code, &*done.reply, done.moved),
        (122, &b"over quota"[..], 4096)
    );
    assert_eq!(rig.client.stats().rpcs, 2);
    rig.finish();
}

#[test]
fn a_request_that_its_handler_fails_is_not_replayed() {
    let mut rig = Rig::shm(|_, _| {});
    let memory = scattered(&mut rig.near, &pages(0, 50_000));
    rig.start(rig.call(), Direction::Write, memory);
    let (id, why) = (rig.request().id, "out of\nluck".repeat(1000));
    rig.server.fail(&mut rig.far, id, &why).unwrap();
    rig.server.fail(&mut rig.far, id, &why).unwrap_err();
    let done = rig.completion();
    let error = done.status.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Remote);
    assert!(
        error
            .to_string()
            .contains("failed the request: out of luck")
    );
    assert_eq!((rig.client.stats().replays, done.memory.len()), (0, 50_000));
}
