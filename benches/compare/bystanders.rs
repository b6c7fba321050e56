//! What a healthy client keeps of its rate behind routers, while other nodes are stopped.
//!
//! Everything is on tcp with the default tunables. No process is pinned, since they outnumber the CPUs.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use ulnet::{Nid, Node, ProcessId};

use crate::contest::alternate;
use crate::process::{Background, CommandLine};
use crate::report::Outcome;
use crate::routing::{bandwidth, program};
use crate::row::Row;
use crate::{Comparison, Options, Result};

/// For a load to reach its full rate.
const WARM_UP: Duration = Duration::from_millis(500);
/// For a router to give up a destination. What comes before is a pause, and no rate.
const NOTICE: Duration = Duration::from_secs(4);

type Measure = fn(&Options) -> Result<Outcome>;

const ROWS: [(&str, Measure); 3] = [
    ("tcp routed beside three stopped readers / alone", readers),
    (
        "tcp routed beside a stream to a stopped server / to a live one",
        stream,
    ),
    (
        "tcp routed with one of two gateways stopped / with both",
        gateway,
    ),
];

pub fn compare(comparison: &mut Comparison) {
    for (name, measure) in ROWS {
        comparison.run(&Row::bulk(name).mark(0.8), measure);
    }
}

/// Addresses of our own, so that no other node on this host answers instead.
fn nid(net: u8, host: u8) -> Result<Nid> {
    let [.., middle, low] = std::process::id().to_be_bytes();
    Ok(format!("127.{}.{middle}.{low}@tcp{net}", 0xd0 + 4 * net + host).parse()?)
}

/// Behind a router, a server with PID 12345 would be taken for a kernel, which has one client at a time.
const PORT: u16 = 19_988;

fn id(nid: Nid) -> ProcessId {
    ProcessId::user(nid, PORT)
}

fn route(net: u8, gateway: Nid) -> String {
    format!("--route tcp{net}:{}", id(gateway))
}

fn node(name: Nid, words: String) -> Result<Background> {
    let mut daemon = program(format!("serve --nid {name} {words} --port {PORT}")).start()?;
    let mut node = Node::builder().towards(name).build()?;
    daemon.wait_until("answer", || {
        node.ping(id(name), Duration::from_secs(1)).is_ok()
    })?;
    Ok(daemon)
}

fn selftest(server: Nid, routes: &str, test: &str) -> Result<CommandLine> {
    let (own, server) = (nid(1, 3)?, id(server));
    Ok(program(format!(
        "selftest --nid {own} --to {server} {routes} --size 1M --check none --json {test}"
    )))
}

fn reads(options: &Options) -> String {
    format!("--test read --seconds {}", options.local_schedule().seconds)
}

fn stop(process: &Background) -> Result<()> {
    let pid = Pid::from_raw(process.id() as i32).ok_or("it has no pid")?;
    Ok(kill_process(pid, Signal::STOP)?)
}

/// `run` sets up a site afresh, with its fault or without, and measures the healthy client.
fn with_and_without(
    options: &Options,
    healthy: &CommandLine,
    run: impl Fn(bool) -> Result<f64>,
) -> Result<Outcome> {
    let figures = alternate(options.local_schedule().rounds, |side| run(side == 0))?;
    Ok(Outcome::of_pairs(figures, [healthy; 2], Vec::new()))
}

fn readers(options: &Options) -> Result<Outcome> {
    let (near, far, server) = (nid(1, 0)?, nid(2, 0)?, nid(2, 1)?);
    let way = route(2, near);
    let healthy = selftest(server, &way, &reads(options))?;
    let reader = selftest(server, &way, "--test read --concurrency 32 --seconds 100")?;
    with_and_without(options, &healthy, |has_fault| {
        let _router = node(near, format!("--nid {far} --routing"))?;
        let _server = node(server, route(1, far))?;
        let readers = (0..3 * usize::from(has_fault)).map(|_| reader.start());
        let readers = readers.collect::<Result<Vec<_>>>()?;
        sleep(WARM_UP);
        readers.iter().try_for_each(stop)?;
        sleep(WARM_UP * 2);
        bandwidth(&healthy)
    })
}

fn stream(options: &Options) -> Result<Outcome> {
    let (near, middle, far) = (nid(1, 0)?, [nid(2, 0)?, nid(2, 1)?], nid(3, 0)?);
    let ([server, other], way) = ([nid(3, 1)?, nid(3, 2)?], route(3, near));
    let healthy = selftest(server, &way, &reads(options))?;
    let stream = selftest(other, &way, "--test stream --seconds 100 --timeout 100")?;
    with_and_without(options, &healthy, |has_fault| {
        let [first, second] = middle;
        let _first = node(
            near,
            format!("--nid {first} --routing {}", route(3, second)),
        )?;
        let _second = node(second, format!("--nid {far} --routing {}", route(1, first)))?;
        let _server = node(server, route(1, far))?;
        let other = node(other, route(1, far))?;
        let _stream = stream.start()?;
        sleep(WARM_UP);
        if has_fault {
            stop(&other)?;
            sleep(NOTICE);
        }
        bandwidth(&healthy)
    })
}

fn gateway(options: &Options) -> Result<Outcome> {
    let (near, far, server) = (
        [nid(1, 0)?, nid(1, 1)?],
        [nid(2, 0)?, nid(2, 1)?],
        nid(2, 2)?,
    );
    let routes = |net, [one, other]: [Nid; 2]| format!("{} {}", route(net, one), route(net, other));
    let healthy = selftest(server, &routes(2, near), &reads(options))?;
    let earlier = selftest(server, &routes(2, near), "--test read --seconds 100")?;
    with_and_without(options, &healthy, |has_fault| {
        let router = |index: usize| node(near[index], format!("--nid {} --routing", far[index]));
        let routers = [router(0)?, router(1)?];
        let _server = node(server, routes(1, far))?;
        // The server finds out only from its own traffic.
        let earlier = earlier.start()?;
        sleep(WARM_UP);
        if has_fault {
            stop(&routers[0])?;
            sleep(NOTICE);
        }
        drop(earlier);
        bandwidth(&healthy)
    })
}
