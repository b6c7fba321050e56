//! `new_session`, `show_session`, `end_session` and `ping`.

use std::time::Duration;
use std::{env, fs};

use ulnet_selftest::MAX_NAME;
use ulnet_selftest::console::{Answer, NodeReply, Request, SessionInfo, Target};

use super::client::{Client, Exit, say, status};
use super::ids;
use crate::options::seconds;

#[derive(Debug, clap::Args)]
pub struct New {
    /// End the session after so many seconds without a command
    #[arg(short, long, value_name = "S", default_value = "300")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// End the old session, and take nodes that are in another console's
    #[arg(short, long)]
    force: bool,
    /// [default: USER@HOST]
    name: Option<String>,
}

impl New {
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        let Self {
            timeout,
            force,
            name,
        } = self;
        let (name, features) = (name.unwrap_or_else(default_name), features()?);
        client.ask(Request::NewSession {
            name: name.clone(),
            timeout: Duration::from_secs(timeout.into()),
            force,
            features,
        })?;
        let force = if force { "Yes" } else { "No" };
        say(format_args!(
            "SESSION: {name} FEATURES: {features:x} TIMEOUT: {timeout} FORCE: {force}"
        ))
    }
}

fn default_name() -> String {
    let user = env::var("USER").unwrap_or_else(|_| "user".into());
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "host".into());
    let name = format!("{user}@{host}");
    let visible = name.chars().filter(char::is_ascii_graphic);
    visible.take(MAX_NAME).collect()
}

fn features() -> Result<u32, Exit> {
    let Some(text) = env::var_os("LST_FEATURES").filter(|value| !value.is_empty()) else {
        return Ok(1);
    };
    let digits = text.to_string_lossy();
    let features = u32::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16).ok();
    (features.filter(|&features| features <= 1))
        .ok_or_else(|| Exit::Local(format!("LST_FEATURES is {text:?}, and must be 0 or 1")))
}

pub fn show(client: &Client) -> Result<(), Exit> {
    let Answer::Session(session) = client.ask(Request::ShowSession)? else {
        return Err(Exit::mismatch());
    };
    let SessionInfo {
        name,
        id,
        key,
        features,
        nodes,
    } = session;
    say(format_args!(
        "{name} ID: {id}, KEY: {key} FEATURES: {features:x} NODES: {nodes}"
    ))
}

pub fn end(client: &Client) -> Result<(), Exit> {
    client.command("end session", Request::EndSession)?;
    say("session is ended")
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Ping {
    /// Every node of the session
    #[arg(short, long, group = "target")]
    session: bool,
    /// A group's nodes
    #[arg(short, long, group = "target")]
    group: Option<String>,
    /// These nodes, in the session or not
    #[arg(short, long, value_name = "IDS", group = "target")]
    nodes: Option<String>,
    /// A batch's clients
    #[arg(short, long, group = "target")]
    batch: Option<String>,
    /// The batch's servers instead
    #[arg(short = 'v', long, conflicts_with_all = ["session", "group", "nodes"])]
    server: bool,
    /// Seconds to wait, kept within 3 to 30
    #[arg(short, long, value_name = "S", default_value = "5", value_parser = seconds)]
    timeout: Duration,
}

impl Ping {
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        let target = match (self.group, self.nodes, self.batch) {
            (Some(group), ..) => Target::Group(group),
            (_, Some(text), _) => Target::Ids(ids::require(&text)?),
            (.., Some(batch)) if self.server => Target::Servers(batch),
            (.., Some(batch)) => Target::Clients(batch),
            _ => Target::Session,
        };
        let replies = client.ask_nodes(Request::Ping {
            target,
            timeout: self.timeout,
        })?;
        if replies.is_empty() {
            return say("Target is empty");
        }
        for NodeReply {
            id, state, session, ..
        } in &replies
        {
            let (console, name) = session.clone().unwrap_or(("<?>".into(), None));
            let name = name.unwrap_or("<NULL>".into());
            say(format_args!(
                "\t{id}: {state} [session: {name} id: {console}]"
            ))?;
        }
        Exit::with(status(&replies))
    }
}
