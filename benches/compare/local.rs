//! Both ends on this host.

use std::fs;
use std::net::Ipv4Addr;

use crate::Result;
use crate::contest::{Commands, Ends, Site};
use crate::process::Line;

pub struct Local {
    ends: Ends,
}

impl Local {
    pub fn new([client_cpu, server_cpu]: [u32; 2]) -> Self {
        let server_address = Ipv4Addr::LOCALHOST;
        Self {
            ends: Ends {
                server_address,
                server_cpu,
                client_cpu,
            },
        }
    }
}

impl Site for Local {
    const DEFAULT_SECONDS: f64 = 1.0;

    fn describe(&self) -> String {
        let (client, server) = (self.ends.client_cpu, self.ends.server_cpu);
        format!("shm rows: client on CPU {client}, server on CPU {server}")
    }

    fn ends(&self) -> Ends {
        self.ends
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
        let joined = Line::new(format!(
            "nsenter -t {pid} --user --net --preserve-credentials"
        ));
        joined.around(&commands.client).output()
    }
}

/// Runs what follows in a network namespace that has only loopback.
pub fn isolated() -> Line {
    Line::new("unshare --map-root-user --net sh -c")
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
