//! `ulnet lst`: the commands of Lustre's `lst`, with its output and exit statuses.

mod batches;
mod client;
mod groups;
mod ids;
mod session;
mod stat;

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use ulnet_daemon::{Name, Selector};

use self::client::{Client, Exit};

/// Drive selftests between kernel and ulnet nodes, from the console in `ulnet serve`
///
/// With no command, it reads commands from standard input. LST_SESSION is a number of your choice
/// that guards the session; LST_FEATURES is 0 or 1. IDS is a NID with ranges, like
/// 192.0.2.[1-9/2,20]@o2ib, or U4000-192.0.2.1@o2ib for an unprivileged node.
#[derive(Debug, Parser)]
#[command(name = "lst", bin_name = "lst", version, infer_long_args = true)]
#[command(args_override_self = true, infer_subcommands = true)]
#[command(after_help = "Exit status: 0 success, 255 a local error, 254 no reply, 253 a refusal.")]
struct Arguments {
    /// The daemon to use, if several run [default: ULNET_SOCKET, or the only one]
    #[arg(long)]
    name: Option<Name>,
    /// The daemon's control socket
    #[arg(long, value_name = "PATH", conflicts_with = "name")]
    socket: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
enum Command {
    /// Start a session
    NewSession(session::New),
    /// Show the session
    ShowSession,
    /// End the session, and release its nodes
    EndSession,
    /// Invite nodes into a group
    AddGroup(groups::Add),
    /// Delete a group
    DelGroup {
        /// The group
        name: String,
    },
    /// Invite a group's nodes again, or remove some
    UpdateGroup(groups::Update),
    /// List the groups, or the nodes of some
    ListGroup(groups::List),
    /// Ask nodes which session they are in
    Ping(session::Ping),
    /// Make a batch
    AddBatch {
        /// The batch
        name: String,
    },
    /// Add a test between two groups to a batch
    AddTest(batches::AddTest),
    /// Start a batch
    Run(batches::Run),
    /// Stop a batch, and wait until it has
    Stop(batches::Stop),
    /// List the batches, or the tests or nodes of one
    ListBatch(batches::List),
    /// Ask whether a batch or a test is running
    Query(batches::Query),
    /// Report rates, bandwidth and latency
    Stat(stat::Stat),
    /// Report the nodes that have counted errors
    ShowError(stat::ShowError),
    /// Leave the interactive mode
    #[command(alias = "exit")]
    Quit,
}

/// The words after `lst` on the command line, if this program was called as that or with it.
pub fn invocation() -> Option<Vec<OsString>> {
    let mut words = std::env::args_os();
    let is_link = PathBuf::from(words.next()?).file_name()? == "lst";
    (is_link || words.next()? == "lst").then(|| words.collect())
}

/// Its commands and options, for the manual.
pub fn definition() -> clap::Command {
    Arguments::command()
}

pub fn run(words: Vec<OsString>) -> ExitCode {
    let outcome = parse(words).and_then(|arguments| {
        let client = Client(arguments.selector().unwrap_or(Selector::Default));
        match arguments.command {
            Some(command) => command.run(&client),
            None => interact(&client),
        }
    });
    ExitCode::from(outcome.map_or_else(Exit::report, |()| 0))
}

impl Arguments {
    fn selector(&self) -> Option<Selector> {
        (self.name.clone().map(Selector::Name)).or(self.socket.clone().map(Selector::Socket))
    }
}

fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Arguments, Exit> {
    Arguments::try_parse_from(["lst".into()].into_iter().chain(words)).map_err(|error| {
        if error.use_stderr() {
            return Exit::Local(format!("lst: {}", crate::usage(&error)));
        }
        let _ = error.print();
        Exit::Early
    })
}

/// The status is that of the last command, as in a shell.
fn interact(client: &Client) -> Result<(), Exit> {
    let (mut lines, mut status) = (io::stdin().lock().lines(), 0);
    loop {
        if io::stdin().is_terminal() {
            let _ = write!(io::stdout(), "lst > ").and_then(|()| io::stdout().flush());
        }
        let line = lines.next().transpose();
        let line = line.map_err(|cause| Exit::Local(format!("cannot read a command: {cause}")))?;
        let Some(line) = line else { break };
        let words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'));
        let outcome = match parse(words.map(OsString::from)) {
            Ok(arguments) if arguments.selector().is_some() => {
                Err(Exit::Local("choose the daemon when starting lst".into()))
            }
            Ok(arguments) => match arguments.command {
                None => continue,
                Some(Command::Quit) => break,
                Some(command) => command.run(client),
            },
            Err(exit) => Err(exit),
        };
        status = outcome.map_or_else(Exit::report, |()| 0);
    }
    Exit::with(status)
}

impl Command {
    fn run(self, client: &Client) -> Result<(), Exit> {
        match self {
            Self::NewSession(arguments) => arguments.run(client),
            Self::ShowSession => session::show(client),
            Self::EndSession => session::end(client),
            Self::AddGroup(arguments) => arguments.run(client),
            Self::DelGroup { name } => groups::delete(client, name),
            Self::UpdateGroup(arguments) => arguments.run(client),
            Self::ListGroup(arguments) => arguments.run(client),
            Self::Ping(arguments) => arguments.run(client),
            Self::AddBatch { name } => batches::add(client, name),
            Self::AddTest(arguments) => arguments.run(client),
            Self::Run(arguments) => arguments.run(client),
            Self::Stop(arguments) => arguments.run(client),
            Self::ListBatch(arguments) => arguments.run(client),
            Self::Query(arguments) => arguments.run(client),
            Self::Stat(arguments) => arguments.run(client),
            Self::ShowError(arguments) => arguments.run(client),
            Self::Quit => Ok(()),
        }
    }
}
