//! Deletes the software device that has the address in `ULNET_DOOMED_ADDRESS`.

use std::process::Command;

use ulnet_fabric::verbs::{Options, Verbs};
use ulnet_fabric::{Fabric, FabricError};

use super::address_in;
use crate::harness::{Rig, SPEC};

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn removing_the_device_fails_its_connections() {
    let address = address_in("ULNET_DOOMED_ADDRESS");
    let mut rig = Rig::new(address, |pool| {
        Verbs::open(address, pool, Options::default()).unwrap()
    });
    let pair = rig.pair();
    rig.exchange(pair);

    let device = rig.client.fabric.describe().name;
    let delete = ["link", "delete", &device];
    // It ends only after this process, as librdmacm never closes its own context for the device.
    #[expect(clippy::zombie_processes)]
    let _removal = Command::new("rdma").args(delete).spawn().unwrap();
    rig.until(|rig| rig.client.log(pair.client).failed.is_some());
    rig.until(|rig| rig.server.log(pair.server).failed.is_some());
    rig.linger();
    assert_eq!(rig.client.port_news.last(), Some(&false));
    let error = rig
        .client
        .fabric
        .connect(rig.listening, &SPEC, b"")
        .unwrap_err();
    assert!(matches!(error, FabricError::NoDevice { .. }), "{error}");
}
