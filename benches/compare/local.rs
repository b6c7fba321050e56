//! Both ends on this host.

use std::fs;
use std::net::Ipv4Addr;

use crate::Result;
use crate::process::CommandLine;
use crate::site::{Commands, Ends, Site, Transport};

pub struct Local(Ends);

impl Local {
    pub fn new(transport: Transport, cpus: [u32; 2]) -> Self {
        Self(Ends::new(transport, Ipv4Addr::LOCALHOST, cpus))
    }
}

impl Site for Local {
    fn describe(&self) -> String {
        let (client, server) = (self.0.client.cpu, self.0.server.cpu);
        format!("The client is on CPU {client}, and the server on CPU {server}")
    }

    fn ends(&self) -> &Ends {
        &self.0
    }

    /// `ucx_perftest` listens on every address and cannot be told otherwise, so a server gets a
    /// network namespace that has only loopback, and its client joins it there.
    fn run(&mut self, commands: &Commands) -> Result<String> {
        let Some(server) = &commands.server else {
            return commands.client.output();
        };
        let mut server = isolated().around(server).start()?;
        let pid = server.id();
        server.wait_until("listen", || listens_in_own_namespace(pid))?;
        let joined = CommandLine::new(format!(
            "nsenter -t {pid} --user --net --preserve-credentials"
        ));
        joined.around(&commands.client).output()
    }
}

/// A script that prints a line about the host that it runs on.
pub const DESCRIBE_HOST: &str = r#"
    model=$(sed -n 's/^model name.*: //p' /proc/cpuinfo | head -n 1)
    read -r load _ </proc/loadavg
    echo "${model:-$(uname -m)}, $(getconf _NPROCESSORS_ONLN) CPUs, Linux $(uname -r), load $load at the start"
"#;

pub fn describe_host() -> String {
    let description = CommandLine::script(DESCRIBE_HOST).output();
    description.map_or_else(|error| error.to_string(), |text| text.trim().into())
}

/// Runs what follows in a network namespace that has only loopback.
pub fn isolated() -> CommandLine {
    CommandLine::new("unshare --map-root-user --net sh -c")
        .word(r#"PATH=$PATH:/usr/sbin ip link set lo up && exec "$@""#)
        .word("sh")
}

fn listens_in_own_namespace(pid: u32) -> bool {
    const LISTEN: &str = "0A";
    let namespace = fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    if namespace == fs::read_link("/proc/self/ns/net").ok() {
        return false;
    }
    let sockets = fs::read_to_string(format!("/proc/{pid}/net/tcp")).unwrap_or_default();
    (sockets.lines()).any(|socket| socket.split_whitespace().nth(3) == Some(LISTEN))
}
