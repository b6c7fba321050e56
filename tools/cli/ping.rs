//! `ulnet ping`.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use ulnet::{Nid, Node, ProcessId};
use ulnet_selftest::trace::Trace;
use ulnet_selftest::{Failure, time_ping};

use crate::options::{self, Tuning};
use crate::output;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A NID like 192.0.2.1@o2ib or oss1@tcp, or a process id like U4000-192.0.2.1@o2ib
    #[arg(value_name = "NID", value_parser = ProcessId::resolve)]
    peer: ProcessId,
    /// This process's NID [default: the address that routes to the peer, or to its gateway]
    #[arg(long, value_parser = Nid::resolve)]
    nid: Option<Nid>,
    /// Take the tunables and routes, and the NID unless --nid is given, from modprobe files or
    /// lnetctl's YAML
    #[arg(long, num_args = 1.., value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Show the paths to the peer, the gateway chosen, and the stage at which the path fails
    #[arg(long)]
    trace: bool,
    /// Seconds to wait for an answer
    #[arg(long, value_name = "S", default_value = "10", value_parser = options::seconds)]
    timeout: Duration,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tuning: Tuning,
}

pub fn run(mut arguments: Arguments) -> Result<(), Failure> {
    let (peer, tuning) = (arguments.peer, &mut arguments.tuning);
    let nid = match &arguments.config[..] {
        [] => arguments.nid,
        files => tuning.load_config(files, arguments.nid, &[peer], None)?,
    };
    let builder = options::client(nid, tuning.first_hop(peer).nid());
    if arguments.trace {
        return trace(&mut tuning.build(builder)?, &arguments);
    }
    let mut node = tuning.connect(builder, arguments.timeout)?;
    let (info, round_trip) = time_ping(&mut node, peer, arguments.timeout)?;
    let (fabric, micros) = (node.fabric(), round_trip.as_nanos() as f64 / 1e3);
    let nids = info.interfaces.iter().map(|interface| {
        let status = if interface.up { "up" } else { "down" };
        (interface.nid.to_string(), status)
    });
    let text = if arguments.json {
        let nids = nids.map(|(nid, status)| json!({"nid": nid, "status": status}));
        let (peer, nids) = (peer.to_string(), nids.collect::<Vec<_>>());
        json!({"peer": peer, "fabric": fabric, "nids": nids, "round_trip_us": micros}).to_string()
    } else {
        let nids: String = (nids.map(|(nid, status)| format!("\n  {nid} {status}"))).collect();
        format!("{peer} answered over {fabric} in {micros:.1} us{nids}")
    };
    output::line(text).map(drop)
}

fn trace(node: &mut Node, arguments: &Arguments) -> Result<(), Failure> {
    let peer = arguments.peer;
    let trace = Trace::new(node, peer, arguments.timeout);
    let _ = output::line(if arguments.json {
        json!({"peer": peer.to_string(), "fabric": node.fabric(), "trace": trace}).to_string()
    } else {
        describe(&trace)
    })?;
    match trace.stages.iter().find(|stage| !stage.ok) {
        Some(failed) => Err(Failure::Run(format!(
            "the path to {peer} fails at the {} stage",
            failed.stage
        ))),
        None => Ok(()),
    }
}

fn describe(trace: &Trace) -> String {
    let mut text = String::new();
    for (at, path) in trace.ways.iter().enumerate() {
        let label = if at == 0 { "chosen" } else { "other" };
        let gateway = path.gateway.iter().map(|id| format!(" -> {id}"));
        let gateway = String::from_iter(gateway);
        let state = path.reason.as_deref().unwrap_or("up");
        let _ = writeln!(
            text,
            "{label:<9} {}{gateway} -> {} (health {}): {state}",
            path.via, path.target, path.health
        );
    }
    for stage in &trace.stages {
        let verdict = if stage.ok { "ok" } else { "FAILED" };
        let _ = write!(text, "\n{:<9} {verdict:<7} {}", stage.stage, stage.detail);
    }
    text.trim_start().into()
}
