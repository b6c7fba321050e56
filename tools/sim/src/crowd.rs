//! Thousands of clients on one server. They share a pool and are not audited, or they would not fit.

use std::time::{Duration, Instant};

use ulnet::{Net, Nid, Node, Pool};
use ulnet_rpc::{Call, Client, ClientOptions, Server, ServerOptions, Step};

use crate::Violation;
use crate::cluster::address;
use crate::rack::{Rack, new_pool};
use crate::violation::{Checked, ensure};

const PORTAL: u32 = 28;
const BODY: [u8; 160] = [7; 160];
const BULK_BYTES: usize = 8192;
/// The server's number; the clients follow.
const SERVER: u32 = 0;

/// One server and its clients.
#[derive(Debug)]
pub struct Crowd {
    rack: Rack,
    random: fastrand::Rng,
    server: Option<(Node, Server)>,
    server_pool: Pool,
    clients: Vec<(Node, Client)>,
    server_time: Duration,
    /// Whether a client whose call fails makes another at once.
    pub(crate) insists: bool,
    pub(crate) answered: u64,
    pub(crate) failed: u64,
}

fn nid(owner: u32) -> Nid {
    Nid::new(address(owner as usize), Net::O2IB)
}

impl Crowd {
    /// Connects every client, with default tunables.
    pub fn new(clients: usize, seed: u64) -> Result<Self, Violation> {
        let mut rack = Rack::with_seed(seed)?;
        (0..=clients).for_each(|_| _ = rack.card(1));
        let mut crowd = Self {
            rack,
            random: fastrand::Rng::with_seed(seed),
            server: None,
            server_pool: new_pool()?,
            clients: Vec::new(),
            server_time: Duration::ZERO,
            insists: false,
            answered: 0,
            failed: 0,
        };
        crowd.start_server()?;
        for client in 0..clients {
            let mut options = ClientOptions::new(1);
            options.seed = Some(crowd.random.u64(..));
            let node = crowd.build(client as u32 + 1, crowd.rack.pool.clone())?;
            crowd.clients.push((node, Client::new(options)?));
            crowd.call(client, false)?;
            crowd.run_for(Duration::from_micros(100))?;
        }
        crowd.await_answers(clients as u64)?;
        Ok(crowd)
    }

    fn build(&mut self, owner: u32, pool: Pool) -> Checked<Node> {
        let host = self.rack.host(owner, self.random.u64(..), pool);
        let builder = Node::builder().simulated(host).nid(nid(owner));
        Ok(builder.service_port().build()?)
    }

    pub(crate) fn start_server(&mut self) -> Checked {
        let mut node = self.build(SERVER, self.server_pool.clone())?;
        let server = Server::open(&mut node, ServerOptions::new(1, PORTAL))?;
        self.server = Some((node, server));
        self.turn(SERVER)
    }

    /// Kills the server, which frees all its memory.
    pub fn stop_server(&mut self) {
        self.server = None;
    }

    /// Makes calls from random clients, one in eight with bulk data, 2000 in a virtual second.
    /// Returns the real time that the server took for each message that it sent or received.
    pub fn load(&mut self, calls: u64) -> Result<Duration, Violation> {
        let (messages, time, answered) = (self.messages(), self.server_time, self.answered);
        for number in 0..calls {
            let client = self.random.usize(..self.clients.len());
            self.call(client, number % 8 == 0)?;
            self.run_for(Duration::from_micros(500))?;
        }
        self.await_answers(answered + calls)?;
        Ok((self.server_time - time).div_f64((self.messages() - messages) as f64))
    }

    fn messages(&self) -> u64 {
        let stats = self.server.as_ref().map(|(node, _)| node.stats());
        stats.map_or(0, |stats| stats.messages_sent + stats.messages_received)
    }

    /// The server's pool regions, and what the model says that a card would pin for its queues.
    pub fn server_pinned_bytes(&self) -> u64 {
        let regions = self.server_pool.regions().map(|region| region.len as u64);
        regions.sum::<u64>() + self.rack.network.queue_bytes(SERVER)
    }

    pub(crate) fn now(&self) -> Duration {
        self.rack.now()
    }

    /// The connection requests that have reached the server's host.
    pub(crate) fn requests(&self) -> u64 {
        let server = address(SERVER as usize);
        self.rack.network.port(server, |port| port.requests())
    }

    fn await_answers(&mut self, answers: u64) -> Checked {
        self.run_for(Duration::from_millis(100))?;
        let (answered, failed) = (self.answered, self.failed);
        ensure!(
            answered == answers,
            "of {answers} calls, {answered} were answered and {failed} failed"
        );
        Ok(())
    }

    pub(crate) fn call(&mut self, client: usize, has_bulk: bool) -> Checked {
        let (node, caller) = &mut self.clients[client];
        let call = Call::new(nid(SERVER), PORTAL).body(&BODY);
        if has_bulk {
            let data = node.buffer(BULK_BYTES)?;
            caller.write(node, call, data)?;
        } else {
            caller.call(node, call)?;
        }
        self.rack.set_alarm(client as u32 + 1, self.rack.now());
        Ok(())
    }

    pub(crate) fn run_for(&mut self, time: Duration) -> Checked {
        let limit = self.now() + time;
        while let Some(owner) = self.rack.next_turn(limit) {
            self.turn(owner)?;
        }
        Ok(())
    }

    fn turn(&mut self, owner: u32) -> Checked {
        let mut failures = 0;
        let node = match (owner.checked_sub(1), &mut self.server) {
            (None, None) => return Ok(()),
            (None, Some((node, server))) => {
                let start = Instant::now();
                serve(node, server)?;
                self.server_time += start.elapsed();
                node
            }
            (Some(client), _) => {
                let (node, caller) = &mut self.clients[client as usize];
                while let Some(event) = node.poll() {
                    caller.handle(node, event);
                }
                while let Some(done) = caller.next_completion() {
                    self.answered += u64::from(done.status.is_ok());
                    failures += u64::from(done.status.is_err());
                }
                node
            }
        };
        self.rack.end_turn(owner, node, Duration::MAX);
        self.failed += failures;
        if failures > 0 && self.insists {
            self.call(owner as usize - 1, false)?;
        }
        Ok(())
    }
}

fn serve(node: &mut Node, server: &mut Server) -> Checked {
    while let Some(event) = node.poll() {
        server.handle(node, event);
        while let Some(step) = server.next_step() {
            match step {
                Step::Request(request) if request.len > 0 => {
                    let sink = node.buffer(request.len)?;
                    server.transfer(node, request.id, sink)?;
                }
                Step::Request(request) => server.reply(node, request.id, 0, &BODY)?,
                Step::Moved(moved) if moved.status.is_ok() => {
                    server.reply(node, moved.id, 0, &BODY)?
                }
                _ => {}
            }
        }
    }
    Ok(())
}
