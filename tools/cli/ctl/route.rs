//! `ctl route` and `ctl routing`.

use std::time::Duration;

use clap::{Args, Subcommand};
use ulnet::ProcessId;
use ulnet_config::{Config, Error, Place, values};
use ulnet_daemon::Host;
use ulnet_daemon::ctl::{Command, Problem, Removal, RouteFilter, View};

use super::arguments::Verbosity;
use super::{Job, addition};
use crate::{options, output};

#[derive(Debug, Subcommand)]
pub enum Route {
    /// Add a route to a net through each of some gateways
    #[command(allow_negative_numbers = true)]
    Add {
        #[command(flatten)]
        ends: Ends,
        #[command(flatten)]
        rank: Rank,
        /// Accepted, without effect: health_sensitivity is the node's
        #[arg(short = 's', long = "health_sensitivity", value_name = "N")]
        health_sensitivity: Option<u32>,
    },
    /// Remove routes
    Del(Ends),
    /// Print the routes; with -v, their state, and why one is down
    #[command(allow_negative_numbers = true)]
    Show {
        /// Only those to this net
        #[arg(short, long)]
        net: Option<String>,
        /// Only those through these gateways
        #[arg(short, long)]
        gateway: Option<String>,
        #[command(flatten)]
        rank: Rank,
        #[command(flatten)]
        verbosity: Verbosity,
    },
}

#[derive(Debug, Args)]
pub struct Ends {
    /// The remote net, like tcp1
    #[arg(short, long)]
    net: String,
    /// NIDs on a local net, like 192.0.2.[1-2]@o2ib, or a process id like U4000-192.0.2.1@o2ib
    #[arg(short, long)]
    gateway: String,
}

#[derive(Debug, Args)]
pub struct Rank {
    /// The routers on the way, 1 to 255
    #[arg(short = 'c', long, value_name = "N")]
    hop_count: Option<String>,
    /// 0 is the default and the best
    #[arg(short, long, value_name = "N")]
    priority: Option<String>,
}

#[derive(Debug, Subcommand)]
pub enum Routing {
    /// Print whether the node forwards, its buffer pools, and whether one should be larger
    Show,
    /// Send peers to other gateways, wait until they have gone, and turn routing off
    Drain {
        /// Seconds for which nothing must pass
        #[arg(short, long, value_name = "S", default_value = "1", value_parser = options::seconds)]
        quiet: Duration,
        /// Seconds after which to give up, and leave the node draining
        #[arg(short, long, value_name = "S", default_value = "60", value_parser = options::seconds)]
        timeout: Duration,
    },
}

pub fn route_job(asked: &Route) -> Job {
    match asked {
        Route::Add {
            ends,
            rank,
            health_sensitivity,
        } => {
            // 1 is lnetctl's default.
            if health_sensitivity.is_some_and(|value| value != 1) {
                output::warning("--health_sensitivity has no effect; use `set health_sensitivity`");
            }
            Job::new("add", "route", add(ends, rank))
        }
        Route::Del(ends) => Job::new("del", "route", del(ends)),
        Route::Show {
            net,
            gateway,
            rank,
            verbosity,
        } => {
            let filter = filter(net.as_deref(), gateway.as_deref(), rank);
            let show = |filter| Command::Show(vec![View::Routes(filter, verbosity.level)]);
            Job::new("show", "route", filter.map(show))
        }
    }
}

pub fn routing_job(asked: &Routing) -> Job {
    let command = match *asked {
        Routing::Show => return Job::show("routing", [View::Routing]),
        Routing::Drain { quiet, timeout } if quiet < timeout => {
            Ok(Command::Drain { quiet, timeout })
        }
        Routing::Drain { .. } => Err(Problem::invalid("--timeout must be longer than --quiet")),
    };
    Job::new("manage", "routing", command)
}

fn add(ends: &Ends, rank: &Rank) -> Result<Command, Problem> {
    let config = ends.config(rank.hops()?, rank.priority()?.unwrap_or(0))?;
    addition(&config, true)
}

fn del(ends: &Ends) -> Result<Command, Problem> {
    let config = ends.config(None, 0)?;
    Ok(Command::Remove(Removal::of(&config, &Host::default())?))
}

fn filter(net: Option<&str>, gateway: Option<&str>, rank: &Rank) -> Result<RouteFilter, Problem> {
    let gateways = gateway.map(gateways).transpose()?;
    Ok(RouteFilter {
        nets: Vec::from_iter(net.map(values::net).transpose()?),
        gateways: gateways.unwrap_or_default(),
        hops: rank.hops()?,
        priority: rank.priority()?,
    })
}

fn gateways(text: &str) -> Result<Vec<ProcessId>, Error> {
    values::processes("--gateway", text)
}

impl Ends {
    fn config(&self, hops: Option<u8>, priority: u32) -> Result<Config, Error> {
        let net = values::net(&self.net)?;
        let route = |gateway| ulnet_config::Route {
            net,
            gateway,
            hops,
            priority,
            is_shared: false,
            place: Place::named("route add"),
        };
        Ok(Config {
            routes: gateways(&self.gateway)?.into_iter().map(route).collect(),
            ..Config::default()
        })
    }
}

impl Rank {
    fn hops(&self) -> Result<Option<u8>, Error> {
        values::optional("--hop-count", &self.hop_count, 1..=u8::MAX)
    }

    fn priority(&self) -> Result<Option<u32>, Error> {
        values::optional("--priority", &self.priority, 0..=u32::MAX)
    }
}
