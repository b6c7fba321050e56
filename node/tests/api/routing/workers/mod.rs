//! Several workers behind one NID.

mod any_peer;
mod forwarding;
mod owners;
mod threads;

use std::time::Duration;

use ulnet::{Builder, ErrorKind, Interface, Ping, PingInfo};

use super::*;

const PATIENCE: Duration = Duration::from_secs(30);
const SIZES: [usize; 5] = [0, 160, 4096, 70_000, MIB];

impl Cluster {
    fn add_workers<const N: usize>(&mut self, builder: Builder) -> [usize; N] {
        let first = self.nodes.len();
        let workers = builder.build_workers(N).unwrap();
        (self.nodes).extend(workers.into_iter().map(|node| Some(End::of(node))));
        std::array::from_fn(|worker| first + worker)
    }

    #[track_caller]
    fn ping(&mut self, from: usize, to: ProcessId) -> PingInfo {
        let ping = self[from].node.start_ping(Ping::new(to, PATIENCE));
        PingInfo::from_reply(self.final_event((from, ping.unwrap()))).unwrap()
    }

    /// Of the workers that start at `first`, the one that has `peer`.
    fn owner(&self, first: usize, peer: usize) -> usize {
        first + self[first].node.worker_of(self[peer].node.id())
    }

    fn neighbours(&self, node: usize) -> Vec<ProcessId> {
        let connections = self[node].node.connections().into_iter();
        let mut peers: Vec<_> = connections.map(|one| one.peer).collect();
        peers.sort();
        peers.dedup();
        peers
    }
}

macro_rules! on_each_fabric {
    ($($name:ident),* $(,)?) => {
        ulnet_testkit::tests_by_name! {
            |test| {
                shm => test(on(&[1])),
                tcp => test(on(&[TCP])),
                verbs => test(ulnet_testkit::nodes::verbs()),
            }
            [$(self::$name),*]
        }
    };
}
use on_each_fabric;

on_each_fabric!(
    each_worker_serves_a_client_and_has_all_its_connections,
    a_worker_that_is_not_polled_holds_up_only_its_own_callers,
    any_worker_pings_a_peer_through_its_owner,
    both_sides_may_connect_at_once,
    the_peers_of_a_worker_that_shuts_down_go_to_another,
);

fn each_worker_serves_a_client_and_has_all_its_connections(builder: Builder) {
    let mut cluster = Cluster::default();
    let workers: [_; 3] = cluster.add_workers(builder.clone());
    let id = cluster[0].node.id();
    let clients = workers.map(|_| cluster.add(builder.clone().set("conns_per_peer", 2)));
    let answers = clients.map(|client| cluster.ping(client, id));
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    for client in clients {
        let owner = cluster.owner(0, client);
        for len in SIZES {
            cluster.put(client, owner, len);
            cluster.get(client, owner, len);
            cluster.put(owner, client, len);
        }
    }
    for (worker, client) in workers.into_iter().zip(clients) {
        let node = &cluster[worker].node;
        assert_eq!((node.id(), node.worker()), (id, worker));
        assert_eq!(cluster.neighbours(worker), [cluster[client].node.id()]);
        assert_eq!(cluster[client].node.stats().connections_closed, 0);
    }
}

fn a_worker_that_is_not_polled_holds_up_only_its_own_callers(builder: Builder) {
    let mut cluster = Cluster::default();
    let workers: [_; 2] = cluster.add_workers(builder.clone());
    let clients = workers.map(|_| cluster.add(builder.clone()));
    assert_eq!(clients.map(|client| cluster.owner(0, client)), workers);
    cluster.stopped = vec![0];
    let held_up = cluster.start_put(clients[0], 0, 160);
    cluster.put(clients[1], 1, MIB);
    assert_eq!(cluster.neighbours(clients[0]), []);
    cluster.stopped.clear();
    cluster.check(held_up);
}

fn any_worker_pings_a_peer_through_its_owner(builder: Builder) {
    let mut cluster = Cluster::default();
    let [other, owner] = cluster.add_workers(builder.clone());
    let peer = cluster.add(builder);
    let id = cluster[peer].node.id();
    cluster.put(owner, peer, 160);
    assert_eq!(cluster[other].node.worker_of(id), owner);
    assert_eq!(cluster.ping(other, id).interfaces[0].nid, id.nid());
    assert_eq!(cluster.neighbours(other), []);
    cluster[other].assert_all_returned();
}

fn both_sides_may_connect_at_once(builder: Builder) {
    let mut cluster = Cluster::default();
    let near: [_; 2] = cluster.add_workers(builder.clone());
    let far: [_; 2] = cluster.add_workers(builder);
    let (one, other) = (near[1], far[1]);
    for (from, to) in [(one, other), (other, one)] {
        let claim = Entry::for_put(PORTAL, 0).source(cluster[to].node.id());
        cluster[from]
            .node
            .attach(claim, ulnet::Memory::default())
            .unwrap();
    }
    let started = [(one, other), (other, one)].map(|(from, to)| cluster.start_put(from, to, MIB));
    started.into_iter().for_each(|one| cluster.check(one));
    assert_eq!(
        [near[0], far[0]].map(|idle| cluster.neighbours(idle)),
        [[], []]
    );
}

fn the_peers_of_a_worker_that_shuts_down_go_to_another(builder: Builder) {
    let mut cluster = Cluster::default();
    let [first, second] = cluster.add_workers(builder.clone());
    let client = cluster.add(builder.clone());
    cluster.put(first, client, 160);
    let id = cluster[first].node.id();
    cluster.kill(first);
    cluster.until_true(|cluster| cluster.neighbours(client).is_empty());
    cluster.put(client, second, 160);

    cluster.kill(second);
    let port = id.user_port().unwrap();
    assert_eq!(builder.port(port).build().unwrap().id(), id);
}

#[test]
fn the_peers_of_a_worker_that_panics_go_to_another() {
    let mut cluster = Cluster::default();
    let [first, second] = cluster.add_workers(Node::builder());
    let client = cluster.add(Node::builder());
    cluster.put(first, client, 160);
    let doomed = cluster.nodes[first].take();
    let fail = move || {
        let _dropped_while_unwinding = doomed;
        panic!("on purpose");
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(fail)).is_err());
    cluster.until_true(|cluster| cluster.neighbours(client).is_empty());
    cluster.put(client, second, 160);
}

#[test]
fn the_number_of_workers_has_limits() {
    for count in [0, ulnet::MAX_WORKERS + 1] {
        let cause = Node::builder().build_workers(count).unwrap_err();
        assert_eq!(
            cause.to_string(),
            format!("a node has 1 to 64 workers, not {count}")
        );
    }
}

#[test]
fn an_interface_is_added_and_removed_on_each_worker() {
    let mut cluster = Cluster::default();
    let workers: [_; 2] = cluster.add_workers(on(&[1]));
    let (new, id) = (nid(2, 1), cluster.id_on(0, 2));
    for worker in workers {
        cluster[worker]
            .node
            .add_interface(Interface::new(new))
            .unwrap();
    }
    let clients = workers.map(|_| cluster.add(on(&[2])));
    let answers = clients.map(|client| cluster.ping(client, id));
    assert_eq!((&answers[0], answers[0].interfaces.len()), (&answers[1], 2));
    assert_eq!(clients.map(|client| cluster.owner(0, client)), workers);

    let rival = on(&[2]).port(id.user_port().unwrap());
    for worker in workers {
        assert!(rival.clone().build().is_err());
        cluster[worker].node.remove_interface(new).unwrap();
    }
    rival.build().unwrap();
}

#[test]
fn the_first_worker_counts_callers_that_never_say_who_they_are() {
    use std::io::Write;

    let mut cluster = Cluster::default();
    let _: [_; 2] = cluster.add_workers(on(&[TCP]));
    let id = cluster[0].node.id();
    let address = (id.nid().ipv4().unwrap(), id.user_port().unwrap());
    let mut caller = std::net::TcpStream::connect(address).unwrap();
    caller.write_all(&[0xee; 16]).unwrap();
    cluster.until_true(|cluster| cluster[0].node.stats().malformed == 1);
    assert_eq!(cluster[1].node.stats().malformed, 0);
}
