//! A node's part in the framework: it keeps one session, and does what that console says
//! (Lustre: `framework.c`).

mod dispatch;
mod load;
mod loads;
mod session;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ulnet::{Error, Node};

pub(crate) use self::dispatch::Dispatcher;
use self::loads::Loads;
use self::session::Session;
use crate::framework::{FrameworkServer, Received, Service, TestParams};
use crate::token::Space;

/// These two are the kernel's defaults.
const SESSION_TIMEOUT: Duration = Duration::from_secs(100);
const RPC_TIMEOUT: Duration = Duration::from_secs(64);

/// One worker's part.
#[derive(Debug)]
pub(crate) struct Agent {
    framework: FrameworkServer,
    /// The first worker's holds it for all.
    session: Option<Session>,
    /// The add-test requests that wait for their lists.
    fetches: HashMap<usize, (Received, TestParams)>,
    pub(crate) loads: Loads,
    is_closed: bool,
}

impl Agent {
    pub(crate) fn open(node: &mut Node) -> Result<Self, Error> {
        Ok(Self {
            framework: FrameworkServer::open(node, Space::AGENT, &Service::OF_A_NODE)?,
            session: None,
            fetches: HashMap::new(),
            loads: Loads::new(),
            is_closed: false,
        })
    }

    pub(crate) fn close(&mut self, node: &mut Node) {
        self.is_closed = true;
        self.framework.close(node);
        self.session = None;
        self.loads.end_session(node);
    }

    pub(crate) fn in_progress(&self) -> usize {
        self.framework.replies.total() + self.fetches.len() + self.loads.in_progress()
    }

    #[inline]
    pub(crate) fn expiry(&self) -> Option<Instant> {
        self.session.as_ref().map(|session| session.expiry)
    }
}
