//! An agent as a process: commands on its input, and replies on its output.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{process, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ulnet::{Nid, Node, Waker};
use ulnet_selftest::{Failure, host};

use super::usage::Clocks;
use super::{Agent, addresses};
use crate::protocol::{Command, HEARTBEAT_TIMEOUT, Reply, VERSION, line};

/// For the node to close, once the console has gone.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// A sleep may overrun by this much, which would count as latency. So it ends early, in a spin.
const OVERSLEEP: Duration = Duration::from_micros(150);

/// Runs a console's commands until its input ends or falls silent. `open` builds the node on the NIDs that
/// the console chooses, which are none if the agent has a configuration.
///
/// This must be all that the process does: if the node hangs then, the process exits.
pub fn run(
    seeks_rdma: bool,
    open: impl FnOnce(&[Nid]) -> Result<Node, Failure>,
) -> Result<(), Failure> {
    let (sender, commands) = mpsc::channel();
    let waker = Arc::new(OnceLock::new());
    let shared = waker.clone();
    (thread::Builder::new().spawn(move || listen(sender, &shared)))
        .map_err(|cause| Failure::Run(format!("cannot start a thread: {cause}")))?;
    say(&Reply::Hello {
        version: VERSION.into(),
        addresses: addresses::list(seeks_rdma)?,
    })?;
    let (nids, cpu, console) = loop {
        match commands.recv() {
            Ok(Ok(Command::Open { nids, cpu, console })) => break (nids, cpu, console),
            Ok(other) => _ = other?,
            Err(_) => return Ok(()),
        }
    };
    cpu.map(host::pin).transpose()?;
    let node = open(&Vec::from_iter(nids.iter().map(|id| id.0.nid())))?;
    let mut agent = Agent::new(node, &console)?;
    waker.get_or_init(|| agent.node.waker());

    let mut spun = Duration::ZERO;
    let mut clocks = Clocks::read(spun);
    loop {
        for mut reply in agent.replies.drain(..) {
            if let Reply::Reading(reading) = &mut reply
                && let Some(detail) = &mut reading.detail
            {
                let earlier = std::mem::replace(&mut clocks, Clocks::read(spun));
                clocks.measure_since(&earlier, &mut detail.figures);
            }
            say(&reply)?;
        }
        match commands.try_recv() {
            Ok(command) => agent.execute(command?)?,
            Err(TryRecvError::Disconnected) => return Ok(()),
            Err(TryRecvError::Empty) => {
                let left = agent.tick();
                let left = left.checked_sub(OVERSLEEP).unwrap_or(left);
                if let Some(event) = agent.node.wait_timing_spin(left, &mut spun) {
                    agent.handle(event)?;
                }
            }
        }
    }
}

fn say(reply: &Reply) -> Result<(), Failure> {
    writeln!(io::stdout(), "{}", line(reply))
        .map_err(|cause| Failure::Run(format!("the console has gone: {cause}")))
}

/// Passes the commands on, and sees to it that the process ends after the last.
fn listen(commands: Sender<Result<Command, Failure>>, waker: &OnceLock<Waker>) {
    let wake = || waker.get().into_iter().for_each(Waker::wake);
    for text in BufReader::new(TimedInput(HEARTBEAT_TIMEOUT)).lines() {
        let command = text.and_then(|text| Ok(serde_json::from_str(&text)?));
        let command =
            command.map_err(|cause| Failure::Run(format!("cannot read commands: {cause}")));
        let is_last = command.is_err();
        if commands.send(command).is_err() || is_last {
            break;
        }
        wake();
    }
    drop(commands);
    wake();
    thread::sleep(EXIT_GRACE);
    process::exit(1);
}

/// Standard input, which fails after so long a silence. Over a cut network it would never end.
struct TimedInput(Duration);

impl Read for TimedInput {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let (input, wait) = (io::stdin(), Timespec::try_from(self.0).ok());
        match poll(&mut [PollFd::new(&input, PollFlags::IN)], wait.as_ref())? {
            0 => Err(io::Error::other(format!(
                "the console has been silent for {:?}",
                self.0
            ))),
            _ => Ok(rustix::io::read(&input, bytes)?),
        }
    }
}
