//! Arguments that several commands take.

use std::fmt::Write;
use std::time::Duration;

use ulnet::{Builder, Nid, Node};
use ulnet_selftest::{Failure, MAX_SECONDS, size};

use crate::output;

const MIN_SECONDS: f64 = 0.001;

/// The node's tunables.
#[derive(Debug, clap::Args)]
pub struct Tuning {
    /// Set a tunable; --help lists them
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting, long_help = tunables())]
    settings: Vec<(String, i64)>,
}

impl Tuning {
    /// Builds the node, and says which of the values were adjusted.
    pub fn build(&self, builder: Builder) -> Result<Node, Failure> {
        let node = self.apply(builder).build()?;
        for setting in node.settings() {
            if let (Some(asked), Some(reason)) = (setting.asked, &setting.reason) {
                let (name, effective) = (setting.name, setting.effective);
                output::note(format_args!("{name} is {effective}, not {asked}: {reason}"));
            }
        }
        Ok(node)
    }

    /// Asks for the values.
    pub fn apply(&self, builder: Builder) -> Builder {
        let settings = self.settings.iter();
        settings.fold(builder, |builder, (name, value)| builder.set(name, *value))
    }

    /// The same, for another process.
    pub fn to_arguments(&self) -> impl Iterator<Item = String> {
        (self.settings.iter()).map(|(name, value)| format!("--set={name}={value}"))
    }
}

fn setting(text: &str) -> Result<(String, i64), String> {
    let (name, value) = (text.split_once('=')).ok_or("write NAME=VALUE, like peer_credits=32")?;
    let value = match value.parse() {
        Ok(number) => number,
        Err(_) => i64::try_from(size::parse(value)?).map_err(|_| "the value is too large")?,
    };
    Ok((name.into(), value))
}

fn tunables() -> String {
    let mut text = String::from("Set a tunable. Values may be sizes, like 64M. With defaults:\n");
    for tunable in ulnet::tunables() {
        let setting = format!("{}={}", tunable.name, tunable.default);
        let _ = write!(text, "\n{setting:<28} {}", tunable.help);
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
