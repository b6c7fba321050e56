//! The daemon's side of `ulnet ctl`.

mod add;
mod command;
mod interfaces;
mod probe;
mod problem;
mod remove;
mod show;

use ulnet::{Event, Node, Stats};

pub use command::{Choice, Command, Outcome, Probe, View};
pub use problem::Problem;
pub use remove::Removal;

use crate::inbox::Responder;
use crate::setup::InterfaceSetup;
use crate::{Setup, Values};
use probe::Probes;

/// What a daemon knows of its configuration that the node does not.
#[derive(Debug)]
pub(crate) struct Controller {
    /// Of `Setup::settings`, those that the node has no use for.
    kept: Values,
    /// See `Setup::tcp_defaults`.
    tcp_defaults: Values,
    /// How each of the node's interfaces was asked for.
    interfaces: Vec<InterfaceSetup>,
    initial_interfaces: Vec<InterfaceSetup>,
    stats_at_reset: Stats,
    probes: Probes,
}

impl Controller {
    /// `node` was built with the setup's settings and interfaces.
    pub(crate) fn new(node: &mut Node, setup: Setup) -> Result<Self, ulnet::Error> {
        for peer in &setup.peers {
            add::peer(node, peer)?;
        }
        let mut controller = Self {
            kept: Values::new(),
            tcp_defaults: setup.tcp_defaults,
            interfaces: setup.interfaces.clone(),
            initial_interfaces: setup.interfaces,
            stats_at_reset: Stats::default(),
            probes: Probes::default(),
        };
        controller.keep(&setup.settings);
        Ok(controller)
    }

    pub(crate) fn handle_command(&mut self, node: &mut Node, command: Command, to: Responder) {
        let remarking = |notes| Outcome {
            notes,
            ..Outcome::default()
        };
        let outcome = match command {
            Command::Probe(probe) => return self.probes.start(node, probe, to),
            Command::Add { setup, must_be_new } => {
                self.add(node, &setup, must_be_new).map(remarking)
            }
            Command::Restore => self.restore(node).map(remarking),
            Command::Retune(choice, values) => self.retune(node, &choice, &values).map(remarking),
            Command::Remove(removal) => self.remove(node, &removal).map(|()| Outcome::default()),
            Command::Clear => self.clear(node).map(|()| Outcome::default()),
            Command::ResetStats => {
                self.stats_at_reset = node.stats();
                node.clear_fragmentation();
                Ok(Outcome::default())
            }
            Command::Show(views) => self.show(node, &views).map(|output| Outcome {
                output,
                ..Outcome::default()
            }),
        };
        to.send(outcome.unwrap_or_else(Outcome::from));
    }

    /// Takes an event, or hands it back if it is not the end of one of its pings.
    pub(crate) fn handle_event(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        self.probes.handle(node, event)
    }
}

/// A tunable's value as people write it.
pub fn value_text(name: &str, value: i64) -> String {
    ulnet::tunable(name).map_or_else(|| value.to_string(), |tunable| tunable.format(value))
}

/// Says which tunables did not get the value that was asked for, and why.
pub fn adjustments(node: &Node) -> Vec<String> {
    let of_interfaces = node.interfaces().into_iter().flat_map(|one| one.settings);
    let mut notes = Vec::new();
    for setting in node.settings().iter().cloned().chain(of_interfaces) {
        // 0 asks for the automatic value.
        if let (Some(asked @ 1..), Some(reason)) = (setting.asked, setting.reason) {
            let name = setting.name;
            let [effective, asked] =
                [setting.effective, asked].map(|value| value_text(name, value));
            let note = format!("{name} is {effective}, not {asked}: {reason}");
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    notes
}
