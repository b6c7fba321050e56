//! Pings, discovery, and the list of peers.

use std::time::Duration;

use ulnet_core::ping::{self, PingInfo};
use ulnet_core::{Error, Get, Handle, Nid, PeerInfo, ProcessId};

use crate::Node;

/// Describes a ping.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Ping(Get);

impl Ping {
    /// A ping that `peer` has `timeout` to answer.
    pub fn new(peer: impl Into<ProcessId>, timeout: Duration) -> Self {
        Self(Get::new(peer, ping::PORTAL, ping::MATCH_BITS).timeout(timeout))
    }

    /// The local interface to leave by.
    pub fn via(self, nid: Nid) -> Self {
        Self(self.0.via(nid))
    }

    /// A number of yours, repeated in the event.
    pub fn token(self, token: u64) -> Self {
        Self(self.0.token(token))
    }
}

/// Peers. While it is polled, a node answers pings and pushes, and one with several NIDs tells each
/// new peer of them.
impl Node {
    /// Blocks to ask a peer for its NIDs.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn main() -> Result<(), ulnet::Error> {
    /// let mut node = ulnet::Node::builder().build()?;
    /// let info = node.ping(node.id(), Duration::from_secs(5))?;
    /// assert_eq!(info.interfaces[0].nid, node.id().nid());
    /// # Ok(())
    /// # }
    /// ```
    pub fn ping(
        &mut self,
        peer: impl Into<ProcessId>,
        timeout: Duration,
    ) -> Result<PingInfo, Error> {
        let handle = self.start_ping(Ping::new(peer, timeout))?;
        PingInfo::from_reply(self.finish(handle)?)
    }

    /// Starts a ping. Give its one event to [`PingInfo::from_reply`].
    pub fn start_ping(&mut self, ping: Ping) -> Result<Handle, Error> {
        let sink = self.buffer(ping::SINK_BYTES)?;
        Ok(self.get(ping.0, sink)?)
    }

    /// Turns a ping into a discovery: takes the NIDs in `peer`'s answer as one peer's, and pushes
    /// this node's to it. With `lnet_peer_discovery_disabled`, it takes none, and only a router
    /// pushes.
    pub fn learn(&mut self, peer: impl Into<ProcessId>, info: &PingInfo) -> Result<(), Error> {
        self.worker.request(|core| core.discover(peer.into(), info));
        Ok(())
    }

    /// Every peer that is connected or configured, each PID 12345 that has been heard from, and each with which a
    /// transfer has failed.
    pub fn peers(&self) -> Vec<PeerInfo> {
        self.worker.core.peers()
    }

    /// Says that `nids` belong to the process `primary`, whatever discovery finds. Only a
    /// Multi-Rail peer can have several. A later call adds more.
    pub fn add_peer(
        &mut self,
        primary: impl Into<ProcessId>,
        nids: &[Nid],
        multi_rail: bool,
    ) -> Result<(), Error> {
        (self.worker).request(|core| core.add_peer(primary.into(), nids, multi_rail))
    }

    /// Forgets some of a peer's NIDs, or with none the whole peer. Its connections stay.
    pub fn remove_peer(
        &mut self,
        primary: impl Into<ProcessId>,
        nids: &[Nid],
    ) -> Result<(), Error> {
        self.worker.core.remove_peer(primary.into(), nids)
    }
}
