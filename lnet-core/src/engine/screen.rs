//! Decides whether an arriving message is heard at all.

use super::Core;
use super::parking::Wait;
use super::receive::Fate;
use crate::header::{Header, Kind};
use crate::router::hops;
use crate::{Level, Malformed, PeerId, Routing, Topic, identity};

/// The most ACKs and REPLYs that wait for one peer. Its further requests are dropped.
const MAX_RESPONSES_OWED: u32 = 1 << 16;
/// Requests are dropped when the node has this many messages, well short of a full slab.
const MAX_MESSAGES: usize = 1 << 23;
/// Events pile up only while the user blocks on one handle. Requests past this many are dropped.
const MAX_PEER_EVENTS: usize = 1 << 20;

impl Core {
    /// Whether a message is for this node, from its neighbour, with no rule or limit in its way.
    #[inline(always)]
    pub(super) fn is_usual(&self, peer: PeerId, header: &Header) -> bool {
        let from = &self.peers[peer];
        header.target.nid() == from.via
            && header.source == from.id
            && self.faults.is_empty()
            && !self.is_swamped(peer)
    }

    /// Whether a request from `peer` would add to a backlog that has reached its limit.
    #[inline(always)]
    fn is_swamped(&self, peer: PeerId) -> bool {
        // An operation has at most two events, so the rest are the peers' doing.
        let own_events = 2 * self.stats.handles as usize;
        self.peers[peer].responses_owed >= MAX_RESPONSES_OWED
            || self.messages.len() >= MAX_MESSAGES
            || self.events.len() + self.queues.event_count() >= own_events + MAX_PEER_EVENTS
    }

    /// Whether a message is for another node.
    #[inline]
    pub(super) fn is_in_transit(&self, peer: PeerId, header: &Header) -> bool {
        header.target.nid() != self.peers[peer].via
            && peer != self.own_peer
            && !self.has_name(hops::split(header.target).0)
    }

    /// The fate of a message that is not to be admitted now.
    #[inline(never)]
    pub(super) fn screen(
        &mut self,
        peer: PeerId,
        header: &Header,
    ) -> Result<Option<Fate>, Malformed> {
        if peer == self.own_peer {
            return Ok(None);
        }
        if let Some(why) = self.objection(peer, header)? {
            self.drop_message(peer, header, why);
            return Ok(Some(Fate::Done));
        }
        if self.is_barred(peer, header) {
            let (source, router) = (header.source, self.peers[peer].id);
            self.count_dropped(peer, header);
            let text = format_args!(
                "dropped a request that {router} brought: {source} is not on the allow list"
            );
            self.log(Level::Warn, Topic::Drop, Some(source), text);
            return Ok(Some(Fate::Done));
        }
        let now = self.now;
        let mut faults = self.faults.iter_mut();
        match faults.find_map(|fault| fault.hits(header, now).then_some(fault.info.fault.delay)) {
            Some(Some(delay)) => return Ok(Some(Fate::Wait(Wait::Time(self.deadline(delay))))),
            Some(None) => {
                self.drop_message(peer, header, "a fault rule hit it");
                return Ok(Some(Fate::Done));
            }
            None => {}
        }
        if header.source != self.peers[peer].id && !self.is_in_transit(peer, header) {
            self.meet_remote(header.source);
        }
        Ok(None)
    }

    /// A neighbour was judged when it connected, and a response needs a request that was let through.
    fn is_barred(&self, peer: PeerId, header: &Header) -> bool {
        let source = header.source.nid();
        matches!(header.kind, Kind::Put { .. } | Kind::Get { .. })
            && source != self.peers[peer].id.nid()
            && !identity::allows(&self.allow, source)
    }

    fn objection(&self, peer: PeerId, header: &Header) -> Result<Option<&'static str>, Malformed> {
        let from = &self.peers[peer];
        let (own, target, source) = (from.via, header.target.nid(), header.source.nid());
        let is_request = matches!(header.kind, Kind::Put { .. } | Kind::Get { .. });
        let is_forged = || !self.directory.names(from.id).any(|id| id == header.source);
        let is_asymmetric =
            || !self.is_local_net(source.net()) && !self.is_gateway_to(from.id, source.net());
        Ok(if target != own && target.net() == own.net() {
            return Err(Malformed::new(format_args!("a message for {target}")));
        } else if target != own && self.router.routing == Routing::Off {
            Some("this node does not route")
        } else if target == own && source.net() == own.net() && is_forged() {
            Some("its source is not its sender")
        } else if self.parameters.drop_asymmetric && is_asymmetric() {
            Some("it came by an asymmetric route")
        } else if is_request && self.is_swamped(peer) {
            Some("too many responses or events have not been taken")
        } else {
            None
        })
    }
}
