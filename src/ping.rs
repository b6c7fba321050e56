//! `ulnet ping`.

use std::time::Duration;

use serde_json::json;
use ulnet::{Nid, ProcessId};
use ulnet_selftest::{Failure, time_ping};

use crate::options::{self, Tuning};
use crate::output;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A NID like 192.0.2.1@o2ib or 192.0.2.1@tcp, or a process id like U4000-192.0.2.1@o2ib
    #[arg(value_name = "NID")]
    peer: ProcessId,
    /// This process's NID [default: the address that routes to the peer]
    #[arg(long)]
    nid: Option<Nid>,
    /// Seconds to wait for an answer
    #[arg(long, value_name = "S", default_value = "10", value_parser = options::seconds)]
    timeout: Duration,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tuning: Tuning,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let peer = arguments.peer;
    let mut node = (arguments.tuning).build(options::client(arguments.nid, peer.nid()))?;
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
