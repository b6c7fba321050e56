//! From symptoms to a named cause. This crate is internal, and has no stable API.
//!
//! A [`Doctor`] gathers evidence from logs, from ports and from a probe, and then weighs all of it
//! together. Its memory is bounded whatever it reads.
//!
//! ```
//! let log = b"LNet: 192.0.2.1@o2ib rejected: no listener at 987";
//! let mut doctor = ulnet_doctor::Doctor::default();
//! doctor.read_log("log", &log[..]).unwrap();
//! assert!(doctor.report().findings[0].cause.contains("192.0.2.1@o2ib"));
//! ```

#![forbid(unsafe_code)]

mod card;
mod decode;
mod host;
mod log;
mod probe;
mod report;
mod rules;

use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::path::Path;

pub use card::{Card, Costs, Methods};
pub use host::{Link, Port, State};
pub use log::utc_offset;
pub use probe::{Client, Counters, Path as ProbedPath, Pings, Probe, Rates, Step};
pub use report::{Event, Finding, Peer, Report, Severity, Source};
use ulnet_types::text;
pub use ulnet_types::text::printable;

/// The evidence so far.
#[derive(Debug, Default)]
pub struct Doctor {
    logs: log::Logs,
    hosts: host::Hosts,
    probe: Option<Probe>,
    cards: Vec<Card>,
}

impl Doctor {
    /// Reads kernel, OpenSM or ulnet messages, and any `ibstat` or `ibv_devinfo` output among them.
    pub fn read_log(&mut self, name: &str, mut input: impl Read) -> io::Result<()> {
        self.logs
            .read(&printable(name), &mut input, &mut self.hosts)
    }

    /// Reads this host's ports, addresses, limits and OpenSM configuration.
    pub fn read_this_host(&mut self) -> io::Result<()> {
        self.hosts.read_this_host()
    }

    /// Reads a copy of `/sys`, of `/sys/class/infiniband`, or of a root that has `sys` in it.
    pub fn read_sysfs(&mut self, directory: &Path) -> io::Result<()> {
        self.hosts.read_copy(directory)
    }

    /// Reads which ports OpenSM is told to use. They are looked for among all that are known.
    pub fn read_opensm_config(&mut self, file: &Path) -> io::Result<()> {
        self.hosts.read_opensm_config(file, None)
    }

    /// Says how many seconds east of UTC the logs' times are, where they name no zone.
    pub fn set_utc_offset(&mut self, seconds: i32) {
        self.logs.asked_offset = Some(seconds);
    }

    /// Adds what a probe found.
    pub fn set_probe(&mut self, probe: Probe) {
        self.probe = Some(probe);
    }

    /// One address of each of this host's ports that has any, once [it has been read](Self::read_this_host).
    pub fn card_addresses(&self) -> Vec<Ipv4Addr> {
        let ports = self.hosts.ports.iter().filter(|port| port.details.is_live);
        let mut all = Vec::from_iter(ports.filter_map(|port| port.addresses.first().copied()));
        all.sort();
        all.dedup();
        all
    }

    /// Adds what the checks of a card found.
    pub fn add_card(&mut self, card: Card) {
        self.cards.push(card);
    }

    /// Weighs the evidence.
    pub fn report(mut self) -> Report {
        let mut report = self.logs.summary();
        let probed = self
            .probe
            .as_mut()
            .map(|probe| std::mem::take(&mut probe.findings));
        let probed = probed.unwrap_or_default();
        report.findings = rules::findings(&self.logs, &self.hosts, probed);
        report
            .findings
            .extend(self.cards.iter().flat_map(Card::findings));
        report.cards = self.cards;
        report.findings.sort_by_key(|finding| finding.severity);
        report.notes.extend(self.hosts.notes);
        (report.ports, report.probe) = (self.hosts.ports, self.probe);
        report
    }
}
