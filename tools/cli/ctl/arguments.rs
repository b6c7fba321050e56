//! `lnetctl`'s command line. Values stay text here, so that a bad one gets an error block.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use ulnet_config::Layout;

use super::fault::Fault;
use super::route::{Route, Routing};
use super::udsp::Udsp;
use crate::options::{self, Target};

#[derive(Debug, Args)]
#[command(infer_long_args = true, version, display_name = "ulnet")]
#[command(
    after_help = "A failure prints lnetctl's YAML error block, and exits with the low byte \
    of its negative errno.\nNo daemon exits with 1, and bad usage with 2."
)]
pub struct Arguments {
    #[command(flatten)]
    pub daemon: Target,
    /// Print YAML as this release of lnetctl does: 2.15 or 2.17 [default: $ULNET_LAYOUT, else 2.15]
    #[arg(long, value_name = "RELEASE", value_parser = layout)]
    pub layout: Option<Layout>,
    #[command(subcommand)]
    pub command: Top,
}

#[derive(Debug, Subcommand)]
pub enum Top {
    /// Bring the node's configuration up or down
    #[command(subcommand)]
    Lnet(Lnet),
    /// Local interfaces
    #[command(subcommand)]
    Net(Net),
    /// Other nodes, and which NIDs are theirs
    #[command(subcommand)]
    Peer(Peer),
    /// Change routing, tiny_buffers, small_buffers, large_buffers, or a setting of `global show`
    #[command(allow_negative_numbers = true)]
    Set {
        #[arg(value_name = "NAME")]
        key: String,
        value: String,
    },
    /// The node's settings
    #[command(subcommand)]
    Global(OnlyShow),
    /// The node's counters
    #[command(subcommand)]
    Stats(Stats),
    /// Ask nodes for their NIDs
    Ping(Ping),
    /// The same, and make each a peer with those NIDs
    Discover(Discover),
    /// Apply a file, wholly or not at all
    Import(Import),
    /// Print the configuration, in a form that `import` reads
    Export {
        /// Leave out all that does not configure
        #[arg(short, long)]
        backup: bool,
        /// Write to this file [default: standard output]
        file: Option<PathBuf>,
    },
    /// Routes to remote nets
    #[command(subcommand)]
    Route(Route),
    /// Forwarding between the node's nets
    #[command(subcommand)]
    Routing(Routing),
    /// Selection policies
    #[command(subcommand)]
    Udsp(Udsp),
    /// Rules that drop or delay arriving messages, or fail sends
    #[command(subcommand)]
    Fault(Fault),
    /// Look inside
    #[command(subcommand)]
    Debug(Debugging),
    /// Print the InfiniBand service ID that the node listens on
    ServiceId,
    /// Print the CPU partition of some peers, which is always 0, and their workers
    CptOfNid {
        /// NIDs, or lists of them
        #[arg(value_name = "NID", required = true)]
        nids: Vec<String>,
    },
    /// Say why the node needs no IP routes for its rails
    SetupMrrouting,
    /// Say how to apply Lustre's sysctls, which ulnet leaves alone
    SetupSysctl,
    /// Print the name of every command
    #[command(long_flag = "list-commands")]
    ListCommands,
}

#[derive(Debug, Args)]
pub struct Verbosity {
    /// How much to print, 0 to 4; 1 if no number follows
    #[arg(short = 'v', long = "verbose", value_name = "N", num_args = 0..=1)]
    #[arg(default_value = "0", default_missing_value = "1")]
    pub level: u8,
}

#[derive(Debug, Subcommand)]
pub enum OnlyShow {
    /// Print
    Show,
}

#[derive(Debug, Subcommand)]
pub enum Lnet {
    /// Check that the daemon answers; it is always configured
    Configure {
        /// Also bring back the interfaces, routes and routing that it started with
        #[arg(short, long)]
        all: bool,
        /// Give later interfaces their IPv6 addresses, where they have both kinds
        #[arg(short, long)]
        large: bool,
    },
    /// Remove every interface, peer, route and rule
    Unconfigure {
        #[arg(short, long, hide = true)]
        all: bool,
    },
}

#[derive(Debug, Subcommand)]
pub enum Stats {
    /// Print them
    Show,
    /// Print how fragmented bulk transfers were, for each peer
    Fragments,
    /// Print why messages have waited, for each peer
    Stalls,
    /// Start them again from 0
    Reset,
}

#[derive(Debug, Subcommand)]
pub enum Net {
    /// Add interfaces
    Add(Box<NetAdd>),
    /// Remove interfaces, or a whole net
    Del(NetDel),
    /// Print the interfaces
    Show {
        /// Only this net
        #[arg(short, long)]
        net: Option<String>,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// Set health, or change tunables, which restarts the interfaces
    Set(NetSet),
}

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
#[command(group(ArgGroup::new("where").multiple(true)))]
pub struct NetAdd {
    /// The net, like o2ib1
    #[arg(short, long, group = "where")]
    pub net: Option<String>,
    /// Interfaces, like ib0,ib1; lo is 127.0.0.1, on shared memory
    #[arg(
        short,
        long = "if",
        value_name = "IF",
        group = "what",
        requires = "where"
    )]
    pub interfaces: Option<String>,
    /// NIDs of this host, such as any in 127.0.0.0/8
    #[arg(long, groups = ["what", "where"])]
    pub nid: Option<String>,
    /// Rules like "o2ib(ib0) 192.0.2.*"
    #[arg(short = 'p', long, value_name = "RULES", group = "what")]
    #[arg(conflicts_with_all = ["net", "interfaces", "nid"])]
    pub ip2net: Option<String>,
    /// Sends in progress to one peer
    #[arg(short = 'c', long, value_name = "N")]
    pub peer_credits: Option<String>,
    /// Sends in progress on each interface
    #[arg(short = 'r', long, value_name = "N")]
    pub credits: Option<String>,
    /// Connections opened to each peer
    #[arg(short = 'm', long, value_name = "N")]
    pub conns_per_peer: Option<String>,
    /// Kept and shown only
    #[arg(short = 't', long, value_name = "S")]
    pub peer_timeout: Option<String>,
    /// Router buffers that one sender may fill
    #[arg(short = 'b', long, value_name = "N")]
    pub peer_buffer_credits: Option<String>,
    /// The type of service of its connections, 0 to 255, which selects their traffic class
    #[arg(long, value_name = "N")]
    pub tos: Option<String>,
    /// Kept and shown only
    #[arg(short = 's', long, value_name = "[N,...]")]
    pub cpt: Option<String>,
    /// The host's IP routes are never changed, with or without this
    #[arg(short = 'k', long)]
    skip_mr_route_setup: bool,
    #[arg(short, long, hide = true)]
    pub auth_key: Option<String>,
    #[arg(short = 'T', long, hide = true)]
    pub traffic_class: Option<String>,
}

#[derive(Debug, Args)]
pub struct NetDel {
    /// The net; all of it, unless --if or --nid is given
    #[arg(short, long, required_unless_present = "nid")]
    pub net: Option<String>,
    /// Interfaces, like ib0,ib1
    #[arg(short, long = "if", value_name = "IF", conflicts_with = "nid")]
    pub interfaces: Option<String>,
    /// Their NIDs
    #[arg(long)]
    pub nid: Option<String>,
}

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
#[command(group(ArgGroup::new("which").required(true)))]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
pub struct NetSet {
    /// One interface
    #[arg(short, long, group = "which")]
    pub nid: Option<String>,
    /// Those of one net
    #[arg(short = 'i', long, group = "which")]
    pub net: Option<String>,
    /// All interfaces
    #[arg(short, long, group = "which")]
    all: bool,
    /// Connections opened to each peer
    #[arg(short = 'm', long, value_name = "N", group = "what")]
    pub conns_per_peer: Option<String>,
    /// Seconds a peer has to finish a bulk transfer
    #[arg(short, long, value_name = "S", group = "what")]
    pub lnd_timeout: Option<String>,
    /// Its health, 0 to 1000; at 0 it is reported down
    #[arg(short = 't', long, value_name = "N", group = "what")]
    pub health: Option<String>,
}

#[derive(Debug, Subcommand)]
pub enum Peer {
    /// Configure a peer, or give one more NIDs
    Add {
        #[command(flatten)]
        nids: PeerNids,
        /// The peer has one NID, and is not Multi-Rail
        #[arg(short = 'm', long = "non_mr")]
        non_mr: bool,
        /// Keep its primary NID through discovery, and through a `peer del` without --force
        #[arg(short, long = "lock_prim")]
        lock_prim: bool,
        #[arg(short, long, hide = true)]
        force: bool,
    },
    /// Forget a peer, or some of its NIDs
    Del {
        #[command(flatten)]
        nids: PeerNids,
        /// Even if its primary NID is locked
        #[arg(short, long)]
        force: bool,
    },
    /// Print the peers; with -v, their connections too
    Show {
        /// Only the peer that has this NID
        #[arg(short, long)]
        nid: Option<String>,
        #[command(flatten)]
        verbosity: Verbosity,
    },
    /// Print every peer's primary NID
    List,
    /// Set the health of the paths in use to a peer, or its state
    Set(PeerSet),
}

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
#[command(group(ArgGroup::new("which").required(true)))]
pub struct PeerSet {
    /// One NID of a peer
    #[arg(short, long, group = "which")]
    pub nid: Option<String>,
    /// All peers
    #[arg(short, long, group = "which")]
    all: bool,
    /// 0 to 1000
    #[arg(short = 't', long, value_name = "N", required_unless_present = "state")]
    pub health: Option<String>,
    /// The `peer state` of `peer show -v 3`, with the bits 8 (configured) and 1048576 (locked) as wanted
    #[arg(short, long, value_name = "N", conflicts_with = "health")]
    pub state: Option<String>,
}

#[derive(Debug, Args)]
#[group(required = true, multiple = true)]
pub struct PeerNids {
    /// The NID that names the peer
    #[arg(short = 'k', long = "prim_nid", value_name = "NID")]
    pub primary: Option<String>,
    /// NIDs, like 192.0.2.[1-2]@o2ib,192.0.2.9@o2ib1
    #[arg(short, long = "nid", value_name = "LIST")]
    pub nids: Option<String>,
    /// Lustre 2.12's list, whose first NID may name the peer.
    #[arg(long, hide = true, conflicts_with = "nids")]
    pub ip2nets: Option<String>,
}

#[derive(Debug, Args)]
pub struct Ping {
    /// NIDs, lists of them, or process ids like U4000-192.0.2.1@o2ib
    #[arg(value_name = "NID", required = true)]
    pub targets: Vec<String>,
    /// Seconds to wait for each
    #[arg(short, long, value_name = "S", default_value = "1", value_parser = options::seconds)]
    pub timeout: Duration,
    /// The local NID to send from
    #[arg(short, long, value_name = "NID")]
    pub source: Option<String>,
}

#[derive(Debug, Args)]
pub struct Discover {
    /// NIDs, lists of them, or process ids like U4000-192.0.2.1@o2ib
    #[arg(value_name = "NID", required = true)]
    pub targets: Vec<String>,
    /// A peer is always asked anew, with or without this
    #[arg(short, long)]
    force: bool,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("mode")))]
pub struct Import {
    /// Add its interfaces, peers, routes and policies, and apply its settings [default]
    #[arg(short, long, group = "mode")]
    add: bool,
    /// Remove its interfaces, peers, routes and policies
    #[arg(short, long, group = "mode")]
    pub del: bool,
    /// Print the nets, routes, peers and settings that it names
    #[arg(short, long, group = "mode")]
    pub show: bool,
    /// Run its ping and discover sections
    #[arg(short, long, group = "mode")]
    pub exec: bool,
    /// YAML or modprobe text [default: standard input]
    pub file: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub enum Debugging {
    /// Print the NIDs that are not in full health
    #[command(group(ArgGroup::new("whose").required(true)))]
    Recovery {
        /// The node's own
        #[arg(short, long, group = "whose")]
        local: bool,
        /// Those of peers
        #[arg(short, long, group = "whose")]
        peer: bool,
    },
    /// Print each path to a peer, the best first, with its health and why it is down
    Peer {
        /// A NID, or a process id like U4000-192.0.2.1@o2ib
        #[arg(short = 'k', long)]
        nid: String,
    },
    /// Check a list of NID patterns, and say whether a NID matches it
    Nidlist {
        /// Patterns between blanks, like "192.0.2.[1-9]@tcp *@o2ib"
        list: String,
        nid: Option<String>,
    },
}

pub fn layout(text: &str) -> Result<Layout, &'static str> {
    match text {
        "2.15" => Ok(Layout::V2_15),
        "2.17" => Ok(Layout::V2_17),
        _ => Err("expected 2.15 or 2.17"),
    }
}
