//! `ctl fault`.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use ulnet::{HealthError, NetPattern, PORTALS};
use ulnet_config::{Error, Place, values};
use ulnet_daemon::ctl::{Command, FaultCommand, FaultKind, FaultRule, MESSAGE_TYPES, Problem};

use super::Job;
use crate::options;

#[derive(Debug, Subcommand)]
pub enum Fault {
    /// Rules that drop messages
    #[command(subcommand)]
    Drop(Verb),
    /// Rules that hold messages for a while
    #[command(subcommand)]
    Delay(Verb),
}

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Add a rule for the messages that arrive at the node, or pass through it; or with
    /// --health_error, for those that it sends
    Add(Box<Add>),
    /// Remove rules
    #[command(group(ArgGroup::new("which").required(true).multiple(true)))]
    Del {
        /// All of them
        #[arg(short, long, group = "which", conflicts_with_all = ["source", "dest"])]
        all: bool,
        /// Those that were added with this source
        #[arg(short, long, group = "which")]
        source: Option<String>,
        /// Those that were added with this destination
        #[arg(short, long, group = "which")]
        dest: Option<String>,
    },
    /// Print the rules, and how many messages each has matched and hit
    Show,
    /// Start those counts again from 0
    Reset,
}

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
#[command(group(ArgGroup::new("how often")))]
pub struct Add {
    /// The first sender: a NID, a net, a pattern like 192.0.2.*@tcp, or *
    #[arg(short, long)]
    source: String,
    /// The final receiver, likewise
    #[arg(short, long)]
    dest: String,
    /// Hit one message of each N: one at random, or with --health_error the first
    #[arg(short, long, value_name = "N", group = "how often")]
    #[arg(required_unless_present_any = ["interval", "drop_all", "random"])]
    rate: Option<String>,
    /// Hit one message every S seconds
    #[arg(short, long, value_name = "S", group = "how often")]
    interval: Option<String>,
    /// Hit every message
    #[arg(short = 'x', long = "drop_all", group = "how often")]
    drop_all: bool,
    /// Seconds to hold a message, which a delay rule needs
    #[arg(short, long, value_name = "S")]
    latency: Option<String>,
    /// Only PUTs and GETs to this portal; may be repeated
    #[arg(short, long, value_name = "N")]
    portal: Vec<String>,
    /// Only PUT, ACK, GET or REPLY; may be repeated
    #[arg(short, long, value_name = "TYPE")]
    message: Vec<String>,
    /// Fail sends with this error, like local_timeout or remote_dropped, or with any for `random`; may be
    /// repeated
    #[arg(short = 'e', long = "health_error", value_name = "ERROR")]
    health_error: Vec<String>,
    /// Only messages that use this interface of the node
    #[arg(short = 'o', long = "local_nid", value_name = "NID")]
    local_nid: Option<String>,
    /// Give each message an even chance of being hit, whatever --interval says
    #[arg(short = 'n', long, conflicts_with_all = ["rate", "drop_all"])]
    random: bool,
    /// drop or delay, as the command says
    #[arg(short = 't', long = "rule_type", value_name = "TYPE")]
    rule_type: Option<String>,
}

pub fn job(asked: &Fault) -> Job {
    let (kind, verb) = match asked {
        Fault::Drop(verb) => (FaultKind::Drop, verb),
        Fault::Delay(verb) => (FaultKind::Delay, verb),
    };
    let (verb, command) = match verb {
        Verb::Add(asked) => ("add", add(kind, asked)),
        Verb::Del { source, dest, .. } => ("del", del(source.as_deref(), dest.as_deref())),
        Verb::Show => ("show", Ok(FaultCommand::Show)),
        Verb::Reset => ("set", Ok(FaultCommand::Reset)),
    };
    let command = command.map(|command| Command::Fault(kind, command));
    Job::new(verb, "fault", command)
}

fn add(kind: FaultKind, asked: &Add) -> Result<FaultCommand, Problem> {
    let name = if kind == FaultKind::Drop {
        "drop"
    } else {
        "delay"
    };
    if let Some(text) = asked.rule_type.as_ref().filter(|text| *text != name) {
        return Err(Place::named("--rule_type")
            .says(text, format_args!("this is a {name} rule"))
            .into());
    }
    if asked.latency.is_some() != (kind == FaultKind::Delay) {
        return Err(Problem::invalid(
            "a delay rule needs --latency, and a drop rule takes none",
        ));
    }
    let rate = (asked.rate.as_deref()).map(|text| values::within("--rate", text, 1..=u32::MAX));
    let portals =
        (asked.portal.iter()).map(|text| values::within("--portal", text, 0..=PORTALS - 1));
    let mut types = 0;
    for text in &asked.message {
        let bit = (MESSAGE_TYPES.iter()).position(|(name, _)| name.eq_ignore_ascii_case(text));
        let why = "expected PUT, ACK, GET or REPLY";
        types |= 1 << bit.ok_or_else(|| Place::named("--message").says(text, why))?;
    }
    let local = (asked.local_nid.as_deref()).map(|text| pattern("--local_nid", text));
    Ok(FaultCommand::Add(Box::new(FaultRule {
        source: pattern("--source", &asked.source)?,
        destination: pattern("--dest", &asked.dest)?,
        delay: seconds("--latency", asked.latency.as_deref())?,
        rate: rate.transpose()?.unwrap_or(1),
        interval: seconds("--interval", asked.interval.as_deref())?,
        portals: portals.collect::<Result<_, _>>()?,
        types,
        local: local.transpose()?,
        random: asked.random,
        health_errors: health_errors(&asked.health_error)?,
    })))
}

fn health_errors(texts: &[String]) -> Result<u16, Error> {
    let names = HealthError::ALL.map(HealthError::name);
    texts.iter().try_fold(0, |bits, text| {
        match names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(text))
        {
            Some(bit) => Ok(bits | 1 << bit),
            None if text.eq_ignore_ascii_case("random") => Ok((1 << names.len()) - 1),
            None => {
                let why = format_args!("expected {} or random", names.join(", "));
                Err(Place::named("--health_error").says(text, why))
            }
        }
    })
}

fn del(source: Option<&str>, destination: Option<&str>) -> Result<FaultCommand, Problem> {
    let source = source.map(|text| pattern("--source", text)).transpose();
    let destination = destination.map(|text| pattern("--dest", text)).transpose();
    Ok(FaultCommand::Remove(Box::new([source?, destination?])))
}

fn pattern(option: &str, text: &str) -> Result<NetPattern, Problem> {
    Ok(values::addresses(option, text)?.parse()?)
}

fn seconds(option: &str, text: Option<&str>) -> Result<Option<Duration>, Error> {
    let read = |text| options::seconds(text).map_err(|why| Place::named(option).says(text, why));
    text.map(read).transpose()
}
