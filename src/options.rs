//! Arguments that several commands take.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use ulnet::{Builder, Net, Nid, Node};
use ulnet_config::Config;
use ulnet_daemon::ctl::{adjustments, value_text};
use ulnet_daemon::{Name, Selector, Setup};
use ulnet_selftest::{Failure, MAX_SECONDS, size};

use crate::{config, output};

const MIN_SECONDS: f64 = 0.001;

/// Which daemon to talk to.
#[derive(Debug, clap::Args)]
pub struct Target {
    /// The daemon's control socket [default: $ULNET_SOCKET, a path or a name; else the only daemon]
    #[arg(long, global = true, value_name = "PATH", conflicts_with = "name")]
    socket: Option<PathBuf>,
    /// The daemon's name, which is its first NID unless it was given another
    #[arg(long, global = true)]
    name: Option<Name>,
}

impl Target {
    pub fn selector(&self) -> Selector {
        match (&self.socket, &self.name) {
            (Some(path), _) => Selector::Socket(path.clone()),
            (None, Some(name)) => Selector::Name(name.clone()),
            (None, None) => Selector::Default,
        }
    }
}

/// The node's tunables.
#[derive(Debug, clap::Args)]
pub struct Tuning {
    /// Set a tunable; --help lists them
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting, long_help = tunables())]
    settings: Vec<(String, i64)>,
    /// Advertise, write and limit fragments as a Lustre release does: 2.5, 2.12, 2.15, 2.17 or
    /// ulnet. Short for --set fragment_rule=R
    #[arg(long, value_name = "R", value_parser = |text: &str| setting(&format!("fragment_rule={text}")))]
    rule: Option<(String, i64)>,
}

impl Tuning {
    fn asked(&self) -> impl Iterator<Item = &(String, i64)> {
        self.settings.iter().chain(&self.rule)
    }

    /// Builds the node, and says which of the values were adjusted.
    pub fn build(&self, builder: Builder) -> Result<Node, Failure> {
        let node = self.apply(builder).build()?;
        adjustments(&node).iter().for_each(output::note);
        Ok(node)
    }

    /// Prints a configuration's warnings, and puts these values over its own. Any `nids` take the
    /// place of its interfaces.
    pub fn setup(&self, config: &Config, nids: &[Nid]) -> Result<Setup, Failure> {
        // A setup would only keep a name that the node does not have.
        let is_known = |name: &str| ulnet::tunables().any(|tunable| tunable.name == name);
        if let Some((name, _)) = self.settings.iter().find(|(name, _)| !is_known(name)) {
            let names: Vec<_> = ulnet::tunables().map(|tunable| tunable.name).collect();
            let names = names.join(", ");
            return Err(Failure::Usage(format!("{name:?} is not one of {names}")));
        }
        let setup = Setup::new(config, nids);
        let (mut setup, warnings) = setup.map_err(|cause| Failure::Run(cause.to_string()))?;
        warnings.iter().for_each(output::warning);
        for (name, value) in self.asked() {
            setup.set(name, *value);
        }
        Ok(setup)
    }

    /// For a node of one interface: takes on the files' tunables beneath these, and returns the
    /// NID. That is `nid`, or else the files' first, on `net` if that is given.
    pub fn take_on(
        &mut self,
        files: &[PathBuf],
        nid: Option<Nid>,
        net: Option<Net>,
    ) -> Result<Option<Nid>, Failure> {
        let setup = self.setup(&config::read(files, &[])?, nid.as_slice())?;
        let reaches = |own: &Nid| net.is_none_or(|net| net == own.net());
        let nid = (setup.nids().find(reaches)).or_else(|| setup.nids().next());
        let net = nid.map(Nid::net).or(net).unwrap_or(Net::O2IB);
        self.settings = setup.tunables_of(net, nid).into_iter().collect();
        Ok(nid)
    }

    /// Asks for the values.
    pub fn apply(&self, builder: Builder) -> Builder {
        let settings = self.asked();
        settings.fold(builder, |builder, (name, value)| builder.set(name, *value))
    }

    /// The same, for another process.
    pub fn to_arguments(&self) -> impl Iterator<Item = String> {
        (self.asked()).map(|(name, value)| format!("--set={name}={}", value_text(name, *value)))
    }
}

fn setting(text: &str) -> Result<(String, i64), String> {
    let (name, value) = (text.split_once('=')).ok_or("write NAME=VALUE, like peer_credits=32")?;
    let choice = ulnet::tunable(name).filter(|tunable| !tunable.choices.is_empty());
    let value = match (choice, value.parse()) {
        (Some(tunable), _) => tunable.parse(value).map_err(|cause| cause.to_string())?,
        (None, Ok(number)) => number,
        (None, Err(_)) => {
            i64::try_from(size::parse(value)?).map_err(|_| "the value is too large")?
        }
    };
    Ok((name.into(), value))
}

fn tunables() -> String {
    let mut text = String::from("Set a tunable. Values may be sizes, like 64M. With defaults:\n");
    for tunable in ulnet::tunables() {
        let setting = format!("{}={}", tunable.name, tunable.format(tunable.default));
        let _ = write!(text, "\n{setting:<28} {}", tunable.help);
        if !tunable.choices.is_empty() {
            let _ = write!(text, " [{}]", tunable.choices.join(", "));
        }
    }
    text
}

/// A client's node: on `nid`, or else on the address that routes to `peer`.
pub fn client(nid: Option<Nid>, peer: Nid) -> Builder {
    match nid {
        Some(nid) => Node::builder().nid(nid),
        None => Node::builder().towards(peer),
    }
}

/// Reads a time, which may be fractional.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok();
    let seconds = seconds.filter(|seconds| (MIN_SECONDS..=MAX_SECONDS).contains(seconds));
    (seconds.map(Duration::from_secs_f64))
        .ok_or(format!("give {MIN_SECONDS} to {MAX_SECONDS} seconds"))
}
