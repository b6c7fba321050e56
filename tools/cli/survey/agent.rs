//! `ulnet survey-agent`, which a survey starts on each host.

use std::path::PathBuf;

use ulnet::{Builder, Nid, Node};
use ulnet_selftest::Failure;

use crate::config;
use crate::options::{self, Tuning};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Find out which addresses are on RDMA devices
    #[arg(long)]
    rdma: bool,
    /// Take the NIDs, tunables and routes from this file
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Seconds to wait for gateways
    #[arg(long, value_name = "S", default_value = "10", value_parser = options::seconds)]
    timeout: std::time::Duration,
    #[command(flatten)]
    tuning: Tuning,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    crate::serve::raise_descriptor_limit();
    ulnet_survey::agent::run(arguments.rdma, |nids| open(arguments, nids))
}

fn open(arguments: &Arguments, nids: &[Nid]) -> Result<Node, Failure> {
    let (tuning, timeout) = (&arguments.tuning, arguments.timeout);
    if arguments.config.is_empty() {
        let builder = nids.iter().copied().fold(Node::builder(), Builder::nid);
        return tuning.connect(builder, timeout);
    }
    let setup = tuning.setup(&config::read(&arguments.config, &[])?, &[])?;
    let nets = Vec::from_iter(setup.nids().map(Nid::net));
    if nets.is_empty() {
        return Err(Failure::Run(
            "its configuration gives it no interface".into(),
        ));
    }
    // The console names nodes to each other in 8 bytes, as lst does.
    if let Some(nid) = setup.nids().find(|nid| nid.is_large()) {
        return Err(Failure::Run(format!(
            "its configuration gives it {nid}, and a survey works only over IPv4; give --interface instead"
        )));
    }
    // A site's file often has the routes of every kind of host.
    let routes = (setup.routes())
        .filter(|route| !nets.contains(&route.net) && nets.contains(&route.gateway.nid().net()));
    let builder = routes.fold(setup.apply_to(Node::builder()), Builder::route);
    let mut node = tuning.connect(builder, timeout)?;
    node.set_policies(setup.policies()?)?;
    Ok(node)
}
