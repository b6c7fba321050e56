//! `ctl` from another network namespace than its daemon's.

use crate::harness::{Process, command, ulnet};
use crate::namespaces::Network;

#[test]
#[ignore = "needs root, for network namespaces"]
fn namespaces_an_interface_is_looked_up_where_the_daemon_is() {
    let network = Network::new();
    let mut serve = command("serve --name inside --nid 198.18.0.1@tcp");
    let mut daemon = network.hosts[0].with(move || Process::spawn(&mut serve));
    daemon.line_after("serving");
    // The caller has an `eth1` too, with another address.
    let mut add = command("ctl net add --net tcp1 --if eth1");
    (network.hosts[1].with(move || Process::spawn(&mut add).finish())).success();
    let shown = ulnet("ctl net show --net tcp1").success();
    assert!(shown.stdout.contains("nid: 198.18.1.1@tcp1"), "{shown:?}");
}
