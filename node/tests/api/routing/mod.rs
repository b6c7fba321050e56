//! Routers, gateways and rails, among nodes that one thread drives.

mod buffers;
mod deadlines;
mod faults;
mod forwarding;
mod gateways;
mod rails;
mod workers;

use std::ops::{Index, IndexMut};

use ulnet::{
    Builder, Entry, Event, EventKind, Get, Handle, Net, Nid, Node, ProcessId, Put, Route, Routing,
};
use ulnet_fabric::sim::Network;
use ulnet_testkit::pair::{End, PORTAL, moved};
use ulnet_testkit::{Polled, eventually, pattern};

/// Networks from this number on are tcp, and those below it o2ib.
const TCP: u8 = 100;

fn nid(net: u8, host: u8) -> Nid {
    let kind = if net < TCP { "o2ib" } else { "tcp" };
    format!("127.1.{net}.{host}@{kind}{net}").parse().unwrap()
}

fn net(number: u8) -> Net {
    nid(number, 1).net()
}

fn on(nets: &[u8]) -> Builder {
    (nets.iter()).fold(Node::builder(), |builder, &net| builder.nid(nid(net, 1)))
}

#[derive(Default)]
struct Cluster {
    /// `None` once it has been killed.
    nodes: Vec<Option<End>>,
    /// Those that are not polled.
    stopped: Vec<usize>,
    transfers: u64,
    /// The nodes' fabric and clock, unless they use this host's.
    simulated: Option<Network>,
}

/// A transfer that has been started: each side's node and handle, and its number.
struct Started {
    operation: (usize, Handle),
    entry: (usize, Handle),
    transfer: u64,
    len: usize,
}

impl Cluster {
    fn add(&mut self, builder: Builder) -> usize {
        self.nodes.push(Some(End::new(builder)));
        self.nodes.len() - 1
    }

    fn add_router(&mut self, builder: Builder) -> usize {
        let router = self.add(builder);
        self[router].node.set_routing(Routing::On);
        router
    }

    /// A client on network 1 and a server on network 2, with routes through each of the routers
    /// that come after them.
    fn routed(routers: impl IntoIterator<Item = Builder>) -> Self {
        let mut cluster = Self::default();
        let (client, server) = (cluster.add(on(&[1])), cluster.add(on(&[2])));
        for builder in routers {
            let router = cluster.add_router(builder);
            cluster.route(client, 2, router, 1);
            cluster.route(server, 1, router, 2);
        }
        cluster
    }

    fn id_on(&self, node: usize, net: u8) -> ProcessId {
        ProcessId::new(nid(net, 1), self[node].node.id().pid())
    }

    /// Gives `node` a route to network `far`, through `router`'s NID on network `near`.
    fn route(&mut self, node: usize, far: u8, router: usize, near: u8) {
        let route = Route::new(net(far), self.id_on(router, near));
        self[node].node.add_route(route).unwrap();
    }

    fn kill(&mut self, node: usize) {
        self[node].node.shutdown(std::time::Duration::ZERO);
        self.nodes[node] = None;
    }

    /// Until every router knows its neighbours, and nothing is on its way.
    #[track_caller]
    fn settle(&mut self) {
        // On the nodes' own clock: a fast host runs from one gateway check to the next in 50 real ms.
        let (started, simulated) = (std::time::Instant::now(), self.simulated.clone());
        let now = || simulated.as_ref().map_or(started.elapsed(), Network::now);
        let (mut last, mut since) = (0, now());
        self.until_true(|cluster| {
            let stats = cluster.nodes.iter().flatten().map(|end| end.node.stats());
            let (busy, total) = stats.fold((0, 0), |(busy, total), stats| {
                (busy + stats.messages, total + stats.messages_received)
            });
            if busy > 0 || std::mem::replace(&mut last, total) != total {
                since = now();
            }
            (now() - since).as_millis() > 50
        });
    }

    #[track_caller]
    fn final_event(&mut self, (node, handle): (usize, Handle)) -> Event {
        self.until(|cluster| {
            cluster[node]
                .take(handle)
                .filter(|event| event.memory.is_some())
        })
    }

    fn start_put(&mut self, from: usize, to: usize, len: usize) -> Started {
        self.transfers += 1;
        let (transfer, target) = (self.transfers, self[to].node.id());
        let (source, sink) = (self[from].source(&[len], transfer), self[to].sink(&[len]));
        let entry = self[to].node.attach(Entry::for_put(PORTAL, transfer), sink);
        let put = Put::new(target, PORTAL, transfer).ack();
        Started {
            operation: (from, self[from].node.put(put, source).unwrap()),
            entry: (to, entry.unwrap()),
            transfer,
            len,
        }
    }

    /// `to` fetches from `from`.
    fn start_get(&mut self, from: usize, to: usize, len: usize) -> Started {
        self.transfers += 1;
        let (transfer, target) = (self.transfers, self[from].node.id());
        let (source, sink) = (self[from].source(&[len], transfer), self[to].sink(&[len]));
        let entry = (self[from].node).attach(Entry::for_get(PORTAL, transfer), source);
        let get = self[to].node.get(Get::new(target, PORTAL, transfer), sink);
        Started {
            entry: (from, entry.unwrap()),
            operation: (to, get.unwrap()),
            transfer,
            len,
        }
    }

    #[track_caller]
    fn check(&mut self, started: Started) {
        // The operation comes first, since only it has a deadline.
        let (operation, entry) = (self.final_event(started.operation), started.entry);
        assert!(operation.status.is_ok(), "{operation:?}");
        let mut events = [operation, self.final_event(entry)];
        events.sort_by_key(|event| matches!(event.kind, EventKind::Put | EventKind::Reply));
        let [_, received] = events.map(|event| moved(event, started.len));
        pattern::check(&received, started.transfer, started.len);
    }

    #[track_caller]
    fn put(&mut self, from: usize, to: usize, len: usize) {
        let started = self.start_put(from, to, len);
        self.check(started);
    }

    #[track_caller]
    fn get(&mut self, from: usize, to: usize, len: usize) {
        let started = self.start_get(from, to, len);
        self.check(started);
    }

    fn forwarded(&self, router: usize) -> u64 {
        self[router].node.router().messages_forwarded
    }
}

impl Polled for Cluster {
    fn turn(&mut self) {
        if let Some(network) = &self.simulated {
            let end = network.now() + std::time::Duration::from_millis(1);
            while network.run_until(end, &mut Vec::new()) < end {}
        }
        for (index, end) in self.nodes.iter_mut().enumerate() {
            if let Some(end) = end.as_mut().filter(|_| !self.stopped.contains(&index)) {
                end.turn();
            }
        }
    }
}

impl Index<usize> for Cluster {
    type Output = End;

    fn index(&self, node: usize) -> &End {
        self.nodes[node].as_ref().expect("it is alive")
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut End {
        self.nodes[node].as_mut().expect("it is alive")
    }
}

const CLIENT: usize = 0;
const SERVER: usize = 1;
const ROUTER: usize = 2;
const MIB: usize = 1 << 20;
