//! Hosts A and B as two emulated guests, booted once. Each runs `guest-agent`.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use crate::Result;
use crate::contest::{Commands, Ends, Site};
use crate::process::{Background, Line, RUN_LIMIT_SECONDS};

const RDMA_VM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest/rdma-vm");
const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/compare/guest-agent");
const DIRECTORY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/compare-guests");

pub struct Guests {
    machines: Background,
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

impl Guests {
    pub fn boot() -> Result<Self> {
        if fs::exists(DIRECTORY)? {
            fs::remove_dir_all(DIRECTORY)?;
        }
        fs::create_dir_all(DIRECTORY)?;
        let settings = Line::new("env VM_CAPTURE=0 VM_CPUS=1 VM_MEM=1024 VM_TIMEOUT=7200");
        let line = [RDMA_VM, DIRECTORY, AGENT, AGENT]
            .into_iter()
            .fold(settings, Line::word);
        Ok(Self {
            machines: line.start()?,
            runs: 0,
        })
    }

    /// Waits for a guest's verdict on its command, and returns the command's output.
    fn collect(&mut self, job: &str, line: &Line) -> Result<String> {
        let status = shared(&format!("{job}.status"));
        self.machines
            .wait_until("finish a run", || status.exists())?;
        let read = |part| fs::read_to_string(shared(&format!("{job}.{part}")));
        let (status, stdout) = (read("status")?, read("out")?);
        match status.trim() {
            "0" => Ok(stdout),
            status => Err(format!("`{line}` ended with {status}: {}{stdout}", read("err")?).into()),
        }
    }
}

impl Site for Guests {
    const DEFAULT_SECONDS: f64 = 5.0;

    fn describe(&self) -> String {
        "verbs rows: Soft-RoCE between two emulated QEMU guests of one CPU each; \
         they say nothing of a card's speed"
            .into()
    }

    fn ends(&self) -> Ends {
        Ends {
            server_address: Ipv4Addr::new(192, 0, 2, 1),
            server_cpu: 0,
            client_cpu: 0,
        }
    }

    fn run(&mut self, commands: &Commands) -> Result<String> {
        self.runs += 1;
        let [server_job, client_job] = ["a", "b"].map(|guest| format!("{}.{guest}", self.runs));
        let server = commands.server.as_ref().expect("two hosts need a server");
        let client = Line::new(format!("timeout {RUN_LIMIT_SECONDS}")).around(&commands.client);
        publish(&server_job, &format!("exec {server}\n"))?;
        publish(&client_job, &format!("exec {client}\n"))?;
        let output = self.collect(&client_job, &client);
        self.collect(&server_job, server)?;
        output
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        if publish("stop", "").is_ok() {
            self.machines.join();
        }
    }
}
