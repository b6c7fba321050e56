//! Where a comparison runs: on this host, in two guests, or on two other hosts.

use std::net::Ipv4Addr;

use crate::contest::Schedule;
use crate::process::CommandLine;
use crate::row::Row;
use crate::{Result, ours};

/// Where every server listens, unless it has a network namespace to itself.
pub const PORT: u16 = 18515;
const SERVE: &str = include_str!("serve.sh");

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Shm,
    Tcp,
    Verbs,
}

/// One side of a run.
#[derive(Clone)]
pub struct End {
    pub cpu: u32,
    /// The path of `ulnet` there.
    pub program: String,
    /// `None` if there is no RDMA device, or no choice of one.
    pub rdma: Option<RdmaPort>,
}

#[derive(Clone)]
pub struct RdmaPort {
    pub device: String,
    pub number: u32,
}

#[derive(Clone)]
pub struct Ends {
    pub transport: Transport,
    pub server_address: Ipv4Addr,
    pub server: End,
    pub client: End,
}

impl Ends {
    /// For a site that sees this host's files.
    pub fn new(transport: Transport, server_address: Ipv4Addr, cpus: [u32; 2]) -> Self {
        let [client, server] = cpus.map(|cpu| End {
            cpu,
            program: ours::PROGRAM.into(),
            rdma: None,
        });
        Self {
            transport,
            server_address,
            server,
            client,
        }
    }
}

/// One run: a command for host A, and one for host B once the first listens.
pub struct Commands {
    /// `None` if the client starts its own.
    pub server: Option<CommandLine>,
    pub client: CommandLine,
}

impl Commands {
    pub fn lines(&self) -> Vec<String> {
        let lines = self.server.iter().chain([&self.client]);
        lines.map(CommandLine::to_string).collect()
    }

    /// The server's command inside `serve.sh`.
    pub fn supervised_server(&self) -> CommandLine {
        let server = self.server.as_ref().expect("two hosts need a server");
        (CommandLine::script(SERVE).words(PORT.to_string())).around(server)
    }
}

/// A host, or two, that can run [`Commands`].
pub trait Site {
    /// What applies unless the options say otherwise.
    const SCHEDULE: Schedule = Schedule::ON_THIS_HOST;

    fn describe(&self) -> String;

    fn ends(&self) -> &Ends;

    fn ours(&self, row: &Row, seconds: f64) -> Commands {
        ours::commands(self.ends(), row, seconds)
    }

    /// The output of a command that sees the client's files.
    fn ask(&self, line: &CommandLine) -> Result<String> {
        line.output()
    }

    /// Returns the client's output, having stopped the server.
    fn run(&mut self, commands: &Commands) -> Result<String>;
}
