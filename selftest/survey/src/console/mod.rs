//! Runs a plan on agents and on nodes that are running already, and stores what they measure.

mod aggregate;
mod cluster;
mod networks;
mod quota;
mod reach;
mod running;
mod startup;
mod step;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use cluster::AgentTransport;
pub use networks::{Networks, Selector};
use ulnet::{Nid, Node, ProcessId};
use ulnet_selftest::Failure;
use ulnet_selftest::console::Id;

use self::cluster::Cluster;
use self::running::LstConsole;
use self::step::Stepper;
use crate::analysis::{Trial, Trials, large_packets};
use crate::plan::Plan;
use crate::results::{
    Confirmation, End, Host, Kind, Load, Outsider, Role, Step, Survey, Tick, Writer,
};

/// Where the nodes of a survey run.
#[derive(Debug)]
pub struct Deployment {
    /// An agent for each host of the plan that needs one.
    pub transport: Box<dyn AgentTransport>,
    /// How their NIDs are chosen.
    pub networks: Networks,
    /// The CPUs for each client's workers, and then those for each server's.
    pub cpus: Vec<usize>,
    /// The console's own node, if the plan has running nodes.
    pub node: Option<Node>,
}

/// What to show the user.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// Every host has a node, or is lost.
    Ready(&'a Survey),
    /// A host, and why it is lost.
    Lost(&'a str, &'a str),
    /// A host, and a process outside the survey that it has refused.
    Outsider(&'a str, ProcessId),
    /// A load, the share of its step that is done, and the latest figures.
    Tick(&'a Load, f64, Tick),
    /// A step has ended.
    Step(&'a Step),
    /// So many more rounds are about to test what the steps suggest.
    Confirming(usize),
}

/// How long a host may take over a command whose RPCs have `timeout`.
fn reply_timeout(timeout: Duration) -> Duration {
    timeout + timeout.max(Duration::from_secs(5))
}

/// A request may come from any of a process's NIDs.
fn names(id: ProcessId, nids: impl IntoIterator<Item = Nid>) -> Vec<Id> {
    let others = (nids.into_iter()).filter(|&nid| nid != id.nid() && nid != Nid::LOOPBACK);
    let others = others.map(|nid| ProcessId::new(nid, id.pid()));
    others.chain([id]).map(Id).collect()
}

struct Console<'a> {
    plan: &'a Plan,
    /// It goes before the agents, some of which may be in its session.
    lst: Option<LstConsole>,
    cluster: Cluster<'a>,
    writer: Writer,
    outsiders: Vec<Outsider>,
    watch: &'a mut dyn FnMut(Progress),
}

/// Blocks for the whole survey, and ends the agents.
///
/// `store` is given the name of the fabric, once that is known. From then on there is a result, even
/// if the survey is interrupted or fails: its [`End`] says why it stopped.
pub fn run(
    plan: &Plan,
    deployment: Deployment,
    store: impl FnOnce(&str) -> Result<Writer, Failure>,
    interrupted: &AtomicBool,
    watch: &mut dyn FnMut(Progress),
) -> Result<Survey, Failure> {
    let mut cluster = Cluster::new(&plan.participants, deployment.transport, interrupted);
    let mut hosts = startup::blank_hosts(plan);
    let own_fabric = deployment.node.as_ref().map(|node| node.fabric().into());
    let own_names = (deployment.node.as_ref()).map_or(Vec::new(), |node| {
        names(node.id(), node.interfaces().iter().map(|own| own.nid))
    });
    let lst = (deployment.node)
        .map(|node| LstConsole::open(node, &mut cluster, &mut hosts, plan.options.timeout));
    let lst = lst.transpose()?;
    let workers = plan.options.workers;
    let is_kernel_server = |host: &&Host| host.kind == Kind::Kernel && host.role != Role::Client;
    if let Some(kernel) = hosts.iter().find(is_kernel_server).filter(|_| workers > 1) {
        return Err(Failure::Run(format!(
            "{} is a kernel node, which takes one process from each address; leave out --workers",
            kernel.name
        )));
    }
    let (networks, cpus) = (&deployment.networks, (workers, &deployment.cpus[..]));
    let fabric = startup::open_agents(&mut cluster, networks, cpus, &own_names, &mut hosts);
    cluster.check_interrupted()?;
    let mut writer = store(fabric.or(own_fabric).as_deref().unwrap_or("none"))?;
    hosts.into_iter().try_for_each(|host| writer.host(host))?;
    let mut console = Console {
        plan,
        lst,
        cluster,
        writer,
        outsiders: Vec::new(),
        watch,
    };
    let stopped = console.follow_plan().err().map(|cause| cause.to_string());
    console.record_losses()?;
    let end = End {
        seconds: console.cluster.now().as_secs_f64(),
        stopped,
        outsiders: console.outsiders,
    };
    console.writer.end(end)?;
    Ok(console.writer.survey().clone())
}

impl Console<'_> {
    fn follow_plan(&mut self) -> Result<(), Failure> {
        reach::await_gateways(&mut self.cluster, self.plan.options.timeout);
        self.cluster.check_interrupted()?;
        self.check_reach()?;
        (self.watch)(Progress::Ready(self.writer.survey()));
        for stage in &self.plan.stages {
            let has_run = Stepper::run(self, stage)?;
            let step = self.writer.survey().steps.last().filter(|_| has_run);
            step.into_iter()
                .for_each(|step| (self.watch)(Progress::Step(step)));
            self.cluster.check_interrupted()?;
            // A host whose link has died would otherwise cost every later round a timeout.
            if step.is_some_and(|step| step.traffic.errors > 0) {
                self.check_reach()?;
                self.check_large_packets()?;
            }
        }
        if self.writer.survey().steps.len() < self.plan.stages.len() {
            return Err(Failure::Run("too few hosts were left".into()));
        }
        self.confirm()
    }

    /// While RPCs fail, every round would only wait for their timeouts.
    fn confirm(&mut self) -> Result<(), Failure> {
        let (mut trials, options) = (Trials::default(), &self.plan.options);
        let last = self.writer.survey().steps.last();
        if !options.confirms || last.is_none_or(|step| step.traffic.errors > 0) {
            return Ok(());
        }
        while let Some(batch) = trials.next(self.writer.survey(), &options.criteria) {
            (self.watch)(Progress::Confirming(batch.len()));
            for trial in batch {
                if !self.run_trial(trial)? {
                    return self.check_reach();
                }
            }
        }
        Ok(())
    }

    /// Whether no RPC failed.
    fn run_trial(&mut self, trial: Trial) -> Result<bool, Failure> {
        let stage = self.plan.confirming(trial.load, &trial.round)?;
        let via = trial.via.iter().filter_map(|nid| nid.parse::<Nid>().ok());
        // A running node may have an IPv6 rail, which no agent can be told of.
        let via = via.filter(|nid| !nid.is_large());
        let via = Vec::from_iter(via.map(|nid| Id(nid.into())));
        let step = Stepper::run_round(self, &stage, trial.round, &via)?;
        let is_sound = step.as_ref().is_none_or(|step| step.traffic.errors == 0);
        if let Some(step) = step {
            let purpose = trial.purpose;
            self.writer.confirmation(Confirmation { purpose, step })?;
        }
        self.cluster.check_interrupted().map(|()| is_sound)
    }

    /// Pings are short, so they pass where long packets do not.
    fn check_large_packets(&mut self) -> Result<(), Failure> {
        let trials = large_packets::trials(self.writer.survey());
        for trial in trials.into_iter().filter(|_| self.plan.options.confirms) {
            if !self.run_trial(trial)? {
                break;
            }
        }
        let hosts = large_packets::cut_off(self.writer.survey());
        for host in hosts.ok_or(Failure::Run("no data gets through".into()))? {
            self.cluster
                .lose(host, "it answers, but no data gets through");
        }
        self.record_losses()
    }

    fn check_reach(&mut self) -> Result<(), Failure> {
        let hosts = &self.writer.survey().hosts;
        let options = &self.plan.options;
        reach::check(&mut self.cluster, hosts, options.workers, options.timeout);
        self.record_losses()?;
        self.cluster.check_interrupted()
    }

    /// Records the outsiders too.
    fn record_losses(&mut self) -> Result<(), Failure> {
        for (host, id) in std::mem::take(&mut self.cluster.outsiders) {
            (self.watch)(Progress::Outsider(self.writer.survey().name(host), id));
            let id = id.to_string();
            self.outsiders.push(Outsider { host, id });
        }
        for (host, why) in std::mem::take(&mut self.cluster.losses) {
            (self.watch)(Progress::Lost(self.writer.survey().name(host), &why));
            self.writer.lost(host, why)?;
        }
        Ok(())
    }
}
