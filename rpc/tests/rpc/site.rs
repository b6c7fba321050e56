//! Several nodes with default options, each with a client and a server, that one thread drives.

use std::collections::VecDeque;
use std::time::Duration;

use ulnet::{Builder, Fault, Memory, MessageType, Nid, Node};
use ulnet_rpc::{Call, Client, ClientOptions, Completion, Moved, Request, Server, Step};
use ulnet_testkit::{Polled, nodes};

use crate::rig::PORTAL;

/// How the nodes are connected.
#[derive(Clone, Copy, Debug)]
pub struct Network {
    /// `o2ib`, which on these addresses is shared memory, or `tcp`.
    pub kind: &'static str,
    /// Each node has a network of its own, and one router is on them all.
    pub is_routed: bool,
}

impl Network {
    fn nid(self, member: usize) -> Nid {
        let net = if self.is_routed { member + 1 } else { 1 };
        format!("127.3.{net}.1@{}{net}", self.kind).parse().unwrap()
    }
}

pub struct Member {
    pub node: Node,
    pub client: Client,
    pub server: Option<Server>,
    /// As by SIGSTOP.
    pub is_stopped: bool,
    pub requests: VecDeque<Request>,
    pub moved: VecDeque<Moved>,
    pub abandoned: VecDeque<ulnet_rpc::RequestId>,
    pub done: VecDeque<Completion>,
}

impl Member {
    fn new(mut node: Node) -> Self {
        Self {
            server: Some(Server::open(&mut node, PORTAL).unwrap()),
            node,
            client: Client::new(ClientOptions::default()).unwrap(),
            is_stopped: false,
            requests: VecDeque::new(),
            moved: VecDeque::new(),
            abandoned: VecDeque::new(),
            done: VecDeque::new(),
        }
    }

    fn turn(&mut self) {
        while let Some(event) = self.node.poll() {
            let event = self.client.handle(&mut self.node, event);
            if let (Some(event), Some(server)) = (event, &mut self.server) {
                server.handle(&mut self.node, event);
            }
        }
        self.done
            .extend(std::iter::from_fn(|| self.client.next_completion()));
        while let Some(step) = self.server.as_mut().and_then(Server::next_step) {
            match step {
                Step::Request(request) => self.requests.push_back(request),
                Step::Moved(moved) => self.moved.push_back(moved),
                Step::Abandoned(id) => self.abandoned.push_back(id),
                other => panic!("{other:?}"),
            }
        }
    }

    pub fn server(&mut self) -> (&mut Server, &mut Node) {
        (self.server.as_mut().unwrap(), &mut self.node)
    }

    #[track_caller]
    pub fn reply(&mut self, id: ulnet_rpc::RequestId, body: &[u8]) {
        let (server, node) = self.server();
        server.reply(node, id, 0, body).unwrap();
    }

    #[track_caller]
    pub fn transfer(&mut self, id: ulnet_rpc::RequestId, memory: impl Into<Memory>) {
        let (server, node) = self.server();
        server.transfer(node, id, memory).unwrap();
    }

    pub fn call(&mut self, call: Call<'_>) -> ulnet_rpc::CallId {
        self.client.call(&mut self.node, call).unwrap()
    }

    pub fn write(&mut self, call: Call<'_>, memory: impl Into<Memory>) {
        self.client.write(&mut self.node, call, memory).unwrap();
    }

    pub fn read(&mut self, call: Call<'_>, memory: impl Into<Memory>) {
        self.client.read(&mut self.node, call, memory).unwrap();
    }

    /// Memory that takes no room until it is touched.
    pub fn untouched(&mut self, len: usize) -> ulnet::Buffer {
        self.node.adopt(vec![0u8; len]).unwrap()
    }

    /// Drops the messages of these types that arrive here.
    pub fn lose(&mut self, types: &[MessageType], portals: &[u32]) {
        let mut fault = Fault::new("*".parse().unwrap(), "*".parse().unwrap());
        (fault.types, fault.portals) = (types.into(), portals.into());
        self.node.add_fault(fault).unwrap();
    }

    /// Ends the loss, once it has hit a message.
    pub fn heal_after_a_loss(&mut self) -> Option<()> {
        let has_lost = self.node.stats().messages_dropped > 0;
        has_lost.then(|| _ = self.node.remove_faults(|_| true))
    }
}

pub struct Site {
    pub network: Network,
    pub members: Vec<Member>,
    nodes: usize,
    router: Option<Node>,
}

impl Site {
    pub fn new(network: Network, count: usize) -> Self {
        let nids = (0..count).map(|member| network.nid(member));
        let router = network.is_routed.then(|| nodes::router(nids));
        let members = Vec::new();
        let mut site = Self {
            network,
            members,
            nodes: count,
            router,
        };
        site.members = (0..count)
            .map(|index| Member::new(site.builder(index).build().unwrap()))
            .collect();
        site
    }

    fn builder(&self, index: usize) -> Builder {
        let builder = Node::builder().nid(self.network.nid(index));
        let Some(router) = &self.router else {
            return builder;
        };
        let others = (0..self.nodes).filter(|&other| other != index);
        others.fold(builder, |builder, other| {
            let [far, near] = [other, index].map(|member| self.network.nid(member));
            builder.route(nodes::route(far.net(), router, near))
        })
    }

    /// Ends a member at once, as if it were killed.
    pub fn kill(&mut self, index: usize) {
        self[index].node.shutdown(Duration::ZERO);
        self[index].is_stopped = true;
    }

    /// Starts another incarnation of a member, at the same address.
    pub fn restart(&mut self, index: usize) {
        let port = self[index].node.id().user_port().unwrap();
        self.kill(index);
        let builder = self.builder(index).port(port);
        self[index] = Member::new(builder.build().unwrap());
    }

    /// Makes the last member the first worker of a node, and adds the second as a member.
    pub fn with_two_workers(mut self) -> Self {
        self.members.pop();
        let workers = self.builder(self.nodes - 1).build_workers(2);
        self.members
            .extend(workers.unwrap().into_iter().map(Member::new));
        self
    }

    pub fn call_to(&self, index: usize) -> Call<'static> {
        Call::new(self[index].node.id(), PORTAL)
    }

    #[track_caller]
    pub fn request(&mut self, index: usize) -> Request {
        self.until(|site| site[index].requests.pop_front())
    }

    #[track_caller]
    pub fn moved(&mut self, index: usize) -> Moved {
        self.until(|site| site[index].moved.pop_front())
    }

    #[track_caller]
    pub fn completion(&mut self, index: usize) -> Completion {
        self.until(|site| site[index].done.pop_front())
    }

    /// One call that is answered, so that the two are connected.
    #[track_caller]
    pub fn greet(&mut self, client: usize, server: usize) {
        let call = self.call_to(server);
        self[client].call(call);
        let request = self.request(server);
        self[server].reply(request.id, &[]);
        self.completion(client).status.unwrap();
    }

    /// How many connections have closed, at the members and the router.
    pub fn connections_closed(&self) -> u64 {
        let nodes = self
            .members
            .iter()
            .map(|member| &member.node)
            .chain(&self.router);
        nodes.map(|node| node.stats().connections_closed).sum()
    }
}

impl Polled for Site {
    fn turn(&mut self) {
        assert!(self.router.as_mut().and_then(Node::poll).is_none());
        let running = self.members.iter_mut().filter(|member| !member.is_stopped);
        running.for_each(Member::turn);
    }
}

impl std::ops::Index<usize> for Site {
    type Output = Member;

    fn index(&self, index: usize) -> &Member {
        &self.members[index]
    }
}

impl std::ops::IndexMut<usize> for Site {
    fn index_mut(&mut self, index: usize) -> &mut Member {
        &mut self.members[index]
    }
}
