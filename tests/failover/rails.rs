//! Two rails, of which one goes down or silently drops everything. No operation may fail.

use std::path::Path;
use std::time::Duration;

use ulnet::{Builder, Nid, Node};
use ulnet_testkit::PATIENCE;

use crate::harness::eventually;
use crate::load::{Client, Server, serve};
use crate::namespaces::{Host, Network, run};
use crate::site::{client, nid, server};

/// An operation with this deadline outlives a rail that falls silent.
const LEAST_DEADLINE: Duration = Duration::from_secs(5);
/// What moving over may take once the connection has broken.
const ALLOWANCE: Duration = Duration::from_secs(2);

fn until_both_carry_traffic(client: &mut Client) {
    let replies = |client: &Client| {
        [1, 2].map(|rail| client.node.interfaces()[rail].traffic.received.total())
    };
    client.until("healthy", |client| client.has_healthy_ways(2));
    let before = replies(client);
    client.until("shared", |client| {
        (0..2).all(|rail| replies(client)[rail] > before[rail] + 50)
    });
}

/// Returns the longest that an operation took.
fn lose_a_rail(client: &mut Client, cut: impl FnOnce()) -> Duration {
    until_both_carry_traffic(client);
    client.slowest = Duration::ZERO;
    cut();
    client.until("noticed", |client| !client.has_healthy_ways(2));
    client.turn_over();
    assert!(client.failures.is_empty(), "{:?}", client.failures);
    let (slowest, resent) = (client.slowest, client.node.stats().messages_resent);
    println!("the slowest operation took {slowest:?}; {resent} resent so far");
    slowest
}

pub fn on_tcp(host: &Host, number: u8) -> Node {
    host.with(move || {
        let nid = |rail| format!("198.18.{rail}.{number}@tcp{rail}").parse().unwrap();
        Node::builder().nid(nid(0)).nid(nid(1)).build().unwrap()
    })
}

/// `break_in` names the host that has the fault and the commands that make and mend it.
fn in_namespaces(
    break_in: fn(&Network) -> &Host,
    cut: &'static str,
    mend: &'static str,
    limit: Duration,
) {
    let network = std::sync::Arc::new(Network::new());
    let server = on_tcp(&network.hosts[1], 2);
    let server = network.hosts[1].with(|| Server::start(server));
    let mut client = Client::new(on_tcp(&network.hosts[0], 1), server.id, PATIENCE);
    // The client's own thread must be free to run the commands.
    let shared = network.clone();
    let driver = network.hosts[0].with(move || {
        std::thread::spawn(move || {
            let host = break_in(&shared);
            let slowest = lose_a_rail(&mut client, || host.run(cut));
            host.run(mend);
            until_both_carry_traffic(&mut client);
            client.finish();
            assert!(client.failures.is_empty(), "{:?}", client.failures);
            slowest
        })
    });
    let slowest = driver.join().unwrap();
    assert!(slowest < limit, "{slowest:?}");
}

const DOWN: &str = "ip link set eth0 down";
const UP: &str = "ip link set eth0 up";

#[test]
#[ignore = "needs root, for network namespaces"]
fn namespaces_the_clients_link_goes_down() {
    in_namespaces(|network| &network.hosts[0], DOWN, UP, ALLOWANCE);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn namespaces_the_servers_link_goes_down() {
    in_namespaces(|network| &network.hosts[1], DOWN, UP, ALLOWANCE);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn namespaces_a_switch_silently_drops_everything() {
    let (cut, mend) = (
        "ip link set host1rail0 nomaster",
        "ip link set host1rail0 master rail0",
    );
    in_namespaces(|network| &network.switch, cut, mend, LEAST_DEADLINE);
}

#[test]
fn a_daemons_primary_network_is_deleted_under_a_selftest() {
    let nids = format!("--nid {} {}", nid(31), nid(32));
    let server = server(&nids);
    let mut client = client(&nids, &server, "--test write --size 64K --seconds 3");
    eventually("both rails are in use", || {
        let shown = server.ctl("net show -v").success().stdout;
        let counts = shown
            .lines()
            .filter_map(|line| line.trim().strip_prefix("recv_count: "));
        counts.filter(|count| count.len() > 2).count() == 2
    });
    server
        .ctl(&format!("net del --net {}", nid(31).net()))
        .success();
    client.finish().rows();
}

/// The guests' two links, which are `eth0` and `eth1`.
fn guest_nids(host: u8) -> [Nid; 2] {
    [
        format!("192.0.2.{host}@o2ib"),
        format!("203.0.113.{host}@o2ib1"),
    ]
    .map(|n| n.parse().unwrap())
}

fn on_verbs(host: u8) -> Builder {
    let [first, second] = guest_nids(host);
    Node::builder().nid(first).nid(second).service_port()
}

#[test]
#[ignore = "needs two guests with two links: run tests/guest/run"]
fn guests_server() {
    let node = on_verbs(1).build().unwrap();
    std::fs::write(".rails-serving", "").unwrap();
    let last_look = std::cell::Cell::new(std::time::Instant::now());
    // The file is on a slow share.
    serve(node, || {
        let is_due = last_look.get().elapsed() > Duration::from_secs(1);
        is_due.then(|| last_look.set(std::time::Instant::now()));
        is_due && Path::new(".rails-done").exists()
    });
}

#[test]
#[ignore = "needs two guests with two links: run tests/guest/run"]
fn guests_client() {
    let mut client = Client::new(
        on_verbs(2).build().unwrap(),
        guest_nids(1)[0].into(),
        PATIENCE,
    );
    let silently = lose_a_rail(&mut client, || {
        run("tc qdisc add dev eth1 root netem loss 100%")
    });
    assert!(silently < LEAST_DEADLINE, "{silently:?}");
    run("tc qdisc delete dev eth1 root");
    // This comes last: Soft-RoCE makes no connection again once it has tried to send a disconnect
    // request on a link that is down, not even for `rping`.
    let down = lose_a_rail(&mut client, || run("ip link set eth1 down"));
    assert!(down < ALLOWANCE, "{down:?}");
    client.finish();
}
