//! Two hosts and a switch for each of their two rails, as network namespaces that have no name
//! outside this test.

use std::process::Command;
use std::sync::mpsc;

use rustix::thread::{UnshareFlags, gettid, unshare_unsafe};

type Job = Box<dyn FnOnce() + Send>;

/// A thread with a network namespace of its own. What it opens or starts is in that namespace.
pub struct Host(mpsc::Sender<Job>);

impl Host {
    fn new() -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            // SAFETY: only the network namespace is unshared, and no descriptor is affected.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("this test needs root");
            queue.into_iter().for_each(|job| job());
        });
        Self(jobs)
    }

    pub fn with<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (answer, result) = mpsc::channel();
        let job = move || drop(answer.send(job()));
        self.0.send(Box::new(job)).unwrap();
        result.recv().unwrap()
    }

    pub fn run(&self, line: impl Into<String>) {
        let line = line.into();
        self.with(move || run(&line));
    }
}

pub fn run(line: &str) {
    let status = Command::new("sh").args(["-ec", line]).status().unwrap();
    assert!(status.success(), "`{line}` ended with {status}");
}

/// On rail `r`, host `h` has `eth<r>`, with the address `198.18.<r>.<h + 1>`. The switch's end of
/// that cable is `host<h>rail<r>`.
pub struct Network {
    pub hosts: [Host; 2],
    pub switch: Host,
}

impl Network {
    pub fn new() -> Self {
        let (hosts, switch) = ([Host::new(), Host::new()], Host::new());
        for rail in 0..2 {
            switch.run(format!("ip link add rail{rail} up type bridge"));
            for (index, host) in hosts.iter().enumerate() {
                let (port, thread) = (format!("host{index}rail{rail}"), host.with(gettid));
                let thread = thread.as_raw_nonzero();
                switch.run(format!(
                    "ip link add {port} type veth peer name eth{rail} netns {thread}
                     ip link set {port} master rail{rail} up"
                ));
                host.run(format!(
                    "ip address add 198.18.{rail}.{}/24 dev eth{rail}
                     ip link set eth{rail} up
                     ip link set lo up",
                    index + 1
                ));
            }
        }
        Self { hosts, switch }
    }
}
