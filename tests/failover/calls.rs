//! A closed loop of checked RPCs with the default options, and the least deadline that must be met.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ulnet::{Error, Memory, Node, ProcessId};
use ulnet_rpc::{Call, Client, ClientOptions, Direction, Server, Step};
use ulnet_testkit::{PATIENCE, pattern};

const PORTAL: u32 = 28;
const DEADLINE: Duration = Duration::from_secs(5);
const IN_FLIGHT: u64 = 32;
const PAUSE: Duration = Duration::from_millis(10);

fn len_of(number: u64) -> usize {
    [160, 20_000, 300_000][number as usize % 3]
}

fn memory(node: &mut Node, number: u64, is_source: bool) -> Memory {
    crate::load::patterned(node, (number, len_of(number)), is_source)
}

/// Answers for as long as `goes_on`, which may also change the node.
pub fn serve(mut node: Node, mut goes_on: impl FnMut(&mut Node) -> bool) {
    let (mut server, mut numbers) = (Server::open(&mut node, PORTAL).unwrap(), HashMap::new());
    while goes_on(&mut node) {
        match server.wait(&mut node, PAUSE) {
            Some(Step::Request(request)) => {
                let number = u64::from_le_bytes(request.body[..].try_into().unwrap());
                let memory = memory(
                    &mut node,
                    number,
                    request.direction == Some(Direction::Read),
                );
                numbers.insert(request.id, number);
                if server.transfer(&mut node, request.id, memory).is_err() {
                    server
                        .fail(&mut node, request.id, "it was refused")
                        .unwrap();
                }
            }
            Some(Step::Moved(moved)) => {
                let number = numbers.remove(&moved.id).unwrap();
                let answered = match moved.status {
                    Ok(()) => {
                        pattern::check(&moved.memory, number, len_of(number));
                        server.reply(&mut node, moved.id, 0, &[])
                    }
                    Err(cause) => server.fail(&mut node, moved.id, &cause.to_string()),
                };
                answered.unwrap();
            }
            _ => {}
        }
    }
}

pub struct Caller {
    pub node: Node,
    client: Client,
    server: ProcessId,
    started: u64,
    ended: u64,
}

impl Caller {
    pub fn new(node: Node, server: ProcessId) -> Self {
        Self {
            node,
            client: Client::new(ClientOptions::default()).unwrap(),
            server,
            started: 0,
            ended: 0,
        }
    }

    /// Keeps the load up until `is_so`. No call may fail.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut is_so: impl FnMut(&Node) -> bool) {
        let began = Instant::now();
        while !is_so(&self.node) {
            assert!(
                began.elapsed() < PATIENCE,
                "never {what}: {:?}",
                self.node.ways(self.server)
            );
            while self.started - self.ended < IN_FLIGHT {
                self.start().unwrap();
            }
            self.take(PAUSE);
        }
    }

    /// The same for a time, after which every call ends.
    #[track_caller]
    pub fn run_for(&mut self, time: Duration) {
        let end = Instant::now() + time;
        self.until("ended", |_| Instant::now() >= end);
        while self.ended < self.started {
            self.take(PATIENCE);
        }
    }

    fn start(&mut self) -> Result<(), Error> {
        let (number, body) = (self.started, self.started.to_le_bytes());
        let call = Call::new(self.server, PORTAL).body(&body).token(number);
        let (call, is_write) = (call.timeout(DEADLINE), number % 2 == 0);
        let memory = memory(&mut self.node, number, is_write);
        if is_write {
            self.client.write(&mut self.node, call, memory)?;
        } else {
            self.client.read(&mut self.node, call, memory)?;
        }
        self.started += 1;
        Ok(())
    }

    #[track_caller]
    fn take(&mut self, patience: Duration) {
        if let Some(done) = self.client.wait(&mut self.node, patience) {
            done.status.unwrap();
            pattern::check(&done.memory, done.token, len_of(done.token));
            self.ended += 1;
        }
    }
}
