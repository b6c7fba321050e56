//! `ctl udsp`.

use clap::{ArgGroup, Args, Subcommand};
use ulnet_config::{Config, Error, Place, values};
use ulnet_daemon::ctl::{Command, Problem, View};

use super::{Job, addition};

#[derive(Debug, Subcommand)]
pub enum Udsp {
    /// Prefer some interfaces (--src), some peers' NIDs (--dst), some pairs of the two, or some
    /// gateways to some NIDs (--dst and --rte)
    Add(Add),
    /// Remove one policy, or all
    #[command(allow_negative_numbers = true)]
    #[command(group(ArgGroup::new("which").required(true)))]
    Del {
        /// Its position
        #[arg(short, long, value_name = "N", group = "which")]
        idx: Option<String>,
        /// All policies
        #[arg(short, long, group = "which")]
        all: bool,
    },
    /// Print the policies
    #[command(allow_negative_numbers = true)]
    Show {
        /// Only the one at this position
        #[arg(short, long, value_name = "N")]
        idx: Option<String>,
    },
}

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
pub struct Add {
    /// Local nets or NIDs, like o2ib1 or 192.0.2.[1-2]@tcp
    #[arg(short, long)]
    src: Option<String>,
    /// Peers' nets or NIDs
    #[arg(short, long)]
    dst: Option<String>,
    /// Gateways
    #[arg(short, long)]
    rte: Option<String>,
    /// For --src or --dst alone; 0 is the best
    #[arg(short, long, value_name = "N")]
    priority: Option<String>,
    /// Its position; earlier policies count first [default: the last]
    #[arg(short, long, value_name = "N")]
    idx: Option<String>,
}

pub fn job(asked: &Udsp) -> Job {
    match asked {
        Udsp::Add(asked) => Job::new("add", "udsp", add(asked)),
        Udsp::Del { idx, .. } => Job::new("del", "udsp", del(idx.as_deref())),
        Udsp::Show { idx } => Job::new("show", "udsp", show(idx)),
    }
}

fn del(text: Option<&str>) -> Result<Command, Problem> {
    // -1 must not come to mean all.
    let index = text.map(|text| values::within("--idx", text, 0..=u32::MAX));
    Ok(Command::RemovePolicy(index.transpose()?))
}

fn show(text: &Option<String>) -> Result<Command, Problem> {
    Ok(Command::Show(vec![View::Policies(index(text)?)]))
}

fn index(text: &Option<String>) -> Result<Option<u32>, Error> {
    values::optional("--idx", text, 0..=u32::MAX)
}

fn add(asked: &Add) -> Result<Command, Problem> {
    let end = |option, text: &Option<String>| {
        (text.as_ref().map(|text| values::addresses(option, text))).transpose()
    };
    let policy = ulnet_config::Udsp {
        index: index(&asked.idx)?,
        source: end("--src", &asked.src)?,
        destination: end("--dst", &asked.dst)?,
        router: end("--rte", &asked.rte)?,
        priority: values::optional("--priority", &asked.priority, 0..=u32::MAX)?,
        place: Place::named("udsp add"),
    };
    let config = Config {
        udsp: vec![policy],
        ..Config::default()
    };
    addition(&config, true)
}
