//! The loop that runs one test on a node that does nothing else.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use ulnet::{Node, PingInfo, ProcessId};

use crate::client::Client;
use crate::flow::FlowClient;
use crate::report::Tally;
use crate::rpc::RpcClient;
use crate::token::Space;
use crate::{Failure, Report, Spec, Test};

const TICK: Duration = Duration::from_millis(50);
const LONGEST_WARM_UP: Duration = Duration::from_millis(100);

/// A server that has answered a ping.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    pub(crate) id: ProcessId,
    /// Only then may it be sent what the kernel's protocol lacks.
    pub(crate) is_ulnet: bool,
}

impl Destination {
    /// Blocks to connect to `id`, and refuses a kernel.
    pub fn connect(node: &mut Node, id: ProcessId, timeout: Duration) -> Result<Self, Failure> {
        node.ping(id, timeout)?;
        let connections = node.connections();
        let text = match connections.iter().find(|known| known.peer == id) {
            Some(found) if found.peer_is_ulnet => return Ok(Self { id, is_ulnet: true }),
            Some(_) => "is a kernel node, which serves tests only inside an lst session",
            None => "answered a ping, but is not a connected ulnet node",
        };
        Err(Failure::Run(format!(
            "{id} {text}; give --to the id that `ulnet serve` prints"
        )))
    }
}

/// Blocks for two LNet pings, and times the second, since the first also connects.
pub fn time_ping(
    node: &mut Node,
    peer: ProcessId,
    timeout: Duration,
) -> Result<(PingInfo, Duration), Failure> {
    node.ping(peer, timeout)?;
    let started = Instant::now();
    Ok((node.ping(peer, timeout)?, started.elapsed()))
}

/// Blocks for a short warm-up and then for the test, which ends early at its first error.
///
/// A test that ran has a report, even if it failed. `watch` is told the measured time about twenty
/// times a second. If it breaks, operations are left in progress: drop the node.
pub fn run(
    node: &mut Node,
    spec: &Spec,
    servers: &[Destination],
    watch: &mut dyn FnMut(Duration) -> ControlFlow<()>,
) -> Result<Report, Failure> {
    spec.validate(servers.len())?;
    let space = Space::FIRST_CLIENT;
    match spec.test {
        Test::Ping | Test::Write | Test::Read => {
            let client = RpcClient::new(node, space, spec, servers)?;
            measure(node, spec, client, watch)
        }
        Test::Pingpong | Test::Stream => {
            let client = FlowClient::new(node, space, spec, servers)?;
            measure(node, spec, client, watch)
        }
    }
}

fn measure(
    node: &mut Node,
    spec: &Spec,
    mut client: impl Client,
    watch: &mut dyn FnMut(Duration) -> ControlFlow<()>,
) -> Result<Report, Failure> {
    let tally = &mut Tally::new(spec.test);
    client.open(node, tally);
    drive(node, &mut client, tally, &mut |_| watch(Duration::ZERO))?;

    let mut took = Duration::ZERO;
    let warm_up = LONGEST_WARM_UP.min(spec.duration / 5);
    for (duration, is_measured) in [(warm_up, false), (spec.duration, true)] {
        if tally.has_failed() {
            break;
        }
        tally.restart(duration);
        let started = tally.now;
        client.start(node, tally);
        let watch = &mut |time| watch(if is_measured { time } else { Duration::ZERO });
        drive(node, &mut client, tally, watch)?;
        took = started.elapsed();
    }

    client.close(node);
    drive(node, &mut client, tally, &mut |_| watch(took))?;
    Ok(tally.report(spec, node.fabric(), took))
}

fn drive(
    node: &mut Node,
    client: &mut impl Client,
    tally: &mut Tally,
    watch: &mut dyn FnMut(Duration) -> ControlFlow<()>,
) -> Result<(), Failure> {
    let started = tally.now;
    let mut next_tick = started;
    while !client.is_idle() {
        match node.wait(TICK) {
            Some(event) => client.handle(node, event, tally),
            None => _ = tally.read_clock(),
        }
        if tally.now >= next_tick {
            next_tick = tally.now + TICK;
            client.tick(node, tally);
            if watch(tally.now - started).is_break() {
                return Err(Failure::Run("interrupted".into()));
            }
        }
    }
    Ok(())
}
