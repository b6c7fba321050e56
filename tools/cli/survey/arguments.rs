//! What `ulnet survey` is asked to do.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use strum::VariantArray;
use ulnet::Nid;
use ulnet_selftest::{Check, Failure, MAX_CONCURRENCY, MAX_WORKERS, size};
use ulnet_survey::console::Selector;
use ulnet_survey::hosts::{Group, Member, Topology};
use ulnet_survey::plan::{Length, Participants, Pattern, Plan, PlanOptions, Test};

use crate::assessment::Minimums;
use crate::launch_options::LaunchOptions;
use crate::options::{self, Tuning};
use crate::selftest::{Fabric, Sizes, one_of};

const RATES: std::ops::RangeInclusive<f64> = 0.01..=1e8;

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "\
Examples:
  ulnet survey --clients 'c[01-64]' --servers 'oss[1-8]' --report out.html
  ulnet survey --hosts 'n[1-4]' --launcher local       (on this host alone, with no ssh)

Exit status: 1 if a host was lost, a gateway or rail was down, an RPC failed, a step was invalid, the run stopped \
early or an acceptance test failed. A host that is only slower than its peers is named, and does not fail the run."
)]
pub struct Arguments {
    /// Hosts that send RPCs, like c[01-64],^FILE; a NID stands for a node that is running already
    /// [default: the rest of this Slurm allocation]
    #[arg(long, value_name = "LIST", value_parser = Group::resolve)]
    clients: Option<Group>,
    /// Hosts that answer them [default: the rest of this Slurm allocation]
    #[arg(long, value_name = "LIST", value_parser = Group::resolve)]
    servers: Option<Group>,
    /// Hosts that do both [default: this Slurm allocation]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["clients", "servers"], value_parser = Group::resolve)]
    hosts: Option<Group>,
    #[command(flatten)]
    pub tuning: Tuning,
    #[command(flatten)]
    pub load: LoadOptions,
    #[command(flatten)]
    pub network: NetworkOptions,
    #[command(flatten)]
    pub launch: LaunchOptions,
    #[command(flatten)]
    pub output: OutputOptions,
}

/// Each list is swept.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Load (there is a step for each combination of the lists)")]
pub struct LoadOptions {
    /// Who loads whom [default: all-to-all; without --test, then pairs and bisection at the largest size]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Pattern::VARIANTS))]
    pattern: Vec<Pattern>,
    /// The kinds of RPC [default: write,read]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Test::VARIANTS))]
    test: Vec<Test>,
    /// A size, a list or a range, like 4K,1M or 4K-1M [default: 4K,64K,1M; on sim 4K,64K]
    #[arg(long, value_name = "S", value_parser = |text: &str| size::parse_list(text).map(Sizes))]
    size: Option<Sizes>,
    /// RPCs in flight from a client to each of its servers [default: up to 8, as far as they fit in
    /// 1 GiB and do not queue for long]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CONCURRENCY)))]
    concurrency: Vec<u32>,
    /// Threads in each agent, each with a port and the whole --concurrency of its own
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_WORKERS)))]
    pub workers: u8,
    /// Use only the first so many of the clients, or of --hosts
    #[arg(long, value_name = "N", value_delimiter = ',')]
    scale: Vec<u32>,
    /// RPCs a second from each client, timed from when they were due [default: as many as it can]
    #[arg(long, value_name = "R", value_delimiter = ',', value_parser = rate)]
    rate: Vec<f64>,
    /// The share of mixed RPCs that read
    #[arg(long, value_name = "PERCENT", default_value = "50")]
    #[arg(value_parser = clap::value_parser!(u8).range(0..=100))]
    reads: u8,
    /// How many partners each host has in the pairs pattern, or all
    #[arg(long, value_name = "N", default_value = "2", value_parser = partners)]
    partners: usize,
    /// The host that the others meet in alone, and with --hosts in many-to-one and one-to-many
    /// [default: the first on its side]
    #[arg(long, value_name = "HOST")]
    reference: Option<Member>,
    /// How long to measure each round of a step [default: 1, or 0.002 on sim, and longer until enough
    /// RPCs have ended]
    #[arg(long, value_name = "T", value_parser = options::seconds)]
    seconds: Option<Duration>,
    /// Seconds of load before each round is measured [default: a fifth of --seconds, up to 1, and longer
    /// until the first RPCs have ended]
    #[arg(long, value_name = "T", value_parser = warm_up)]
    warm_up: Option<Duration>,
    /// Run only the steps, and test no suspect by itself afterwards
    #[arg(long)]
    no_confirm: bool,
    /// Which bytes to check: none, the first and last 8 of each 4 KiB, or all
    #[arg(long, default_value = "simple", value_parser = one_of(Check::VARIANTS))]
    check: Check,
    /// Seconds that one RPC may take
    #[arg(long, value_name = "S", default_value = "10", value_parser = options::seconds)]
    pub timeout: Duration,
}

/// Which NIDs the hosts have.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkOptions {
    /// What must carry the traffic; auto is verbs if half the hosts have RDMA, and otherwise tcp.
    /// shm and sim run on this host alone
    #[arg(long, default_value = "auto")]
    pub fabric: Fabric,
    /// Each host's rails, by name or subnet, like ib0,ib1 or 192.0.2.0/24@o2ib1 [default: its
    /// interfaces in the fastest subnet that most hosts share]
    #[arg(long, value_name = "IF[@NET]", value_delimiter = ',')]
    pub interface: Vec<Selector>,
    /// Take NIDs, tunables and routes from modprobe files or lnetctl's YAML, as each host has them
    #[arg(long, num_args = 1.., value_name = "FILE", conflicts_with_all = ["interface", "fabric"])]
    pub config: Vec<String>,
    /// The hosts' switches, as in Slurm's topology.conf. Each one's uplink is then tested
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// This process's NID, for running nodes [default: the address that routes to the first]
    #[arg(long, value_parser = Nid::resolve)]
    pub nid: Option<Nid>,
    /// Pin the clients' agents, then the servers', like 0,1; with --workers, a CPU for each worker
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub cpus: Vec<usize>,
    /// With --fabric sim, hosts whose last rail has a quarter of the speed
    #[arg(long, value_name = "LIST")]
    pub slow: Option<Group>,
}

/// Where the results go.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Results")]
pub struct OutputOptions {
    /// Store the result as JSON while the run goes, for `ulnet report` and `ulnet compare`
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write the figures as CSV while the run goes
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,
    /// Draw the result as one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Replace files that exist
    #[arg(long)]
    pub force: bool,
    /// A name for the run, kept in its results
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    #[command(flatten)]
    minimums: Minimums,
    /// Print a line of JSON for each step and one of findings, instead of the table
    #[arg(long)]
    pub json: bool,
}

fn rate(text: &str) -> Result<f64, String> {
    let rate = text.parse().ok().filter(|rate| RATES.contains(rate));
    rate.ok_or_else(|| format!("give {} to {} RPCs a second", RATES.start(), RATES.end()))
}

fn partners(text: &str) -> Result<usize, &'static str> {
    let number = text.parse().ok().filter(|&number| number > 0);
    (number.or((text == "all").then_some(usize::MAX))).ok_or("give a number from 1, or all")
}

fn warm_up(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(0.0) => Ok(Duration::ZERO),
        _ => options::seconds(text).map_err(|rule| rule + ", or 0"),
    }
}

fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

impl Arguments {
    /// Refuses all that can be refused without starting anything.
    pub fn plan(&self) -> Result<Plan, Failure> {
        let (load, is_simulated) = (&self.load, self.network.fabric == Fabric::Sim);
        let usual = PlanOptions::usual(is_simulated).duration;
        let duration = load.seconds.map_or(usual, Length::exactly);
        let warm_up = duration.usual_warm_up();
        let topology = self.network.topology.as_deref().map(Topology::read);
        let options = PlanOptions {
            patterns: load.pattern.clone(),
            tests: load.test.clone(),
            sizes: load.size.clone().map_or(Vec::new(), |sizes| sizes.0),
            concurrencies: load.concurrency.clone(),
            workers: load.workers.into(),
            scales: load.scale.clone(),
            rates: load.rate.clone(),
            reads: load.reads,
            partners: load.partners,
            reference: load.reference.clone(),
            check: load.check,
            warm_up: load.warm_up.map_or(warm_up, Length::exactly),
            duration,
            timeout: load.timeout,
            is_simulated,
            confirms: !load.no_confirm,
            criteria: self.output.minimums.criteria(),
            topology: topology
                .transpose()
                .map_err(Failure::Usage)?
                .unwrap_or_default(),
        };
        let plan = Plan::new(self.participants()?, options)?;
        let has_payload = plan.stages.iter().any(|stage| stage.load.has_payload());
        let has_bisection = plan
            .stages
            .iter()
            .any(|stage| stage.pattern == Pattern::Bisection);
        let (criteria, topology) = (plan.options.criteria, &plan.options.topology);
        let members = plan.participants.members().iter();
        let has_switches = { members }.any(|(member, _)| topology.switch_of(member).is_some());
        let refusal = match () {
            () if criteria.is_given() && !has_payload => {
                Some("--min-bandwidth needs a test that moves data")
            }
            () if criteria.bisection.is_some() && !has_bisection => {
                Some("--min-bisection needs --pattern bisection")
            }
            () if self.network.topology.is_some() && !has_switches => {
                Some("--topology has none of the survey's hosts")
            }
            () => None,
        };
        refusal.map_or(Ok(()), |text| Err(Failure::Usage(text.into())))?;
        self.tuning.check()?;
        Ok(plan)
    }

    fn participants(&self) -> Result<Participants, Failure> {
        let allocation = || {
            let hint = "give --clients and --servers, or --hosts, or run inside a Slurm allocation; \
                to try it on this host alone, give --hosts 'n[1-4]' --launcher local";
            (Group::allocation().and_then(|found| found.ok_or(hint.into()))).map_err(Failure::Usage)
        };
        let rest = |named: &Group| allocation().map(|all| all.without(named));
        match (&self.hosts, &self.clients, &self.servers) {
            (Some(hosts), ..) => Participants::of_peers(hosts),
            (None, Some(clients), Some(servers)) => {
                Participants::of_groups(clients.members(), servers.members())
            }
            (None, Some(clients), None) => {
                Participants::of_groups(clients.members(), &rest(clients)?)
            }
            (None, None, Some(servers)) => {
                Participants::of_groups(&rest(servers)?, servers.members())
            }
            (None, None, None) => Participants::of_peers(&allocation()?),
        }
    }

    /// What bears on the figures, and is in neither a step's load nor a host's tunables.
    pub fn settings(&self, plan: &Plan) -> BTreeMap<String, String> {
        let (options, network) = (&plan.options, &self.network);
        let seconds = |time: Duration| time.as_secs_f64().to_string();
        let is_mixed = options.tests.contains(&Test::Mixed);
        let has_pairs = plan.stages.iter().any(|own| own.pattern == Pattern::Pairs);
        let partners = match options.partners {
            usize::MAX => "all".into(),
            number => number.to_string(),
        };
        let all = [
            ("seconds", seconds(options.duration.least)),
            ("warm-up", seconds(options.warm_up.least)),
            ("timeout", seconds(options.timeout)),
            ("check", options.check.to_string()),
            (
                "workers",
                joined(Some(options.workers).filter(|&all| all > 1)),
            ),
            ("reads", joined(is_mixed.then_some(options.reads))),
            ("partners", joined(has_pairs.then_some(partners))),
            ("reference", joined(&options.reference)),
            ("interface", joined(&network.interface)),
            ("config", joined(&network.config)),
            ("route", joined(self.tuning.routes_as_text())),
            ("cpus", joined(&network.cpus)),
            ("slow", joined(network.slow.iter().flat_map(Group::members))),
            ("min-bandwidth", joined(options.criteria.bandwidth)),
            ("min-bisection", joined(options.criteria.bisection)),
        ];
        let given = all.into_iter().filter(|(_, value)| !value.is_empty());
        given.map(|(name, value)| (name.into(), value)).collect()
    }
}
