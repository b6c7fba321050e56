//! What a survey measured, and the files that keep it. `docs/reports.md` describes the format.
//!
//! Fields may be added, with defaults. Any other change needs a new [`VERSION`].

mod csv;
mod pairs;
mod read;
mod step;
mod write;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

pub use pairs::Pair;
pub use step::{HostFigures, Load, Rail, Step, Tick, Traffic};
pub use ulnet_selftest::Histogram;
pub use write::{Writer, check_free};

/// Of the stored format.
pub const VERSION: u32 = 1;
const FORMAT: &str = "ulnet-survey";

/// A whole result, as it is read from a file or kept by a [`Writer`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survey {
    /// What was asked for.
    pub run: Run,
    /// Steps refer to a host by its place here.
    pub hosts: Vec<Host>,
    /// In the order they ran, each with its parts merged.
    pub steps: Vec<Step>,
    /// `None` if the run was killed, or is still going.
    pub end: Option<End>,
}

/// What is known before anything starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The version of the program.
    pub ulnet: String,
    /// Seconds since 1970, UTC.
    pub started: u64,
    /// The user's name for the run.
    #[serde(default)]
    pub label: Option<String>,
    /// What carried it: `verbs`, `tcp`, `shm` or `sim`.
    pub fabric: String,
    /// The nodes and the time were simulated.
    pub simulated: bool,
    /// The command's options by name, defaults included.
    pub settings: BTreeMap<String, String>,
}

/// One machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// As the user gave it.
    pub name: String,
    /// Which group it was in.
    pub role: Role,
    /// Whose LNet it runs.
    pub kind: Kind,
    /// Empty if it was never reached.
    pub nids: Vec<String>,
    /// The values in force, by module parameter name. Empty if they are not known.
    #[serde(default)]
    pub tunables: BTreeMap<String, String>,
    /// Why it dropped out, or never took part.
    #[serde(default)]
    pub lost: Option<String>,
}

/// Which end of RPCs a host is.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// It sends requests.
    #[default]
    Client,
    /// It answers them.
    Server,
    /// It does both.
    Both,
}

/// Whose LNet a host runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// Ours.
    #[default]
    Ulnet,
    /// Lustre's modules.
    Kernel,
}

/// How a run ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    /// Since it started.
    pub seconds: f64,
    /// Why it stopped before its last step, as in `interrupted`.
    #[serde(default)]
    pub stopped: Option<String>,
    /// The processes outside the survey that sent requests to its agents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outsiders: Vec<Outsider>,
}

/// A process that a host's agent refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outsider {
    /// The host.
    pub host: u32,
    /// The process.
    pub id: String,
}

/// One line of the file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Record {
    Host(Host),
    Lost { host: u32, why: String },
    Step(Box<Step>),
    End(End),
}

impl Survey {
    /// The name of a host that a step refers to.
    pub fn name(&self, host: u32) -> &str {
        &self.hosts[host as usize].name
    }

    /// Each tunable's values, with the hosts that had them.
    pub(crate) fn tunables(&self) -> BTreeMap<&str, BTreeMap<&str, Vec<&str>>> {
        let mut all: BTreeMap<&str, BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
        for host in &self.hosts {
            for (name, value) in &host.tunables {
                (all.entry(name).or_default().entry(value).or_default()).push(&host.name);
            }
        }
        all
    }

    /// Whether `record` can follow what is here. All that reads a survey relies on this.
    fn check(&self, record: &Record) -> Result<(), String> {
        let known = |host: u32| {
            if (host as usize) < self.hosts.len() {
                Ok(())
            } else {
                Err(format!("there is no host {host}"))
            }
        };
        match record {
            _ if self.end.is_some() => Err("it follows the end of the run".into()),
            Record::Host(_) => Ok(()),
            Record::Lost { host, .. } => known(*host),
            Record::End(end) => {
                end.outsiders.iter().try_for_each(|one| known(one.host))?;
                step::check_figure("seconds", end.seconds)
            }
            Record::Step(step) => {
                step.hosts_named().try_for_each(known)?;
                step.check()?;
                let last = self.steps.last().filter(|last| last.load == step.load);
                if step.continues && last.is_none() {
                    Err("it continues a step that does not come before it".into())
                } else {
                    Ok(())
                }
            }
        }
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Host(host) => self.hosts.push(host),
            Record::Lost { host, why } => {
                self.hosts[host as usize].lost.get_or_insert(why);
            }
            Record::Step(step) => match self.steps.last_mut() {
                Some(last) if step.continues => last.merge(*step),
                _ => self.steps.push(*step),
            },
            Record::End(end) => self.end = Some(end),
        }
    }
}
