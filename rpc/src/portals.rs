//! What the clients and servers of one node know of its servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ulnet::{Error, Node};

use crate::error::invalid;

#[derive(Default)]
struct Servers {
    all: Vec<Arc<Flags>>,
    has_had_one: Arc<AtomicBool>,
}

/// Atomic only because a server can be dropped on any thread.
#[derive(Debug)]
struct Flags {
    portal: u32,
    is_open: AtomicBool,
    is_handling: AtomicBool,
}

/// A server's claim to its portal.
#[derive(Debug)]
pub(crate) struct OpenPortal(Arc<Flags>);

impl OpenPortal {
    pub(crate) fn claim(node: &mut Node, portal: u32) -> Result<Self, Error> {
        let Servers {
            all: servers,
            has_had_one,
        } = node.extension();
        has_had_one.store(true, Relaxed);
        servers.retain(|flags| Arc::strong_count(flags) > 1);
        if (servers.iter()).any(|flags| flags.portal == portal && flags.is_open.load(Relaxed)) {
            return Err(invalid(format_args!(
                "portal {portal} has a server already; close that one, or choose another portal"
            )));
        }
        let flags = Arc::new(Flags {
            portal,
            is_open: AtomicBool::new(true),
            is_handling: AtomicBool::new(false),
        });
        servers.push(flags.clone());
        Ok(Self(flags))
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.0.is_open.load(Relaxed)
    }

    pub(crate) fn close(&self) {
        self.0.is_open.store(false, Relaxed);
    }

    #[inline]
    pub(crate) fn set_handling(&self, is_handling: bool) {
        self.0.is_handling.store(is_handling, Relaxed);
    }
}

impl Drop for OpenPortal {
    fn drop(&mut self) {
        self.close();
        self.set_handling(false);
    }
}

/// A client's view of its node's servers.
#[derive(Debug)]
pub(crate) struct Handlers {
    /// Spares each call on a node that serves nothing the search for them.
    may_exist: Arc<AtomicBool>,
}

impl Handlers {
    pub(crate) fn of(node: &mut Node) -> Self {
        let may_exist = node.extension::<Servers>().has_had_one.clone();
        Self { may_exist }
    }

    /// Whether one has a request, so that a call may be made on its behalf.
    #[inline]
    pub(crate) fn have_requests(&self, node: &mut Node) -> bool {
        let is_handling = |flags: &Arc<Flags>| flags.is_handling.load(Relaxed);
        self.may_exist.load(Relaxed) && node.extension::<Servers>().all.iter().any(is_handling)
    }
}
