//! What a console can be asked, and what it answers.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulnet::{Nid, ProcessId};

pub use crate::framework::Brw;
use crate::{Counters, Latencies};

/// A node. It is serialised as its numbers, since not every NID has a text form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Numbers", into = "Numbers")]
pub struct Id(pub ProcessId);

/// A NID and a PID.
#[derive(Serialize, Deserialize)]
enum Numbers {
    Short(u64, u32),
    Large([u8; 20], u32),
}

impl TryFrom<Numbers> for Id {
    type Error = ulnet::Error;

    fn try_from(numbers: Numbers) -> Result<Self, Self::Error> {
        Ok(Self(match numbers {
            Numbers::Short(nid, pid) => ProcessId::new(Nid::from_wire(nid), pid),
            Numbers::Large(nid, pid) => ProcessId::new(Nid::from_large_wire(nid)?, pid),
        }))
    }
}

impl From<Id> for Numbers {
    fn from(Id(id): Id) -> Self {
        if id.nid().is_large() {
            Self::Large(id.nid().to_large_wire(), id.pid())
        } else {
            Self::Short(id.nid().to_wire(), id.pid())
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A request, with the key of the session that it is meant for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// Chosen by whoever makes the session. `ShowSession` needs none.
    pub key: i32,
    /// What to do.
    pub request: Request,
}

/// What a console can do. The answer is [`Answer::Nodes`] unless another is named.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are the options of `lst`")]
pub enum Request {
    /// Starts a session. `force` ends the old one, and takes nodes from other consoles.
    NewSession {
        name: String,
        timeout: Duration,
        force: bool,
        features: u32,
    },
    /// Gives [`Answer::Session`].
    ShowSession,
    /// Releases every node.
    EndSession,
    /// Invites nodes into a group, which is made if need be. Those that fail stay in it.
    AddNodes { group: String, ids: Vec<Id> },
    /// Releases some of a group's nodes. An emptied group disappears.
    RemoveNodes { group: String, which: Selection },
    /// Invites a group's nodes again, unless they are active.
    Refresh { group: String },
    /// Gives [`Answer::Names`].
    ListGroups,
    /// Gives [`Answer::Members`].
    ShowGroup { group: String },
    /// Asks nodes which session they are in.
    Ping { target: Target, timeout: Duration },
    /// Makes an empty batch.
    AddBatch { batch: String },
    /// Adds a test to its servers and then, if they all took it, to its clients.
    AddTest(TestPlan),
    /// Starts a batch on its clients.
    Run { batch: String },
    /// Tells them to stop, without waiting until they have.
    Stop { batch: String, force: bool },
    /// Asks the clients of a batch, or of its test with this number from 1, what is running.
    Query {
        batch: String,
        test: usize,
        timeout: Duration,
    },
    /// Gives [`Answer::Names`].
    ListBatches,
    /// Gives [`Answer::Batch`].
    ShowBatch { batch: String },
    /// Reads counters and, from ulnet nodes if asked, latencies.
    Stat {
        target: Target,
        timeout: Duration,
        latencies: bool,
    },
}

/// Some of a group's nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Selection {
    /// Every one.
    All,
    /// These, where they are members.
    Ids(Vec<Id>),
    /// Those in one of these states.
    States(Vec<State>),
}

/// The nodes to ask.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    /// All in the session.
    Session,
    /// A group's.
    Group(String),
    /// A batch's clients.
    Clients(String),
    /// A batch's servers.
    Servers(String),
    /// These, whether they are in the session or not.
    Ids(Vec<Id>),
}

/// A test between two groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestPlan {
    /// The batch to add it to.
    pub batch: String,
    /// The group of clients.
    pub from: String,
    /// The group of servers.
    pub to: String,
    /// RPCs in each stream; endless if negative.
    pub loops: i32,
    /// Streams from a client to each of its servers.
    pub concurrency: u32,
    /// So many clients at a time share so many servers.
    pub distribute: (u32, u32),
    /// `None` for ping.
    pub brw: Option<Brw>,
}

/// What became of a request that was carried out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// What each node that was asked said, in order.
    Nodes(Vec<NodeReply>),
    /// The session.
    Session(SessionInfo),
    /// Groups or batches, oldest first.
    Names(Vec<String>),
    /// A group.
    Members(Vec<Member>),
    /// A batch.
    Batch(BatchInfo),
}

/// Why a request was not carried out, in one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The console has no session.
    #[error("No session exists")]
    NoSession,
    /// The key is not the session's.
    #[error("Unmatched session key or not root")]
    WrongKey,
    /// No group, batch or test has this name.
    #[error("Can't find {0} in current session")]
    NotFound(String),
    /// Anything else.
    #[error("{0}")]
    Other(String),
}

/// How a request ended.
pub type Outcome = Result<Answer, Refusal>;

/// What a node's latest reply says of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum State {
    /// In this session.
    Active,
    /// In another.
    Busy,
    /// Not answering.
    Down,
    /// In none.
    #[default]
    Unknown,
}

impl State {
    /// In the order of `lst`'s columns.
    pub const ALL: [Self; 4] = [Self::Active, Self::Busy, Self::Down, Self::Unknown];
}

/// A node in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Which.
    pub id: Id,
    /// How it was last found.
    pub state: State,
}

/// One node's part in an answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReply {
    /// Which.
    pub id: Id,
    /// Its state after this reply.
    pub state: State,
    /// The console of the session that it is in, and that session's name if it said.
    pub session: Option<(String, Option<String>)>,
    /// What it said.
    pub result: Result<NodeReport, Fault>,
}

/// What a node reported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeReport {
    /// It did as it was told.
    Done,
    /// The tests of a batch, or the streams of a test, that are running.
    Active(u32),
    /// Its counters, and its latencies as a client.
    Counters(Box<Counters>, Option<Latencies>),
}

/// Why a node reported nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    /// No reply came.
    #[error("{0}")]
    Rpc(String),
    /// The reply was a refusal.
    #[error("{0}")]
    Refused(String),
}

/// A session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionInfo {
    /// Its name.
    pub name: String,
    /// Its stamp and the console's NID, as `STAMP@NID`.
    pub id: String,
    /// Its key.
    pub key: i32,
    /// Its features.
    pub features: u32,
    /// How many nodes it has.
    pub nodes: usize,
}

/// A batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchInfo {
    /// Whether it was run, and has not been stopped or found idle since.
    pub is_running: bool,
    /// The nodes of all its tests.
    pub sides: Sides,
    /// Its tests, oldest first.
    pub tests: Vec<(TestPlan, Sides)>,
}

/// The nodes of a batch or a test.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sides {
    /// Those that send requests.
    pub clients: Vec<Member>,
    /// Those that answer them.
    pub servers: Vec<Member>,
}
