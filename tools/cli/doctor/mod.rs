//! `ulnet doctor`.

mod print;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ulnet::{Nid, ProcessId};
use ulnet_config::values::route;
use ulnet_daemon::ctl::adjustments;
use ulnet_doctor::{Card, Client, Doctor, Probe, Report, Severity, printable, utc_offset};
use ulnet_types::Failure;

use crate::options::{self, Tuning};
use crate::output;

#[derive(Debug, clap::Args)]
#[command(after_help = "With no --log, --sysfs or --to, it checks this host. \
Exit status: 0 if it could look, whatever it found, unless --fail-on is given.")]
pub struct Arguments {
    /// Test each rail and gateway to a NID or process id, stage by stage, with its rate and loss
    #[arg(long, value_name = "NID", value_parser = ProcessId::resolve)]
    to: Option<ProcessId>,
    /// Try this host's RDMA devices in loopback, or the one that has this NID, and write a report
    #[arg(long, num_args = 0..=1, value_name = "NID", conflicts_with_all = ["log", "sysfs", "to"], value_parser = Nid::resolve)]
    card: Option<Option<Nid>>,
    /// Where --card writes its report
    #[arg(
        long,
        value_name = "FILE",
        default_value = "ulnet-card.json",
        requires = "card"
    )]
    report: PathBuf,
    /// Read kernel, OpenSM or ulnet logs, or the output of ibstat, ibv_devinfo or rdma link; - or no FILE is
    /// standard input
    #[arg(long, num_args = 0.., default_missing_value = "-", value_name = "FILE")]
    log: Vec<PathBuf>,
    /// Check the ports in /sys, or in a copy of it or of /sys/class/infiniband; may be repeated
    #[arg(long, value_name = "DIR")]
    sysfs: Vec<PathBuf>,
    /// Check that the ports which this OpenSM configuration names exist
    #[arg(long, value_name = "FILE")]
    opensm_config: Option<PathBuf>,
    /// The zone of the logs' times that name none, like +02:00 [default: that of the others, or UTC]
    #[arg(long, value_name = "+HH:MM", allow_hyphen_values = true, value_parser = utc_offset)]
    utc_offset: Option<i32>,
    /// Exit with 1 if there is a finding of this severity or a higher one; with notice, also if
    /// something could not be checked
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Level>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    /// This process's NID for --to [default: each interface on the first hop's subnet, or else the address that routes there]
    #[arg(long, requires = "to", value_parser = Nid::resolve)]
    nid: Option<Nid>,
    /// Seconds that --to waits for each answer
    #[arg(long, value_name = "S", default_value = "10", value_parser = options::seconds)]
    timeout: Duration,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Level {
    Error,
    Warning,
    Notice,
}

impl From<Level> for Severity {
    fn from(level: Level) -> Self {
        match level {
            Level::Error => Self::Error,
            Level::Warning => Self::Warning,
            Level::Notice => Self::Notice,
        }
    }
}

/// Why a report without findings is still not a pass.
enum Shortfall {
    Untested,
    NoPorts,
}

impl Shortfall {
    fn of(report: &Report) -> Option<Self> {
        let mut paths = report.probe.iter().flat_map(|probe| &probe.paths);
        if paths.any(|path| !path.is_tested_in_full()) {
            return Some(Self::Untested);
        }
        let has_no_ports = report.ports.is_empty() && report.cards.is_empty();
        (has_no_ports && report.sources.is_empty() && report.probe.is_none())
            .then_some(Self::NoPorts)
    }
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut doctor = Doctor::default();
    let hop = arguments
        .to
        .map(|peer| arguments.tuning.first_hop(peer).nid());
    // This host's ports say nothing of tcp or of shared memory.
    let is_on_a_card = hop.map(|hop| hop.net().is_o2ib() && !hop.is_host_local());
    if is_on_a_card.unwrap_or(arguments.log.is_empty()) && arguments.sysfs.is_empty() {
        let is_fed = |input: fs::Metadata| input.file_type().is_fifo() || input.len() > 0;
        if hop.is_none() && fs::metadata("/dev/stdin").is_ok_and(is_fed) {
            output::note("checking this host; to read standard input, give --log -");
        }
        (doctor.read_this_host()).map_err(unreadable(Path::new("/sys")))?;
    }
    for directory in &arguments.sysfs {
        doctor
            .read_sysfs(directory)
            .map_err(unreadable(directory))?;
    }
    for path in &arguments.log {
        let read = match path.to_string_lossy().as_ref() {
            "-" => doctor.read_log("stdin", io::stdin().lock()),
            name => File::open(path).and_then(|file| doctor.read_log(name, file)),
        };
        read.map_err(unreadable(path))?;
    }
    if let Some(file) = &arguments.opensm_config {
        doctor.read_opensm_config(file).map_err(unreadable(file))?;
    }
    if let Some(seconds) = arguments.utc_offset {
        doctor.set_utc_offset(seconds);
    }
    if let Some(peer) = arguments.to {
        doctor.set_probe(probe(arguments, peer)?);
    }
    if let Some(nid) = arguments.card {
        check_cards(&mut doctor, nid, &arguments.tuning)?;
    }
    let report = doctor.report();
    output::line(if arguments.json {
        output::json(&report)
    } else {
        print::report(&report)
    })
    .map(drop)?;
    if arguments.card.is_some() {
        let text = output::json(&report.cards) + "\n";
        ulnet_selftest::file::replace(&arguments.report, text.as_bytes())?;
        let name = printable(&arguments.report.display().to_string());
        output::note(format_args!("wrote the report to {name}"));
    }
    arguments
        .fail_on
        .map_or(Ok(()), |least| judge(&report, least.into()))
}

fn judge(report: &Report, least: Severity) -> Result<(), Failure> {
    let failing = report.findings.iter().filter(|one| one.severity <= least);
    let text = match failing.count() {
        0 if least == Severity::Notice && Shortfall::of(report).is_some() => {
            "not everything could be checked, which fails --fail-on notice".into()
        }
        0 => return Ok(()),
        count => format!("{count} finding(s) at or above the level of --fail-on"),
    };
    Err(Failure::Run(text))
}

fn probe(arguments: &Arguments, peer: ProcessId) -> Result<Probe, Failure> {
    let routes = arguments.tuning.routes_as_text().map(|text| route(&text));
    let client = Client {
        nid: arguments.nid,
        routes: routes.collect::<Result<_, _>>().map_err(Failure::Usage)?,
        settings: arguments.tuning.asked().cloned().collect(),
        timeout: arguments.timeout,
    };
    // Any other failure is the finding of the `local` stage.
    match client.builder_for(peer).build().map_err(Failure::from) {
        Ok(node) => adjustments(&node).iter().for_each(output::note),
        Err(usage @ Failure::Usage(_)) => return Err(usage),
        Err(_) => {}
    }
    Ok(Probe::new(&client, peer))
}

fn check_cards(doctor: &mut Doctor, nid: Option<Nid>, tuning: &Tuning) -> Result<(), Failure> {
    let addresses = match nid.map(|nid| {
        nid.ipv4()
            .filter(|_| nid.net().is_o2ib() && !nid.is_host_local())
    }) {
        None => doctor.card_addresses(),
        Some(Some(address)) => vec![address],
        Some(None) => {
            let text = "--card takes a NID on an RDMA device, such as 192.0.2.1@o2ib";
            return Err(Failure::Usage(text.into()));
        }
    };
    if addresses.is_empty() {
        let text =
            "this host has no RDMA device with an IPv4 address; `ulnet doctor` lists its ports";
        return Err(Failure::Run(text.into()));
    }
    tuning.check()?;
    let (asked, mut refusals) = (Vec::from_iter(tuning.asked().cloned()), Vec::new());
    for &address in &addresses {
        match Card::check(address, &asked) {
            Ok(card) => doctor.add_card(card),
            Err(why) => refusals.push(why),
        }
    }
    if refusals.len() == addresses.len() {
        return Err(Failure::Run(refusals.join("; ")));
    }
    refusals.into_iter().for_each(output::note);
    Ok(())
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |cause| {
        let text = format!("cannot read {}: {cause}", path.display());
        Failure::Run(printable(&text))
    }
}
