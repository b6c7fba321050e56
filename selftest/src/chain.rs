//! A server of our own, behind a chain of routers of our own.
//!
//! With N routers there are N + 1 nets. The client is on the first and the server on the last. All
//! have the client's address, and differ in their ports.

use std::process::Command;

use ulnet::{Net, Nid, Node, ProcessId, Route};

use crate::{Failure, OwnServer};

/// The most routers in a chain. A message that meets more is taken to be in a loop.
pub const MAX_ROUTERS: u8 = 8;

/// Processes that end when this is dropped, or when this process ends in any way.
#[derive(Debug, Default)]
pub struct Chain {
    /// The routers, nearest first, and then the server. Each id is that of the near side.
    members: Vec<(OwnServer, ProcessId)>,
}

impl Chain {
    /// Starts the processes, and gives `client` its route.
    ///
    /// `command` is told a member's position and its NIDs: two for a router, one for the server.
    /// The last pair is the client's NID and the server's, whose requests pass through all.
    /// Besides what [`OwnServer::start`] asks, a member of a chain that has routers must read a line
    /// of `NET:GATEWAY` words before it serves: its neighbours' ports are not known any sooner.
    pub fn start(
        client: &mut Node,
        routers: u8,
        command: impl Fn(usize, &[Nid], [Nid; 2]) -> Result<Command, Failure>,
    ) -> Result<Self, Failure> {
        let (nids, last) = (nids(client.id().nid(), routers)?, usize::from(routers));
        let mut chain = Self::default();
        for at in 0..=last {
            let own = &nids[at..=last.min(at + 1)];
            chain
                .members
                .push(OwnServer::start(command(at, own, [nids[0], nids[last]])?)?);
        }
        if routers == 0 {
            return Ok(chain);
        }
        let ids: Vec<_> = chain.members.iter().map(|member| member.1).collect();
        let (near, far) = (nids[0].net(), nids[last].net());
        for (at, (member, _)) in chain.members.iter_mut().enumerate() {
            let back = (at > 0).then(|| (near, ProcessId::new(nids[at], ids[at - 1].pid())));
            let onward = (at + 1 < last).then(|| (far, ids[at + 1]));
            let routes = back.into_iter().chain(onward);
            let words: Vec<_> = routes.map(|(net, via)| format!("{net}:{via}")).collect();
            member.tell(&words.join(" "));
        }
        client.add_route(Route::new(far, ids[0]))?;
        Ok(chain)
    }

    /// The server.
    pub fn server(&self) -> ProcessId {
        self.members.last().expect("a chain has a server").1
    }

    /// Its id, and the operating system's number for it.
    pub fn server_name(&self) -> String {
        name(self.members.last().expect("a chain has a server"))
    }

    /// The same of each router, nearest first.
    pub fn routers(&self) -> impl Iterator<Item = String> {
        self.members.iter().rev().skip(1).rev().map(name)
    }

    /// Ends the processes, and returns the first line of the server's standard error.
    pub fn stop(&mut self) -> Option<String> {
        // A router that outlasted its neighbour would log errors.
        self.members
            .iter_mut()
            .for_each(|member| member.0.close_input());
        self.members.drain(..).next_back()?.0.stop()
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.stop();
    }
}

fn name((process, id): &(OwnServer, ProcessId)) -> String {
    format!("{id} (pid {})", process.pid())
}

/// The one NID of each net, starting with the client's.
fn nids(client: Nid, routers: u8) -> Result<Vec<Nid>, Failure> {
    let mut nids = vec![client];
    let kind = if client.net().is_tcp() { "tcp" } else { "o2ib" };
    let nets = (1..=u16::MAX).filter_map(|number| format!("{kind}{number}").parse::<Net>().ok());
    let nets = nets.filter(|&net| net != client.net()).take(routers.into());
    for (address, net) in nets.filter_map(|net| Some((client.ip()?, net))) {
        nids.push(Nid::from_ip(address, net)?);
    }
    Ok(nids)
}
