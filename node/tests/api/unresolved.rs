//! An address that rdma_cm cannot resolve.

use std::time::Duration;

use ulnet::{ErrorKind, Nid, ProcessId, Put, Stage};
use ulnet_testkit::pair::Pair;

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn operations_wait_until_their_deadlines_while_other_connections_work() {
    let address = std::env::var("ULNET_ABSENT_ADDRESS").expect("ULNET_ABSENT_ADDRESS");
    let absent: Nid = format!("{address}@o2ib").parse().unwrap();
    let mut pair = Pair::verbs(0);
    let server = pair.server.node.id();
    let mut start = |target: ProcessId, seconds| {
        let source = pair.client.node.buffer(8).unwrap();
        let put = Put::new(target, 9, 1).timeout(Duration::from_secs(seconds));
        pair.client.node.put(put, source).unwrap()
    };
    let (brief, patient) = (start(absent.into(), 1), start(absent.into(), 15));
    let other = start(server, 60);
    pair.client_event(other).status.unwrap();
    assert!(
        pair.client
            .node
            .snapshot()
            .peers
            .iter()
            .any(|peer| peer.id == absent.into() && peer.demand > 0)
    );
    for handle in [brief, patient] {
        let cause = pair.client_event(handle).status.unwrap_err();
        assert_eq!(
            (cause.kind(), cause.stage()),
            (ErrorKind::TimedOut, Some(Stage::Address)),
            "{cause}"
        );
    }
    assert!(pair.client.node.stats().connect_failures >= 2);
}
