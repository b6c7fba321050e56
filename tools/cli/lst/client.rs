//! Calls to the daemon's console, and the exit statuses of commands.

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use ulnet_daemon::{Selector, call};
use ulnet_selftest::Failure;
use ulnet_selftest::console::{
    Answer, Command, Fault, LONGEST_WAIT, NodeReply, Outcome, Refusal, Request,
};

use crate::output;

const LOCAL_ERROR: u8 = 255;
const NO_REPLY: u8 = 254;
const REFUSED: u8 = 253;
const NO_KEY: &str = "Can't find env LST_SESSION or value is not valid";
/// A command's own waits, and those of a few whose turn comes before it.
const TIMEOUT: Duration = LONGEST_WAIT.saturating_mul(10);

/// Why a command did not run to its end.
#[derive(Debug)]
pub enum Exit {
    /// Nothing is wrong: help was printed, or nobody reads any more.
    Early,
    Local(String),
    Console(Refusal),
    /// The cause has been printed.
    Status(u8),
}

impl Exit {
    /// Prints the cause, and returns the exit status.
    pub fn report(self) -> u8 {
        match self {
            Self::Early => return 0,
            Self::Status(status) => return status,
            Self::Local(text) => print_error(text),
            Self::Console(refusal) => print_error(refusal),
        }
        LOCAL_ERROR
    }

    pub fn with(status: u8) -> Result<(), Self> {
        match status {
            0 => Ok(()),
            _ => Err(Self::Status(status)),
        }
    }

    /// An answer of another request's type.
    pub fn mismatch() -> Self {
        Self::Local("the daemon's answer makes no sense; restart it".into())
    }
}

impl From<Failure> for Exit {
    fn from(failure: Failure) -> Self {
        Self::Local(format!("lst: {failure}"))
    }
}

#[derive(Debug)]
pub struct Client(pub Selector);

impl Client {
    /// Without LST_SESSION the key is 0, which suits a session that was made without it too.
    pub fn ask(&self, request: Request) -> Result<Answer, Exit> {
        let key = match env::var_os("LST_SESSION").filter(|value| !value.is_empty()) {
            Some(text) if !matches!(request, Request::ShowSession) => {
                let key = text.to_string_lossy().parse().ok().filter(|&key| key != 0);
                key.ok_or(Exit::Local(NO_KEY.into()))?
            }
            _ => 0,
        };
        let request = ulnet_daemon::Request::Lst(Command { key, request });
        call::<Outcome>(&self.0, &request, TIMEOUT)?.map_err(|refusal| match refusal {
            Refusal::WrongKey if key == 0 => Exit::Local(NO_KEY.into()),
            refusal => Exit::Console(refusal),
        })
    }

    pub fn ask_nodes(&self, request: Request) -> Result<Vec<NodeReply>, Exit> {
        match self.ask(request)? {
            Answer::Nodes(replies) => Ok(replies),
            _ => Err(Exit::mismatch()),
        }
    }

    /// Fails, with a line for each, unless every node did as it was told.
    pub fn command(&self, operation: &str, request: Request) -> Result<(), Exit> {
        require(operation, &self.ask_nodes(request)?)
    }

    /// Prints a numbered list of groups or batches.
    pub fn list(&self, request: Request, plural: &str) -> Result<(), Exit> {
        let Answer::Names(names) = self.ask(request)? else {
            return Err(Exit::mismatch());
        };
        for (number, name) in (1..).zip(&names) {
            say(format_args!("{number}) {name}"))?;
        }
        say(format_args!("Total {} {plural}", names.len()))
    }
}

pub fn require(operation: &str, replies: &[NodeReply]) -> Result<(), Exit> {
    for NodeReply { id, result, .. } in replies {
        match result {
            Ok(_) => {}
            Err(Fault::Rpc(why)) => {
                print_error(format_args!("{operation} RPC failed on {id}: {why}"))
            }
            Err(why) => print_error(format_args!("operation {operation} failed on {id}: {why}")),
        }
    }
    Exit::with(status(replies))
}

/// The exit status that these replies call for.
pub fn status(replies: &[NodeReply]) -> u8 {
    let statuses = replies.iter().map(|reply| match reply.result {
        Ok(_) => 0,
        Err(Fault::Rpc(_)) => NO_REPLY,
        Err(Fault::Refused(_)) => REFUSED,
    });
    statuses.max().unwrap_or(0)
}

pub fn say(text: impl Display) -> Result<(), Exit> {
    match output::line(text)? {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(Exit::Early),
    }
}

/// Scripts parse these lines too, so they have no prefix.
pub fn print_error(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "{text}");
}
