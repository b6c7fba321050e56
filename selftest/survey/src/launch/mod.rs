//! Starts an agent on each host, through ssh or Slurm or on this one, and carries its lines.
//!
//! ```no_run
//! # use std::time::Duration;
//! # use ulnet_survey::launch::{Agents, Event, Launch};
//! # fn example(launch: &Launch) -> Result<(), Box<dyn std::error::Error>> {
//! let hosts = ["c01".parse()?, "c02".parse()?];
//! let mut agents = Agents::start(launch, &hosts, &["agent".into()])?;
//! agents.send(0, "{}");
//! while let Some((index, event)) = agents.receive(Duration::from_secs(1)) {
//!     match event {
//!         Event::Line(line) => println!("{}: {line}", hosts[index]),
//!         Event::Ended(cause) => println!("{}: {cause}", hosts[index]),
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! An agent writes JSON objects, one a line, and its first within [`Launch::timeout`]. It must exit
//! at the end of its input, and when it hears nothing for too long: after the console is killed or
//! the network is cut, nothing else can end it.

mod agents;
mod command;
mod lines;
mod script;
mod session;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use agents::Agents;

/// The longest line in either direction.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// What starts a shell on a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// Slurm for the hosts of the allocation that this process is in, and ssh for any others.
    Auto,
    /// [`Launch::ssh`].
    Ssh,
    /// [`Launch::srun`], inside an allocation.
    Slurm,
    /// All agents run on this host, and the names are only labels.
    Local,
}

/// Where the hosts find the program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// At the path that it has here.
    Same,
    /// At this path, or by this name on their `PATH`.
    At(String),
    /// It is sent to them, into a file that has no name.
    Copy,
}

/// How to start agents.
#[derive(Clone, Debug)]
pub struct Launch {
    /// What starts a shell on a host.
    pub launcher: Launcher,
    /// The remote shell and its options.
    pub ssh: Vec<String>,
    /// `srun` and its options.
    pub srun: Vec<String>,
    /// Where the hosts find the program.
    pub program: Program,
    /// How many hosts may be logging in or copying at once.
    pub fanout: usize,
    /// From a host's turn to its agent's first line.
    pub timeout: Duration,
}

/// What one agent did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It wrote this line, which starts with `{`.
    Line(String),
    /// It has ended, or could not be started, for this cause in words. This is its last event.
    Ended(String),
}
