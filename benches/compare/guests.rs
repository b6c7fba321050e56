//! Hosts A and B as two emulated guests, booted for the first run. Each runs `guest-agent`.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use crate::Result;
use crate::contest::Schedule;
use crate::process::{Background, CommandLine, RUN_LIMIT_SECONDS};
use crate::site::{Commands, Ends, Site, Transport};

const RDMA_VM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest/rdma-vm");
const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/compare/guest-agent");
const DIRECTORY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/compare-guests");

pub struct Guests {
    ends: Ends,
    machines: Option<Background>,
    runs: u32,
}

fn shared(name: &str) -> PathBuf {
    [DIRECTORY, name].iter().collect()
}

/// Makes a file appear whole.
fn publish(name: &str, content: &str) -> Result<()> {
    fs::write(shared("draft"), content)?;
    Ok(fs::rename(shared("draft"), shared(name))?)
}

fn boot() -> Result<Background> {
    if fs::exists(DIRECTORY)? {
        fs::remove_dir_all(DIRECTORY)?;
    }
    fs::create_dir_all(DIRECTORY)?;
    let settings = CommandLine::new("env VM_CAPTURE=0 VM_CPUS=1 VM_MEM=1024 VM_TIMEOUT=7200");
    let words = [RDMA_VM, DIRECTORY, AGENT, AGENT];
    words.into_iter().fold(settings, CommandLine::word).start()
}

impl Guests {
    pub fn new() -> Self {
        Self {
            ends: Ends::new(Transport::Verbs, Ipv4Addr::new(192, 0, 2, 1), [0, 0]),
            machines: None,
            runs: 0,
        }
    }

    /// Waits for a guest's command to end, and returns the command's output.
    fn collect(&mut self, job: &str, line: &CommandLine) -> Result<String> {
        let status = shared(&format!("{job}.status"));
        let machines = self.machines.as_mut().expect("a run boots them");
        machines.wait_until("finish a run", || status.exists())?;
        let read = |part| fs::read_to_string(shared(&format!("{job}.{part}")));
        let (status, stdout) = (read("status")?, read("out")?);
        match status.trim() {
            "0" => Ok(stdout),
            status => Err(format!("`{line}` ended with {status}: {}{stdout}", read("err")?).into()),
        }
    }
}

impl Site for Guests {
    const SCHEDULE: Schedule = Schedule {
        rounds: 5,
        seconds: 4.0,
        trials: 1,
    };

    fn describe(&self) -> String {
        "The emulated rows are Soft-RoCE between two QEMU guests of one CPU each, \
         and say nothing of a card's speed"
            .into()
    }

    fn ends(&self) -> &Ends {
        &self.ends
    }

    fn run(&mut self, commands: &Commands) -> Result<String> {
        if self.machines.is_none() {
            self.machines = Some(boot()?);
        }
        self.runs += 1;
        let [server_job, client_job] = ["a", "b"].map(|guest| format!("{}.{guest}", self.runs));
        let server = commands.supervised_server();
        let client =
            CommandLine::new(format!("timeout {RUN_LIMIT_SECONDS}")).around(&commands.client);
        publish(&server_job, &format!("exec {server}\n"))?;
        publish(&client_job, &format!("exec {client}\n"))?;
        let output = self.collect(&client_job, &client);
        self.collect(&server_job, commands.server.as_ref().unwrap_or(&server))?;
        output
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        if let Some(machines) = &mut self.machines
            && publish("stop", "").is_ok()
        {
            machines.join();
        }
    }
}
