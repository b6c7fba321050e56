//! Pings, discovery, and the list of peers.

use std::collections::BTreeSet;
use std::time::Duration;

use ulnet_core::ping::{self, PingInfo};
use ulnet_core::{Audience, Error, Get, Handle, Nid, PeerInfo, ProcessId};
use ulnet_memory::{Buffer, Memory};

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

pub(crate) struct Announcement {
    buffers: [Buffer; 2],
    /// Taken beforehand, since a `U` process is forgotten with its last connection.
    listeners: BTreeSet<ProcessId>,
}

/// Peers. A node answers pings and pushes by itself while it is polled, and so learns the NIDs of
/// every kernel that talks to it.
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
    /// this node's to it. With `lnet_peer_discovery_disabled`, it does neither.
    pub fn learn(&mut self, peer: impl Into<ProcessId>, info: &PingInfo) -> Result<(), Error> {
        let peer = peer.into();
        let core = &mut self.worker.core;
        if core.is_own(peer) {
            return Ok(());
        }
        core.learn(peer, info);
        match info.is_multi_rail() && core.uses_discovery() {
            true => self.push(peer),
            false => Ok(()),
        }
    }

    /// Every peer that is connected or configured, and each PID 12345 that has been heard from.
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
        self.worker.core.add_peer(primary.into(), nids, multi_rail)
    }

    /// Forgets some of a peer's NIDs, or with none the whole peer. Its connections stay.
    pub fn remove_peer(
        &mut self,
        primary: impl Into<ProcessId>,
        nids: &[Nid],
    ) -> Result<(), Error> {
        self.worker.core.remove_peer(primary.into(), nids)
    }

    /// Comes before a change, so that the change cannot fail halfway.
    pub(crate) fn announcement(&mut self) -> Result<Announcement, Error> {
        Ok(Announcement {
            buffers: [
                self.buffer(ping::SINK_BYTES)?,
                self.buffer(ping::SINK_BYTES)?,
            ],
            listeners: self.worker.core.push_targets().into_iter().collect(),
        })
    }

    /// Answers pings with what the node is now, and tells the peers that accept pushes.
    pub(crate) fn announce(&mut self, mut announcement: Announcement) {
        self.ping_sequence = self.ping_sequence.wrapping_add(1);
        let audiences = [Audience::OtherHosts, Audience::ThisHost];
        for (audience, buffer) in audiences.into_iter().zip(announcement.buffers) {
            let info = self.ping_info(audience, buffer);
            self.worker.core.answer_pings(audience, info);
        }
        (announcement.listeners).extend(self.worker.core.push_targets());
        for peer in announcement.listeners {
            // With no memory for it, the peer finds out at its next ping.
            let _ = self.push(peer);
        }
    }

    fn push(&mut self, peer: ProcessId) -> Result<(), Error> {
        let buffer = self.buffer(ping::SINK_BYTES)?;
        let info = self.ping_info(Audience::of(peer.nid()), buffer);
        self.worker.request(|core| core.push(peer, info));
        Ok(())
    }

    fn ping_info(&self, audience: Audience, mut buffer: Buffer) -> Memory {
        let info = self.worker.core.ping_info(audience, self.ping_sequence);
        buffer.set_len(info.len());
        buffer.copy_from_slice(&info);
        buffer.into()
    }
}
