//! Takes down the interface `flapping`, which has the address in `ULNET_FLAPPING_ADDRESS`.

use std::process::Command;

use ulnet_fabric::verbs::{Options, Verbs};

use super::address_in;
use crate::harness::Rig;

fn set_link(state: &str) {
    let arguments = ["link", "set", "flapping", state];
    assert!(
        Command::new("ip")
            .args(arguments)
            .status()
            .unwrap()
            .success()
    );
}

/// The connection is idle, so no retry could ever run out.
#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn a_port_that_goes_down_fails_its_connections_and_comes_back() {
    let address = address_in("ULNET_FLAPPING_ADDRESS");
    let mut rig = Rig::new(address, |pool| {
        Verbs::open(address, pool, Options::default()).unwrap()
    });
    let pair = rig.pair();
    rig.exchange(pair);

    set_link("down");
    rig.until(|rig| rig.client.log(pair.client).failed.is_some());
    let error = rig.client.log(pair.client).failed.as_ref().unwrap();
    assert!(error.to_string().contains("went down"), "{error}");
    assert_eq!(rig.client.port_news.last(), Some(&false));

    set_link("up");
    rig.until(|rig| rig.client.port_news.last() == Some(&true));
    rig.until(|rig| rig.server.port_news.last() == Some(&true));
    let pair = rig.pair();
    rig.exchange(pair);
}
