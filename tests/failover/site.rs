//! Real routers in a row between tcp networks on this host, all with the default tunables.

use rustix::process::Signal;
use ulnet::{Builder, Nid, Node, ProcessId, Route};

use crate::harness::{Outcome, Process, signal, ulnet};

/// A daemon that is killed when this is dropped.
pub struct Daemon {
    pub process: Process,
    pub id: ProcessId,
}

impl Daemon {
    pub fn start(arguments: &str) -> Self {
        let mut process = Process::start(&format!("serve {arguments}"));
        let line = process.line_after("serving");
        let id = line.split([' ', ',']).next().unwrap().parse().unwrap();
        Self { process, id }
    }

    pub fn signal(&self, which: Signal) {
        signal(self.process.pid(), which);
    }

    /// Its name on another of its networks.
    pub fn on(&self, nid: Nid) -> ProcessId {
        ProcessId::new(nid, self.id.pid())
    }

    pub fn ctl(&self, command: &str) -> Outcome {
        ulnet(&format!("ctl --name {} {command}", self.id))
    }
}

/// Every node on a network has the same address there, and a port of its own.
pub fn nid(net: u8) -> Nid {
    format!("127.3.{net}.1@tcp{net}").parse().unwrap()
}

/// One between two networks.
pub fn router([near, far]: [u8; 2], options: &str) -> Daemon {
    let (near, far) = (nid(near), nid(far));
    let port = if options.contains("--port") {
        ""
    } else {
        "--port 0"
    };
    Daemon::start(&format!("--routing --nid {near} {far} {port} {options}"))
}

/// The options of a process on network `near` that reaches `far` through these gateways.
pub fn behind(near: u8, far: u8, gateways: &[&Daemon]) -> String {
    let route = |one: &&Daemon| format!(" --route {}:{}", nid(far).net(), one.on(nid(near)));
    format!(
        "--nid {}{}",
        nid(near),
        String::from_iter(gateways.iter().map(route))
    )
}

/// The same for a node in this process.
pub fn node_behind(near: u8, far: u8, gateways: &[&Daemon]) -> Node {
    let route =
        |all: Builder, one: &&Daemon| all.route(Route::new(nid(far).net(), one.on(nid(near))));
    let builder = gateways.iter().fold(Node::builder().nid(nid(near)), route);
    builder.build().unwrap()
}

pub fn server(place: &str) -> Daemon {
    Daemon::start(&format!("--port 0 {place}"))
}

/// A selftest, whose rows are JSON.
pub fn client(place: &str, server: &Daemon, test: &str) -> Process {
    Process::start(&format!(
        "selftest {place} --to {} --json --timeout 5 {test}",
        server.id
    ))
}

/// The messages that a router has passed on.
pub fn forwarded(router: &Daemon) -> u64 {
    let shown = router.ctl("routing show").success().stdout;
    let mut lines = shown.lines().map(str::trim);
    lines
        .find_map(|line| line.strip_prefix("forwarded: ")?.parse().ok())
        .unwrap()
}
