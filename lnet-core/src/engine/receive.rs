//! Takes the messages that an LND brings (Lustre: `lnet_parse`).

use ulnet_memory::{InFlight, Key, RawBytes};

use super::Core;
use super::entries::Match;
use super::records::{Form, Message, Outcome, Place, Purpose, Role};
use crate::entry::{Demand, Extent};
use crate::header::{Header, Kind, WireHandle};
use crate::{Arrival, Eager, Malformed, MessageId, NiId, PeerId, Verdict, ping};

/// The most ACKs and REPLYs that wait for one peer. Its further requests are dropped.
const MAX_RESPONSES_OWED: u32 = 1 << 16;
/// Requests are dropped when the node has this many messages, well short of a full slab.
const MAX_MESSAGES: usize = 1 << 23;
/// Events pile up only while the user blocks on one handle. Requests past this many are dropped.
const MAX_PEER_EVENTS: usize = 1 << 20;

impl Core {
    /// Takes a message that came with its payload, which has the length that the header gives.
    #[inline(always)]
    pub fn receive_eager(
        &mut self,
        arrival: Arrival,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> Result<Eager, Malformed> {
        let peer = arrival.peer;
        if !self.screen(peer, header)? {
            return Ok(Eager::Done);
        }
        if !matches!(header.kind, Kind::Put { address, .. } if address.portal != ping::PORTAL) {
            self.receive_other(peer, header, payload);
            return Ok(Eager::Done);
        }
        match self.match_entry(&demand_of(header)) {
            Match::Taken(entry, extent) => self.store_put(peer, header, entry, extent, payload),
            Match::Refused(why) => self.drop_message(peer, header, why),
            Match::Park => {
                self.park(arrival, header, Some(payload));
                return Ok(Eager::Parked);
            }
        }
        Ok(Eager::Done)
    }

    fn receive_other(&mut self, peer: PeerId, header: &Header, payload: RawBytes<'_>) {
        match header.kind {
            Kind::Put { .. } => self.receive_push(peer, header, payload),
            Kind::Get { .. } => {
                if let Some(reply) = self.answer(peer, header, Place::PeerQueue) {
                    self.respond(reply);
                }
            }
            Kind::Ack {
                handle, accepted, ..
            } => {
                if let Some(slot) = self.awaiting(peer, header, handle, Form::AckedPut, accepted) {
                    self.count_received(peer, &header.kind, 0);
                    self.response_arrived(slot, accepted);
                }
            }
            Kind::Reply { handle } => {
                let len = header.payload_len;
                if let Some(slot) = self.awaiting(peer, header, handle, Form::Get, len) {
                    self.descriptors[slot].memory.write_at(0, payload);
                    self.count_received(peer, &header.kind, len);
                    self.response_arrived(slot, len);
                }
            }
        }
    }

    /// Takes the header of a PUT or REPLY whose payload is still with the sender.
    pub fn receive_offer(
        &mut self,
        arrival: Arrival,
        header: &Header,
    ) -> Result<Verdict, Malformed> {
        let peer = arrival.peer;
        if !matches!(header.kind, Kind::Put { .. } | Kind::Reply { .. }) {
            return Err(Malformed::new("a bulk offer that is no PUT or REPLY"));
        }
        if !self.screen(peer, header)? {
            return Ok(Verdict::Decline);
        }
        match header.kind {
            Kind::Reply { handle } => return Ok(self.offered_reply(peer, header, handle)),
            // A push of more NIDs than a node may have.
            Kind::Put { address, .. } if address.portal == ping::PORTAL => {
                self.receive_push(peer, header, RawBytes::EMPTY);
                return Ok(Verdict::Decline);
            }
            _ => {}
        }
        match self.match_entry(&demand_of(header)) {
            Match::Taken(entry, extent) if extent.len > 0 => {
                let message = self.incoming(peer, header, entry, extent);
                return Ok(Verdict::Accept(MessageId(message)));
            }
            Match::Taken(entry, none) => self.store_put(peer, header, entry, none, RawBytes::EMPTY),
            Match::Refused(why) => self.drop_message(peer, header, why),
            Match::Park => return Ok(Verdict::Parked(self.park(arrival, header, None))),
        }
        Ok(Verdict::Decline)
    }

    /// Takes a GET that the LND will answer by writing the returned message's bytes, which may be
    /// none, straight to the sender's sink. `None` means that nothing matched.
    pub fn receive_direct_get(
        &mut self,
        peer: PeerId,
        header: &Header,
    ) -> Result<Option<MessageId>, Malformed> {
        if !matches!(header.kind, Kind::Get { .. }) {
            return Err(Malformed::new("a sink with a message that is no GET"));
        }
        if !self.screen(peer, header)? {
            return Ok(None);
        }
        let answer = self.answer(peer, header, Place::Serving);
        Ok(answer.map(|answer| MessageId(self.remember(answer))))
    }

    /// Whether the message is for this node, from a sender that may be heard.
    #[inline(always)]
    fn screen(&mut self, peer: PeerId, header: &Header) -> Result<bool, Malformed> {
        let from = &self.peers[peer];
        let usual =
            header.target.nid() == from.via && header.source == from.id && !self.is_swamped(peer);
        match usual || from.ni == NiId::LOOPBACK {
            true => Ok(true),
            false => self.screen_unusual(peer, header),
        }
    }

    /// Whether a request from `peer` would add to a backlog that has reached its limit.
    #[inline]
    fn is_swamped(&self, peer: PeerId) -> bool {
        // An operation has at most two events, so the rest are the peers' doing.
        let own_events = 2 * self.stats.handles as usize;
        self.peers[peer].responses_owed >= MAX_RESPONSES_OWED
            || self.messages.len() >= MAX_MESSAGES
            || self.events.len() >= own_events + MAX_PEER_EVENTS
    }

    #[cold]
    fn screen_unusual(&mut self, peer: PeerId, header: &Header) -> Result<bool, Malformed> {
        let from = &self.peers[peer];
        let (own, target) = (from.via, header.target.nid());
        let is_request = matches!(header.kind, Kind::Put { .. } | Kind::Get { .. });
        let why = if target != own && target.net() == own.net() {
            return Err(Malformed::new(format_args!("a message for {target}")));
        } else if target != own {
            "this node does not route"
        } else if header.source != from.id && header.source.nid().net() == own.net() {
            "its source is not its sender"
        } else if is_request && self.is_swamped(peer) {
            "too many responses or events have not been taken"
        } else {
            return Ok(true);
        };
        self.drop_message(peer, header, why);
        Ok(false)
    }

    #[inline]
    pub(super) fn count_received(&mut self, peer: PeerId, kind: &Kind, stored: u32) {
        self.peers[peer].traffic.received.count(kind);
        self.stats.messages_received += 1;
        self.stats.bytes_received += u64::from(stored);
    }

    /// LNet has no negative reply, so a counter and a log line are all there is.
    #[cold]
    pub(super) fn drop_message(&mut self, peer: PeerId, header: &Header, why: &str) {
        self.peers[peer].traffic.dropped.count(&header.kind);
        self.stats.bytes_dropped += u64::from(header.payload_len);
        self.stats.messages_dropped += 1;
        tracing::debug!(source = %header.source, message = ?header.kind, "dropped: {why}");
    }

    #[inline(always)]
    pub(super) fn store_put(
        &mut self,
        peer: PeerId,
        header: &Header,
        entry: u32,
        extent: Extent,
        payload: RawBytes<'_>,
    ) {
        let bytes = payload.slice(0, extent.len as usize);
        let bytes = bytes.expect("the payload is as long as its header says");
        (self.descriptors[entry].memory).write_at(extent.offset as usize, bytes);
        self.put_ended(peer, header, entry, extent, Ok(()));
    }

    fn incoming(&mut self, peer: PeerId, header: &Header, slot: u32, extent: Extent) -> Key {
        self.remember(Message {
            header: *header,
            role: Role::Incoming,
            place: Place::Serving,
            peer,
            descriptor: Some(slot),
            extent,
        })
    }

    fn offered_reply(&mut self, peer: PeerId, header: &Header, handle: WireHandle) -> Verdict {
        let len = header.payload_len;
        let Some(slot) = self.awaiting(peer, header, handle, Form::Get, len) else {
            return Verdict::Decline;
        };
        if len == 0 {
            self.count_received(peer, &header.kind, 0);
            self.response_arrived(slot, 0);
            return Verdict::Decline;
        }
        let message = self.incoming(peer, header, slot, Extent { offset: 0, len });
        self.descriptors[slot].operation_mut().outcome = Outcome::Arriving(message);
        Verdict::Accept(MessageId(message))
    }

    /// Matches a GET, and returns the message that answers it.
    fn answer(&mut self, peer: PeerId, header: &Header, place: Place) -> Option<Message> {
        let Kind::Get { reply: handle, .. } = header.kind else {
            unreachable!("only GETs are answered");
        };
        let mut demand = demand_of(header);
        if demand.address.portal == ping::PORTAL {
            demand.address.match_bits = self.ping_bits(peer, demand.address.match_bits);
        }
        let (entry, extent) = match self.match_entry(&demand) {
            Match::Taken(entry, extent) => (entry, extent),
            Match::Refused(why) => {
                self.drop_message(peer, header, why);
                return None;
            }
            Match::Park => unreachable!("GETs are never parked"),
        };
        self.count_received(peer, &header.kind, 0);
        Some(Message {
            header: self.header_to(peer, header.source, extent.len, Kind::Reply { handle }),
            role: Role::Answer {
                address: demand.address,
                requested: demand.len,
            },
            place,
            peer,
            descriptor: Some(entry),
            extent,
        })
    }

    /// The operation that waits for this response. If there is none, the response is dropped.
    #[inline]
    fn awaiting(
        &mut self,
        peer: PeerId,
        header: &Header,
        handle: WireHandle,
        form: Form,
        len: u32,
    ) -> Option<u32> {
        let key = Key(handle.object);
        let awaited = handle.node == self.settings.seed
            && self.descriptors.get(key).is_some_and(|descriptor| {
                matches!(&descriptor.purpose, Purpose::Operation(operation)
                    if operation.form == form
                        && operation.outcome == Outcome::Awaited
                        && len <= operation.len
                        && descriptor.failure.is_none())
            });
        if !awaited {
            self.drop_message(peer, header, "no operation waits for it");
        }
        awaited.then_some(key.slot())
    }
}

#[inline]
pub(super) fn demand_of(header: &Header) -> Demand {
    let (address, len, is_put) = match header.kind {
        Kind::Put { address, .. } => (address, header.payload_len, true),
        Kind::Get {
            address, sink_len, ..
        } => (address, sink_len, false),
        Kind::Ack { .. } | Kind::Reply { .. } => unreachable!("responses are not matched"),
    };
    Demand {
        sender: header.source,
        address,
        len,
        is_put,
    }
}
