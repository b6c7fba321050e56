//! The pings and pushes that the node sends by itself.

use std::collections::BTreeMap;

use ulnet_memory::Key;

use crate::peer::Path;
use crate::{Error, ProcessId, Time};

#[derive(Clone, Copy, Debug)]
pub(crate) enum OwnPing {
    /// A ping on one path: to check a gateway, or to restore health.
    Probe(Path),
    /// A ping on any path, to learn a peer's NIDs.
    Discover(ProcessId),
    /// A ping to the source of an entry, to learn whether it is still there.
    Source(ProcessId),
    Push {
        peer: ProcessId,
        sequence: u32,
    },
}

/// An MD, the ping that it was for with its start, and the bytes that it moved.
pub(crate) type Ended = (Key, Option<(OwnPing, Time)>, Result<usize, Error>);

#[derive(Debug, Default)]
pub(crate) struct OwnPings {
    /// By MD, with their starts.
    running: BTreeMap<Key, (OwnPing, Time)>,
    /// Internal MDs that have ended, with the bytes that they moved. No event frees them.
    ended: Vec<(Key, Result<usize, Error>)>,
}

impl OwnPings {
    pub(crate) fn started(&mut self, md: Key, ping: OwnPing, now: Time) {
        self.running.insert(md, (ping, now));
    }

    /// Any internal MD, so also an outdated answer to pings.
    pub(crate) fn ended(&mut self, md: Key, result: Result<usize, Error>) {
        self.ended.push((md, result));
    }

    pub(crate) fn take_ended(&mut self) -> Vec<Ended> {
        let ended = self.ended.drain(..);
        (ended.map(|(md, result)| (md, self.running.remove(&md), result))).collect()
    }

    /// The MDs of the pings, without the pushes.
    pub(crate) fn pings(&self) -> Vec<u32> {
        let pings = (self.running.iter()).filter(|(_, one)| !matches!(one.0, OwnPing::Push { .. }));
        pings.map(|(md, _)| md.slot()).collect()
    }
}
