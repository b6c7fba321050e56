//! Messages whose IPv6 addresses the process has forgotten.

use std::net::Ipv6Addr;
use std::time::Duration;

use ulnet::{Error, ErrorKind, Nid, Node, Put, Route, Routing};
use ulnet_testkit::eventually;

use crate::rig::PORTAL;

fn put(client: &mut Node, router: &mut Node, target: Nid) -> Result<(), Error> {
    let source = client.buffer(8).unwrap();
    client.put(Put::new(target, PORTAL, 1), source)?;
    eventually(|| {
        router.poll();
        client.wait(Duration::from_millis(1))
    })
    .status
}

#[test]
fn a_put_on_a_cached_route_fails_once_its_targets_address_is_forgotten() {
    if !ulnet_testkit::has_ipv6() {
        return;
    }
    let [near, far] = ["::1@tcp", "::1@tcp1"].map(|text| text.parse::<Nid>().unwrap());
    let met = |host: u128| {
        let address = Ipv6Addr::from_bits(0x2001_0db8_0001 << 80 | host);
        Nid::from_peer_ip(address.into(), far.net()).unwrap()
    };
    let mut client = Node::builder().nid(near).build().unwrap();
    let mut router = Node::builder().nid(near).nid(far).build().unwrap();
    router.set_routing(Routing::On);
    (client.add_route(Route::new(far.net(), router.id()))).unwrap();
    // The router has no path from `::1` to the target, so nothing leaves this host.
    let target = met(0);
    for _ in 0..20 {
        put(&mut client, &mut router, target).unwrap();
    }
    (1..1_100_000).for_each(|host| _ = met(host));
    assert!(target.is_forgotten());
    let error = put(&mut client, &mut router, target).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
}
