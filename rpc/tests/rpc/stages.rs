//! A call's error says how far the call had come, and with whom.

use std::time::Duration;

use ulnet::{Error, ErrorKind, Node, Stage};
use ulnet_testkit::eventually;
use ulnet_testkit::nodes::tcp;

use crate::rig::Rig;

/// Calls a server that is not polled.
fn failure(rig: &mut Rig, timeout: Duration) -> Error {
    let call = rig.call().timeout(timeout);
    rig.client.call(&mut rig.near, call).unwrap();
    let done = eventually(|| {
        rig.turn_client();
        rig.client.next_completion()
    });
    let cause = done.status.unwrap_err();
    assert_eq!(cause.peer(), Some(rig.far.id()), "{cause}");
    cause
}

#[test]
fn a_stopped_server_is_told_from_a_silent_one_and_from_none() {
    let brief = Duration::from_millis(200);
    for (builder, unanswered) in [(Node::builder(), Stage::Connect), (tcp(), Stage::Silent)] {
        let mut rig = Rig::new(builder, |client, _| client.max_replays = 1);
        let cause = failure(&mut rig, brief);
        assert_eq!(
            (cause.kind(), cause.stage()),
            (ErrorKind::TimedOut, Some(unanswered))
        );
        assert!(cause.to_string().contains("while connecting"), "{cause}");

        let call = rig.call();
        rig.client.call(&mut rig.near, call).unwrap();
        let request = rig.request();
        rig.reply(&request, 0, &[]);
        rig.completion().status.unwrap();
        let cause = failure(&mut rig, brief);
        assert_eq!(cause.stage(), Some(Stage::Silent), "{cause}");
        assert!(cause.to_string().contains("no reply came"), "{cause}");

        rig.far.shutdown(Duration::ZERO);
        eventually(|| {
            rig.turn_client();
            rig.near.connections().is_empty().then_some(())
        });
        let cause = failure(&mut rig, Duration::MAX);
        assert_eq!(cause.stage(), Some(Stage::NoListener), "{cause}");
    }
}
