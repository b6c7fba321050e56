//! Two `ulnet serve --routing` processes, of which one is killed or drained.

use std::time::Duration;

use rustix::process::Signal;
use ulnet::{ErrorKind, Nid, Node, ProcessId, Route};
use ulnet_testkit::PATIENCE;

use crate::harness::{Process, signal};
use crate::load::{Client, IN_FLIGHT, Server};

struct Site {
    client: Client,
    _server: Server,
    nids: [Nid; 2],
    routers: Vec<(Process, ProcessId)>,
}

fn start_router([near, far]: [Nid; 2], port: u16) -> (Process, ProcessId) {
    let mut router = Process::start(&format!("serve --routing --port {port} --nid {near} {far}"));
    let line = router.line_after("serving");
    (
        router,
        line.split([' ', ',']).next().unwrap().parse().unwrap(),
    )
}

impl Site {
    fn new(near: &str, far: &str) -> Self {
        let nids = [near, far].map(|text| text.parse::<Nid>().unwrap());
        let routers = vec![start_router(nids, 0), start_router(nids, 0)];
        let [client, server] = [0, 1].map(|side| {
            let mut node = Node::builder().nid(nids[side]).build().unwrap();
            for (_, router) in &routers {
                let gateway = ProcessId::new(nids[side], router.pid());
                (node.add_route(Route::new(nids[1 - side].net(), gateway))).unwrap();
            }
            node
        });
        let server = Server::start(server);
        let client = Client::new(client, server.id, PATIENCE);
        let mut site = Self {
            client,
            _server: server,
            nids,
            routers,
        };
        site.until_both_carry_traffic();
        site
    }

    fn until_both_carry_traffic(&mut self) {
        let replies = |client: &Client, router: ProcessId| {
            let mut peers = client.node.peers().into_iter();
            let found = peers.find(|peer| peer.primary == router);
            found.map_or(0, |peer| peer.interfaces[0].traffic.received.total())
        };
        self.client
            .until("healthy", |client| client.has_healthy_ways(2));
        for &(_, router) in &self.routers {
            let enough = replies(&self.client, router) + 100;
            (self.client).until("shared", |client| replies(client, router) >= enough);
        }
    }

    fn restart_first(&mut self) {
        self.routers[0].0.finish();
        let port = self.routers[0].1.user_port().unwrap();
        self.routers[0] = start_router(self.nids, port);
        self.until_both_carry_traffic();
    }
}

fn kill_a_gateway(near: &str, far: &str) {
    let mut site = Site::new(near, far);
    signal(site.routers[0].0.pid(), Signal::KILL);
    // A process takes a while to die, and what it is sent until the client has noticed is lost too.
    let is_down = |client: &Client| client.node.routes().iter().any(|r| r.status.is_err());
    let pause = site.client.until("down", is_down) + site.client.turn_over();
    let failed = site.client.failures.len();
    println!("traffic moved over in {pause:?}; {failed} operations failed");
    assert!(pause < Duration::from_secs(2), "{pause:?}");
    assert!(failed <= IN_FLIGHT, "{:?}", site.client.failures);
    site.restart_first();
    site.client.finish();
    assert_eq!(site.client.failures.len(), failed);
    for error in &site.client.failures {
        assert_eq!(error.kind(), ErrorKind::Disconnected, "{error}");
    }
}

#[test]
fn traffic_leaves_a_killed_gateway_and_returns_on_shared_memory() {
    kill_a_gateway("127.2.0.1@o2ib1", "127.2.0.2@o2ib2");
}

#[test]
fn traffic_leaves_a_killed_gateway_and_returns_from_tcp_to_o2ib() {
    kill_a_gateway("127.2.0.3@tcp", "127.2.0.4@o2ib");
}

#[test]
fn a_gateway_that_is_stopped_in_good_order_fails_nothing() {
    let mut site = Site::new("127.2.0.5@tcp", "127.2.0.6@o2ib");
    signal(site.routers[0].0.pid(), Signal::TERM);
    let pid = site.routers[0].0.pid();
    (site.client).until("gone", |_| !crate::harness::is_running(pid));
    site.restart_first();
    site.client.finish();
    assert!(
        site.client.failures.is_empty(),
        "{:?}",
        site.client.failures
    );
}
