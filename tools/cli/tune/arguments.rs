//! The arguments of `ulnet tune`, and the sweep that they make.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::TypedValueParser;
use strum::VariantArray;
use ulnet::{Nid, ProcessId, Tunable};
use ulnet_config::values::setting;
use ulnet_selftest::ptlrpc::{Object, Target};
use ulnet_selftest::tune::{
    Current, Direction, Job, MAX_MEMORY, MAX_PAGES, MAX_RPCS_IN_FLIGHT, MAX_RUNS, Sweep, Workload,
    ZFS_INCIDENT_OFFSET,
};
use ulnet_selftest::{Check, Failure, size};
use ulnet_survey::hosts::{Group, Host, Member};

use super::values::{self, IN_FLIGHT, PAGES, Present, tunable};
use crate::launch_options::LaunchOptions;
use crate::options::{self, Tuning};
use crate::selftest::{Fabric, one_of};

const MIB: u64 = 1 << 20;
const MAX_EXTENT: u64 = 1 << 40;
const DEFAULT_OFFSET: usize = 512;
const DEFAULT_SMALL_SIZE: usize = 4096;

#[derive(Debug, clap::Args)]
#[command(after_help = limits(), allow_negative_numbers = true)]
pub struct Arguments {
    /// A Lustre server, or a node that runs `ulnet serve`, by NID or process id [default: start one]
    #[arg(long, value_name = "NID", value_parser = ProcessId::resolve)]
    pub to: Option<ProcessId>,
    /// An echo target, which stores nothing, or an OST, like lustre-OST0000
    #[arg(long, value_name = "NAME", default_value = Target::ECHO, requires = "to")]
    target: Target,
    /// The object on that OST, as the group and objid that `lfs getstripe` shows
    #[arg(long, value_name = "GROUP:OBJID")]
    object: Option<Object>,
    /// Allow writes to that object, which destroy its file's data. It must start with "ulnet scratch"
    #[arg(long, requires = "object")]
    overwrite: bool,
    /// How much of the object each client goes round in
    #[arg(long, value_name = "S", default_value = "1G", value_parser = extent, requires = "overwrite")]
    extent: u64,
    /// Load the server from these hosts at once, like c[01-64], or those in a file [default: this process]
    #[arg(long, value_name = "LIST", requires = "to", conflicts_with_all = ["nid", "cpus", "fabric"])]
    clients: Option<Group>,
    /// The site's present setting, like max_pages_per_rpc=1024,max_rpcs_in_flight=8,peer_credits=32
    /// [default: Lustre's]
    #[arg(long, value_name = "NAME=VALUE,..", value_parser = values::present)]
    current: Vec<Present>,
    /// Values of max_pages_per_rpc, in pages of 4 KiB [default: 16,64,256,1024, as far as the server allows]
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = values::pages)]
    pages: Vec<usize>,
    /// Values of max_rpcs_in_flight
    #[arg(
        long,
        value_name = "N,..",
        value_delimiter = ',',
        default_value = "1,4,8"
    )]
    rpcs_in_flight: Vec<usize>,
    /// Also sweep a tunable, like conns_per_peer=1,4; may be repeated
    #[arg(long, value_name = "NAME=V,..", value_parser = swept)]
    sweep: Vec<(&'static Tunable, Vec<i64>)>,
    /// Short for --sweep peer_credits=N,..
    #[arg(long, value_name = "N,..", value_delimiter = ',')]
    credits: Vec<i64>,
    /// Short for --sweep sink_mapping=M,..
    #[arg(long, value_name = "M,..", value_delimiter = ',', value_parser = mapping())]
    mapping: Vec<&'static str>,
    /// Which way the data goes; with both, the advice suits both [default: write, or read for an object
    /// that may not be overwritten]
    #[arg(long, value_name = "T,..", value_delimiter = ',')]
    test: Vec<Test>,
    /// The I/O [default: offset with --offset, small with --size, and otherwise aligned]
    #[arg(long)]
    workload: Option<Kind>,
    /// Where the client's first page starts [default: 512]; for zfs, where the I/O starts in its
    /// block [default: 25088]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    offset: Option<usize>,
    /// The length of each small I/O [default: 4K]
    #[arg(long, value_name = "S", value_parser = bytes)]
    size: Option<usize>,
    /// How long to measure each row, over its first trials
    #[arg(long, value_name = "T", default_value = "0.6", value_parser = options::seconds)]
    seconds: Duration,
    /// How many trials every row has, in turn with the others. The contenders then get more
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u32).range(1..=100))]
    repeats: u32,
    /// Seconds after which the contenders get no further trials [default: 11 times what the first trials
    /// took, but no more than 300 beyond them]
    #[arg(long, value_name = "T", value_parser = options::seconds)]
    time_limit: Option<Duration>,
    /// Which bytes to check: none, the first and last 16 of each 4 KiB, or all
    #[arg(long, default_value = "simple", value_parser = one_of(Check::VARIANTS))]
    check: Check,
    /// What must carry the traffic; auto follows --to and --nid, and is otherwise shm
    #[arg(long, default_value = "auto", value_parser = Fabric::real())]
    pub fabric: Fabric,
    /// This process's NID [default: the address that routes to the server]
    #[arg(long, value_parser = Nid::resolve)]
    pub nid: Option<Nid>,
    /// Pin the client, then its own server, like 0,1
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub cpus: Vec<usize>,
    /// Seconds that the server may be silent
    #[arg(long, value_name = "S", default_value = "10", value_parser = options::seconds)]
    timeout: Duration,
    /// Also draw the bandwidth in this SVG file
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    /// Print one JSON object instead of the table
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub tuning: Tuning,
    #[command(flatten)]
    pub launch: LaunchOptions,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Test {
    Write,
    Read,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    /// Whole pages on both sides
    Aligned,
    /// The client's first page starts at --offset, and the server's pages at 0
    Offset,
    /// Direct I/O of --size bytes at a time
    Small,
    /// Unaligned I/O to a ZFS target with 128 KiB blocks, before Lustre 2.12
    Zfs,
}

fn mapping() -> impl TypedValueParser<Value = &'static str> {
    one_of(ulnet::tunable("sink_mapping").expect("it exists").choices)
}

fn bytes(text: &str) -> Result<usize, String> {
    usize::try_from(size::parse(text)?).map_err(|_| format!("{text} is too large"))
}

fn extent(text: &str) -> Result<u64, String> {
    let bytes = size::parse(text)?;
    (bytes % MIB == 0 && (MIB..=MAX_EXTENT).contains(&bytes))
        .then_some(bytes)
        .ok_or("give whole MiB, from 1M to 1024G".into())
}

fn swept(text: &str) -> Result<(&'static Tunable, Vec<i64>), String> {
    let (name, list) = (text.split_once('=')).ok_or("write NAME=V,V, like conns_per_peer=1,4")?;
    let values = list
        .split(',')
        .map(|value| Ok(setting(&format!("{name}={value}"))?.1));
    let values = values.collect::<Result<Vec<_>, String>>()?;
    match name {
        PAGES | IN_FLIGHT => Err("use --pages and --rpcs-in-flight".into()),
        _ => Ok((tunable(name, &values)?, values)),
    }
}

fn limits() -> String {
    format!(
        "Limits: {MAX_PAGES} pages, {MAX_RPCS_IN_FLIGHT} RPCs and {} in flight, and {MAX_RUNS} rows.\n\
         A setting that fails is a result. The exit status is 1 if all do, or if data is wrong.",
        size::format(MAX_MEMORY as u64)
    )
}

impl Arguments {
    pub(super) fn sweep(&self) -> Result<Sweep, Failure> {
        let usage = |text: &str| Err(Failure::Usage(text.into()));
        let workload = match (self.workload, self.offset, self.size) {
            (None | Some(Kind::Aligned), None | Some(0), None) => Workload::Aligned,
            (None | Some(Kind::Offset), offset, None) => {
                Workload::Offset(offset.unwrap_or(DEFAULT_OFFSET))
            }
            (None | Some(Kind::Small), None, size) => {
                Workload::Small(size.unwrap_or(DEFAULT_SMALL_SIZE))
            }
            (Some(Kind::Zfs), offset, None) => Workload::Zfs(offset.unwrap_or(ZFS_INCIDENT_OFFSET)),
            _ => {
                return usage(
                    "--offset goes with the workloads offset and zfs, and --size with small",
                );
            }
        };
        if self.to.is_none() && self.tuning.has_routes() {
            return usage("--route goes with --to");
        }
        if self.cpus.len() > 2 - usize::from(self.to.is_some()) {
            return usage("--cpus takes the client's CPU, and without --to then its server's");
        }
        let directions = self.directions()?;
        let present = self.present()?;
        let given = |name| present.get(name).map(|&value| value as usize);
        let sweep = Sweep {
            job: Job {
                target: self.target.clone(),
                object: self.object,
                may_overwrite: self.overwrite,
                extent: self.extent,
                workload,
                check: self.check,
                timeout: self.timeout,
            },
            pages: self.pages.clone(),
            rpcs_in_flight: self.rpcs_in_flight.clone(),
            tunables: self.tunables()?,
            directions,
            current: Current {
                pages: given(PAGES),
                rpcs_in_flight: given(IN_FLIGHT),
                tunables: present,
            },
            duration: self.seconds,
            repeats: self.repeats,
            time_limit: self.time_limit,
        };
        sweep.check().map(|()| sweep)
    }

    fn current(&self) -> impl Iterator<Item = &(String, i64)> {
        self.current.iter().flat_map(|list| &list.0)
    }

    /// The values of --set hold in every row, so they are part of the present setting.
    fn present(&self) -> Result<BTreeMap<String, i64>, Failure> {
        let mut all = BTreeMap::from_iter(self.tuning.asked().cloned());
        for (name, value) in self.current() {
            if let Some(other) = all.insert(name.clone(), *value).filter(|old| old != value) {
                return Err(Failure::Usage(format!(
                    "{name} is given as {other} and as {value}; give --current one value, and sweep any other"
                )));
            }
        }
        Ok(all)
    }

    fn directions(&self) -> Result<Vec<Direction>, Failure> {
        let is_read_only = self.object.is_some() && !self.overwrite;
        let mut directions = Vec::from_iter(self.test.iter().map(|test| match test {
            Test::Write => Direction::Write,
            Test::Read => Direction::Read,
        }));
        if directions.is_empty() {
            directions.push(if is_read_only {
                Direction::Read
            } else {
                Direction::Write
            });
        }
        let text = match (self.target.is_ost(), self.object) {
            (true, None) => {
                "an OST needs --object; `lfs getstripe` of a scratch file shows its group and objid"
            }
            (false, Some(_)) => "--object goes with a --target that is an OST",
            _ if is_read_only && directions.contains(&Direction::Write) => {
                "writes destroy the data of the object's file; if that is a scratch file, give --overwrite"
            }
            _ => return Ok(directions),
        };
        Err(Failure::Usage(text.into()))
    }

    /// Those of --current that are not swept have that one value in every row.
    fn tunables(&self) -> Result<Vec<(&'static Tunable, Vec<i64>)>, Failure> {
        let named = |name| ulnet::tunable(name).expect("it exists");
        if let Some(value) = self
            .credits
            .iter()
            .find(|value| !(8..=255).contains(*value))
        {
            return Err(Failure::Usage(format!(
                "--credits takes 8 to 255, not {value}"
            )));
        }
        let mappings = self
            .mapping
            .iter()
            .map(|name| named("sink_mapping").parse(name));
        let mut all = vec![
            (named("peer_credits"), self.credits.clone()),
            (named("sink_mapping"), mappings.collect::<Result<_, _>>()?),
        ];
        all.retain(|(_, values)| !values.is_empty());
        for (tunable, values) in &self.sweep {
            match all.iter_mut().find(|(known, _)| known == tunable) {
                Some((_, known)) => known.extend(values),
                None => all.push((tunable, values.clone())),
            }
        }
        for (name, value) in self.current() {
            let is_new = |tunable: &&Tunable| all.iter().all(|(known, _)| known != tunable);
            all.extend(
                ulnet::tunable(name)
                    .filter(is_new)
                    .map(|tunable| (tunable, vec![*value])),
            );
        }
        Ok(all)
    }

    /// Those of --clients.
    pub(super) fn hosts(&self) -> Result<Option<Vec<Host>>, Failure> {
        let host = |member: &Member| match member {
            Member::Host(host) => Ok(host.clone()),
            Member::Running(id) => Err(Failure::Usage(format!(
                "--clients takes names of hosts, and {id} is a NID"
            ))),
        };
        let hosts = self
            .clients
            .as_ref()
            .map(|group| group.members().iter().map(host).collect());
        hosts.transpose()
    }
}
