//! A node's part in the framework: it keeps one session, and does what that console says
//! (Lustre: `framework.c`).

mod load;
mod loads;
mod meeting;
mod session;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ulnet::{Error, Node};

use self::loads::Loads;
pub(crate) use self::meeting::Meeting;
use self::session::Session;
use crate::framework::{Desk, Order, Service, Visit};
use crate::token::Space;

/// These two are the kernel's defaults.
const SESSION_TIMEOUT: Duration = Duration::from_secs(100);
const RPC_TIMEOUT: Duration = Duration::from_secs(64);

/// One worker's part.
#[derive(Debug)]
pub(crate) struct Agent {
    desk: Desk,
    /// The first worker's holds it for all.
    session: Option<Session>,
    /// The add-test requests that wait for their lists.
    fetches: HashMap<usize, (Visit, Order)>,
    pub(crate) loads: Loads,
    is_closed: bool,
}

impl Agent {
    pub(crate) fn open(node: &mut Node) -> Result<Self, Error> {
        Ok(Self {
            desk: Desk::open(node, Space::AGENT, &Service::OF_A_NODE)?,
            session: None,
            fetches: HashMap::new(),
            loads: Loads::new(),
            is_closed: false,
        })
    }

    pub(crate) fn close(&mut self, node: &mut Node) {
        self.is_closed = true;
        self.desk.close(node);
        self.session = None;
        self.loads.disown(node);
    }

    pub(crate) fn in_progress(&self) -> usize {
        self.desk.replies.total() + self.fetches.len() + self.loads.in_progress()
    }

    #[inline]
    pub(crate) fn expiry(&self) -> Option<Instant> {
        self.session.as_ref().map(|session| session.expiry)
    }
}
