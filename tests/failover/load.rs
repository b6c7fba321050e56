//! A closed loop of checked PUTs and GETs, each with an entry of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ulnet::{Entry, Error, Event, EventKind, Get, Handle, Memory, Node, ProcessId, Put};
use ulnet_testkit::{PATIENCE, pattern};

const PORTAL: u32 = 9;
pub const IN_FLIGHT: usize = 8;
/// How far the server's entries run ahead of the highest that has been used.
const AHEAD: u64 = 64;
const PAUSE: Duration = Duration::from_millis(10);

fn is_put(number: u64) -> bool {
    number % 4 < 2
}

/// Three lengths against four kinds, so that every rail sees every pair.
fn len_of(number: u64) -> usize {
    [160, 20_000, 70_000][number as usize % 3]
}

fn memory(node: &mut Node, number: u64, is_source: bool) -> Memory {
    patterned(node, (number, len_of(number)), is_source)
}

/// The bytes of a transfer, or room for them.
pub fn patterned(node: &mut Node, (number, len): (u64, usize), is_source: bool) -> Memory {
    let mut memory = Memory::from(node.buffer(len).unwrap());
    if is_source {
        pattern::fill(&mut memory, number)
    } else {
        pattern::poison(&mut memory)
    }
    memory
}

/// Answers until `should_stop`.
pub fn serve(mut node: Node, should_stop: impl Fn() -> bool) {
    let (mut attached, mut highest) = (0, 0);
    while !should_stop() {
        for number in attached..highest + AHEAD {
            let entry = if is_put(number) {
                Entry::for_put(PORTAL, number)
            } else {
                Entry::for_get(PORTAL, number)
            };
            let memory = memory(&mut node, number, !is_put(number));
            node.attach(entry, memory).unwrap();
        }
        attached = highest + AHEAD;
        if let Some(event) = node.wait(PAUSE) {
            let number = event.match_bits;
            highest = highest.max(number);
            if event.kind == EventKind::Put && event.status.is_ok() {
                pattern::check(&event.memory.unwrap(), number, len_of(number));
            }
        }
    }
}

/// A server on a thread, until it is dropped.
pub struct Server {
    pub id: ProcessId,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(node: Node) -> Self {
        let (id, stop) = (node.id(), Arc::new(AtomicBool::new(false)));
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || serve(node, || stopped.load(Ordering::Relaxed)));
        let thread = Some(thread);
        Self { id, stop, thread }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let result = self.thread.take().unwrap().join();
        assert!(result.is_ok() || std::thread::panicking());
    }
}

pub struct Client {
    pub node: Node,
    server: ProcessId,
    timeout: Duration,
    open: HashMap<Handle, (u64, Instant)>,
    started: u64,
    pub succeeded: u64,
    pub failures: Vec<Error>,
    /// The longest that a successful operation has taken.
    pub slowest: Duration,
}

impl Client {
    pub fn new(node: Node, server: ProcessId, timeout: Duration) -> Self {
        Self {
            node,
            server,
            timeout,
            open: HashMap::new(),
            started: 0,
            succeeded: 0,
            failures: Vec::new(),
            slowest: Duration::ZERO,
        }
    }

    /// Keeps the load up until `is_so`, and returns how long that took.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut is_so: impl FnMut(&Self) -> bool) -> Duration {
        let began = Instant::now();
        while !is_so(self) {
            let failures = &self.failures;
            let ways = || self.node.ways(self.server);
            assert!(
                began.elapsed() < PATIENCE,
                "never {what}: {failures:?} {:?}",
                ways()
            );
            while self.open.len() < IN_FLIGHT {
                self.start();
            }
            if let Some(event) = self.node.wait(PAUSE) {
                self.take(event);
            }
        }
        began.elapsed()
    }

    /// Until every operation that is open now has ended, and as many new ones have succeeded.
    #[track_caller]
    pub fn turn_over(&mut self) -> Duration {
        let (first_new, enough) = (self.started, self.succeeded + 2 * IN_FLIGHT as u64);
        self.until("moved on", |client| {
            let mut open = client.open.values();
            client.succeeded >= enough && open.all(|&(number, _)| number >= first_new)
        })
    }

    fn start(&mut self) {
        let (number, server, timeout) = (self.started, self.server, self.timeout);
        let memory = memory(&mut self.node, number, is_put(number));
        let handle = if is_put(number) {
            (self.node).put(
                Put::new(server, PORTAL, number).ack().timeout(timeout),
                memory,
            )
        } else {
            (self.node).get(Get::new(server, PORTAL, number).timeout(timeout), memory)
        };
        self.open.insert(handle.unwrap(), (number, Instant::now()));
        self.started += 1;
    }

    fn take(&mut self, event: Event) {
        let known = self.open.get(&event.handle);
        let &(number, began) = known.expect("an event came after the final one");
        let Some(memory) = event.memory else {
            return;
        };
        self.open.remove(&event.handle);
        match event.status {
            Ok(()) => {
                assert_eq!(event.length, len_of(number));
                pattern::check(&memory, number, len_of(number));
                self.succeeded += 1;
                self.slowest = self.slowest.max(began.elapsed());
            }
            Err(error) => self.failures.push(error),
        }
    }

    /// Lets the load run out, and checks that each operation ended once.
    pub fn finish(&mut self) {
        while !self.open.is_empty() {
            let event = self.node.wait(PATIENCE).expect("an operation never ended");
            self.take(event);
        }
        assert!(self.node.wait(PAUSE).is_none());
        assert_eq!(self.succeeded + self.failures.len() as u64, self.started);
        assert_eq!(self.node.stats().handles, 0);
    }

    /// Whether each of `count` ways to the server is up, with full health.
    pub fn has_healthy_ways(&self, count: usize) -> bool {
        let ways = self.node.ways(self.server).unwrap();
        ways.len() == count
            && ways
                .iter()
                .all(|way| way.status.is_ok() && way.health == 1000)
    }
}
