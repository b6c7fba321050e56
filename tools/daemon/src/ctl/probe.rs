//! `ping` and `discover`, which are answered when their last ping has ended.

use std::collections::HashMap;

use ulnet::{Error, Event, Handle, Ping, PingInfo, WorkerSet};
use ulnet_config::{Layout, Yaml};

use super::{Outcome, Probe, Problem};
use crate::request_queue::Responder;

/// The pings of one command that are in flight at once. Each may open a connection.
pub(super) const WINDOW: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Probes {
    runs: Vec<Run>,
}

#[derive(Debug)]
struct Run {
    probe: Probe,
    layout: Layout,
    responder: Responder,
    /// One for each target that has been started; `None` while it is in flight.
    answers: Vec<Option<Result<PingInfo, Error>>>,
    /// Indexes into `answers`.
    in_flight: HashMap<Handle, usize>,
}

impl Probes {
    pub(super) fn start(
        &mut self,
        node: &mut WorkerSet,
        probe: Probe,
        layout: Layout,
        responder: Responder,
    ) {
        self.runs.push(Run {
            probe,
            layout,
            responder,
            answers: Vec::new(),
            in_flight: HashMap::new(),
        });
        self.advance(node, self.runs.len() - 1);
    }

    pub(super) fn handle(&mut self, node: &mut WorkerSet, event: Event) {
        let mut runs = self.runs.iter_mut().enumerate();
        let found = runs.find_map(|(at, run)| Some((at, run.in_flight.remove(&event.handle)?)));
        let Some((at, index)) = found else { return };
        let run = &mut self.runs[at];
        run.answers[index] = Some(PingInfo::from_reply(event).and_then(|info| {
            if run.probe.learn {
                node.learn(run.probe.targets[index], &info)?;
            }
            Ok(info)
        }));
        self.advance(node, at);
    }

    fn advance(&mut self, node: &mut WorkerSet, at: usize) {
        self.runs[at].fill_window(node);
        if self.runs[at].in_flight.is_empty() {
            self.runs.swap_remove(at).answer();
        }
    }
}

impl Run {
    fn fill_window(&mut self, node: &mut WorkerSet) {
        while self.in_flight.len() < WINDOW
            && let Some(&target) = self.probe.targets.get(self.answers.len())
        {
            let ping = Ping::new(target, self.probe.timeout);
            let ping = self.probe.source.map_or(ping, |source| ping.via(source));
            match node.workers_mut()[0].start_ping(ping) {
                Ok(handle) => {
                    self.in_flight.insert(handle, self.answers.len());
                    self.answers.push(None);
                }
                Err(cause) => self.answers.push(Some(Err(cause))),
            }
        }
    }

    fn answer(self) {
        let verb = if self.probe.learn { "discover" } else { "ping" };
        let nis_key = match self.layout {
            Layout::V2_15 => "peer ni",
            Layout::V2_17 => "peer_ni",
        };
        let (mut items, mut outcome) = (Vec::new(), Outcome::default());
        let answers = self.answers.into_iter().flatten();
        for (&target, answer) in self.probe.targets.iter().zip(answers) {
            match answer {
                Ok(info) => {
                    let nids = || info.interfaces.iter().map(|one| one.nid);
                    let nis = nids().map(|nid| Yaml::map().with("nid", nid));
                    let item = Yaml::map()
                        .with("primary nid", nids().next().unwrap_or(target.nid()))
                        .with("Multi-Rail", info.is_multi_rail());
                    items.push(item.with(nis_key, nis.collect::<Vec<_>>()));
                }
                Err(cause) => {
                    let context = format!("failed to {verb} {}", crate::Name::from(target));
                    outcome.problems.push(Problem::from(cause).within(context));
                }
            }
        }
        outcome.output = Yaml::map()
            .with_some(verb, Some(items))
            .in_layout(self.layout);
        self.responder.send(outcome);
    }
}
