//! An `lst` console on a thread of its own, so that its node is polled while the survey waits.

use std::collections::HashSet;
use std::slice::from_mut;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ulnet::{Node, Ping, PingInfo, Waker};
use ulnet_selftest::console::{Answer, Command, Console, NodeReply, Outcome, Request};
use ulnet_selftest::{Failure, ulnet_peers};

use crate::console::cluster::Cluster;
use crate::results::{Host, Kind};
use crate::stdio::no_thread;

const KEY: i32 = 1;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// For the nodes to leave the session. One that does not is left to expire.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it ends any session.
#[derive(Debug)]
pub(in crate::console) struct LstConsole {
    /// `None` tells the thread to end.
    requests: Sender<Option<Request>>,
    outcomes: Receiver<Outcome>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
    /// The hosts that serve tests only inside a session.
    pub kernels: HashSet<u32>,
}

impl LstConsole {
    /// Blocks to ping the running nodes. Each is filled in, or lost.
    pub fn open(
        mut node: Node,
        cluster: &mut Cluster,
        hosts: &mut [Host],
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let kernels = identify(&mut node, cluster, hosts, timeout);
        let (console, waker) = (Console::open(from_mut(&mut node))?, node.waker());
        let ((requests, request_source), (outcome_sink, outcomes)) =
            (mpsc::channel(), mpsc::channel());
        let thread = (thread::Builder::new()
            .spawn(move || serve(node, console, &request_source, &outcome_sink)))
        .map_err(no_thread)?;
        Ok(Self {
            requests,
            outcomes,
            waker,
            thread: Some(thread),
            kernels,
        })
    }

    /// Blocks for what the nodes say, and keeps the agents alive meanwhile.
    pub fn ask(&self, cluster: &mut Cluster, request: Request) -> Result<Vec<NodeReply>, Failure> {
        let _ = self.requests.send(Some(request));
        self.waker.wake();
        loop {
            match self.outcomes.recv_timeout(POLL_INTERVAL) {
                Ok(Ok(Answer::Nodes(replies))) => return Ok(replies),
                Ok(Ok(_)) => return Ok(Vec::new()),
                Ok(Err(refusal)) => return Err(Failure::Run(refusal.to_string())),
                Err(RecvTimeoutError::Timeout) => while cluster.listen(Duration::ZERO) {},
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::Run("the lst console has ended".into()));
                }
            }
        }
    }
}

impl Drop for LstConsole {
    fn drop(&mut self) {
        let _ = self.requests.send(None);
        self.waker.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Returns the kernels.
fn identify(
    node: &mut Node,
    cluster: &mut Cluster,
    hosts: &mut [Host],
    timeout: Duration,
) -> HashSet<u32> {
    let running = Vec::from_iter((0..hosts.len() as u32).filter(|&host| !cluster.has_agent(host)));
    let mut unanswered = 0;
    for &host in &running {
        match node.start_ping(Ping::new(cluster.id(host), timeout).token(host.into())) {
            Ok(_) => unanswered += 1,
            Err(cause) => cluster.lose(host, cause.to_string()),
        }
    }
    while unanswered > 0 && !cluster.is_interrupted() {
        let Some(event) = node.wait(POLL_INTERVAL) else {
            continue;
        };
        unanswered -= 1;
        let host = event.token as u32;
        match PingInfo::from_reply(event) {
            Ok(info) => {
                let nids = info.interfaces.iter().map(|own| own.nid.to_string());
                hosts[host as usize].nids = nids.collect();
            }
            Err(cause) => cluster.lose(host, cause.to_string()),
        }
    }
    let ours = ulnet_peers(std::slice::from_ref(node));
    let is_kernel = |&host: &u32| cluster.is_alive(host) && !ours.contains(&cluster.id(host));
    let kernels = HashSet::from_iter(running.into_iter().filter(is_kernel));
    (kernels.iter()).for_each(|&host| hosts[host as usize].kind = Kind::Kernel);
    kernels
}

fn serve(
    mut node: Node,
    mut console: Console,
    requests: &Receiver<Option<Request>>,
    outcomes: &Sender<Outcome>,
) {
    let nodes = from_mut(&mut node);
    let turn = |console: &mut Console, nodes: &mut [Node]| {
        if let Some(event) = nodes[0].wait(POLL_INTERVAL) {
            console.handle(nodes, 0, event);
        }
    };
    loop {
        match requests.try_recv() {
            Ok(Some(request)) => _ = console.submit(nodes, Command { key: KEY, request }),
            Err(TryRecvError::Empty) => turn(&mut console, nodes),
            Ok(None) | Err(TryRecvError::Disconnected) => break,
        }
        let now = Instant::now();
        if console.next_timer().is_some_and(|due| due <= now) {
            console.tick(nodes, now);
        }
        while let Some((_, outcome)) = console.take() {
            let _ = outcomes.send(outcome);
        }
    }
    console.close(nodes);
    let deadline = Instant::now() + CLOSE_TIMEOUT;
    while !console.is_idle() && Instant::now() < deadline {
        turn(&mut console, nodes);
    }
}
