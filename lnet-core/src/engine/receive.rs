//! Takes the messages that an LND brings (Lustre: `lnet_parse`).

use ulnet_memory::{InFlight, Key, RawBytes};

use super::Core;
use super::entries::Match;
use super::parking::Wait;
use super::records::{Form, Message, Outcome, Place, Purpose, Role};
use crate::entry::{Demand, Extent};
use crate::header::{Header, Kind, WireHandle};
use crate::{Arrival, Eager, Level, Malformed, MessageId, PeerId, Topic, Verdict, ping, seldom};

/// What is to become of a message that has arrived.
pub(super) enum Fate {
    /// It has been used or dropped.
    Done,
    /// Its offered payload is to go to these bytes of this descriptor.
    Fetch(Role, u32, Extent),
    Wait(Wait),
}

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
        if self.is_usual(peer, header)
            && matches!(header.kind, Kind::Put { address, .. } if address.portal != ping::PORTAL)
            && let Some((entry, extent)) = self.take_first_entry(&self.demand_of(peer, header))
        {
            self.store_put(peer, header, entry, extent, payload);
            return Ok(Eager::Done);
        }
        seldom();
        // A copy, so that the usual case need not have the header in memory.
        self.receive_any_eager(arrival, &{ *header }, payload)
    }

    #[inline(never)]
    fn receive_any_eager(
        &mut self,
        arrival: Arrival,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> Result<Eager, Malformed> {
        let Fate::Wait(wait) = self.judge(arrival.peer, header, Some(payload))? else {
            return Ok(Eager::Done);
        };
        self.park(arrival, header, Some(payload), wait);
        Ok(Eager::Parked)
    }

    /// Takes the header of a PUT or REPLY whose payload is still with the sender.
    pub fn receive_offer(
        &mut self,
        arrival: Arrival,
        header: &Header,
    ) -> Result<Verdict, Malformed> {
        if !matches!(header.kind, Kind::Put { .. } | Kind::Reply { .. }) {
            return Err(Malformed::new("a bulk offer that is no PUT or REPLY"));
        }
        Ok(match self.judge(arrival.peer, header, None)? {
            Fate::Done => Verdict::Decline,
            Fate::Wait(wait) => Verdict::Parked(self.park(arrival, header, None, wait)),
            Fate::Fetch(role, descriptor, extent) => {
                let message = Message::new(*header, Role::Incoming, Place::Serving, arrival.peer);
                let key = self.remember(message);
                self.begin_fetch(key, role, descriptor, extent);
                Verdict::Accept(MessageId(key))
            }
        })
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
        // There is no way to park it, so a delay does not apply.
        if !self.is_usual(peer, header) && matches!(self.screen(peer, header)?, Some(Fate::Done)) {
            return Ok(None);
        }
        if self.is_in_transit(peer, header) {
            self.drop_in_transit(peer, header, "a GET with a sink cannot be routed");
            return Ok(None);
        }
        let answer = self.answer(peer, header, Place::Serving);
        Ok(answer.map(|answer| MessageId(self.remember(answer))))
    }

    #[inline(always)]
    fn judge(
        &mut self,
        peer: PeerId,
        header: &Header,
        payload: Option<RawBytes<'_>>,
    ) -> Result<Fate, Malformed> {
        if !self.is_usual(peer, header)
            && let Some(fate) = self.screen(peer, header)?
        {
            return Ok(fate);
        }
        Ok(self.admit_message(peer, header, payload))
    }

    /// Takes a message that has been screened, with its payload unless that is only offered.
    pub(super) fn admit_message(
        &mut self,
        peer: PeerId,
        header: &Header,
        payload: Option<RawBytes<'_>>,
    ) -> Fate {
        if self.is_in_transit(peer, header) {
            return self.admit_transit(peer, header, payload);
        }
        match header.kind {
            // An offered one has more NIDs than a node may have.
            Kind::Put { address, .. } if address.portal == ping::PORTAL => {
                self.receive_push(peer, header, payload.unwrap_or(RawBytes::EMPTY));
            }
            Kind::Put { .. } => return self.admit_put(peer, header, payload),
            Kind::Reply { handle } => return self.admit_reply(peer, header, handle, payload),
            Kind::Get { .. } => {
                if let Some(reply) = self.answer(peer, header, Place::PeerQueue) {
                    self.respond(reply);
                }
            }
            Kind::Ack {
                handle, accepted, ..
            } => match self.awaiting(handle, Form::AckedPut, accepted) {
                Some((slot, Outcome::Awaited)) => {
                    self.count_received(peer, &header.kind, 0);
                    self.response_arrived(slot, accepted);
                }
                _ => self.drop_message(peer, header, UNAWAITED),
            },
        }
        Fate::Done
    }

    fn admit_put(&mut self, peer: PeerId, header: &Header, payload: Option<RawBytes<'_>>) -> Fate {
        let found = self.match_entry(&self.demand_of(peer, header));
        if !matches!(found, Match::Taken(..))
            && let Some(old) = self.repeated_transfer(peer, header)
        {
            return Fate::Wait(self.await_transfer(old));
        }
        match (found, payload) {
            (Match::Taken(entry, extent), None) if extent.len > 0 => {
                if !self.descriptors[entry].entry().rules.is_inbox {
                    return Fate::Fetch(Role::Incoming, entry, extent);
                }
                self.drop_message(peer, header, "an inbox fetches no payload");
            }
            (Match::Taken(entry, extent), _) => {
                let payload = payload.unwrap_or(RawBytes::EMPTY);
                self.store_put(peer, header, entry, extent, payload);
            }
            (Match::Nothing, _) => {
                self.drop_message(peer, header, UNMATCHED);
                self.bounce(peer, header, payload.unwrap_or(RawBytes::EMPTY));
            }
            (Match::Refused(why), _) => self.drop_message(peer, header, why),
            (Match::Park, _) if self.has_parked_its_share(peer) => {
                self.drop_message(peer, header, "too many of this neighbour's PUTs are parked");
            }
            (Match::Park, _) => return Fate::Wait(Wait::Entry),
        }
        Fate::Done
    }

    fn admit_reply(
        &mut self,
        peer: PeerId,
        header: &Header,
        handle: WireHandle,
        payload: Option<RawBytes<'_>>,
    ) -> Fate {
        let len = header.payload_len;
        match (self.awaiting(handle, Form::Get, len), payload) {
            (Some((slot, Outcome::Awaited)), None) if len > 0 => {
                return Fate::Fetch(Role::Incoming, slot, Extent { offset: 0, len });
            }
            (Some((slot, Outcome::Awaited)), _) => {
                let payload = payload.unwrap_or(RawBytes::EMPTY);
                self.descriptors[slot].memory.write_at(0, payload);
                self.count_received(peer, &header.kind, len);
                self.response_arrived(slot, len);
            }
            (Some((_, Outcome::Arriving(old))), _)
                if self.repeated_transfer(peer, header) == Some(old) =>
            {
                return Fate::Wait(self.await_transfer(old));
            }
            _ if self.pass_on_response(peer, (header, handle), payload) => {}
            _ => self.drop_message(peer, header, UNAWAITED),
        }
        Fate::Done
    }

    #[inline(always)]
    pub(super) fn count_received(&mut self, peer: PeerId, kind: &Kind, stored: u32) {
        self.peers[peer].traffic.count_received(kind, stored);
        self.stats.messages_received += 1;
        self.stats.bytes_received += u64::from(stored);
    }

    pub(super) fn count_dropped(&mut self, peer: PeerId, header: &Header) {
        self.peers[peer].traffic.dropped.count(&header.kind);
        self.stats.bytes_dropped += u64::from(header.payload_len);
        self.stats.messages_dropped += 1;
    }

    /// LNet has no negative reply, so a counter and a log line are all there is.
    #[cold]
    pub(super) fn drop_message(&mut self, peer: PeerId, header: &Header, why: &str) {
        self.count_dropped(peer, header);
        let (source, kind) = (header.source, header.kind);
        let text = format_args!("dropped {kind:?} from {source}: {why}");
        self.log(Level::Debug, Topic::Drop, Some(source), text);
    }

    #[inline(always)]
    fn store_put(
        &mut self,
        peer: PeerId,
        header: &Header,
        entry: u32,
        extent: Extent,
        payload: RawBytes<'_>,
    ) {
        if self.descriptors[entry].entry().rules.is_inbox {
            return self.store_in_inbox(peer, header, entry, payload);
        }
        let bytes = payload.slice(0, extent.len as usize);
        let bytes = bytes.expect("the payload is as long as its header says");
        (self.descriptors[entry].memory).write_at(extent.offset as usize, bytes);
        self.put_ended(peer, header, entry, extent, Ok(()));
    }

    /// Matches a GET, and returns the message that answers it.
    fn answer(&mut self, peer: PeerId, header: &Header, place: Place) -> Option<Message> {
        let Kind::Get { reply: handle, .. } = header.kind else {
            unreachable!("only GETs are answered");
        };
        let mut demand = self.demand_of(peer, header);
        let address = &mut demand.address;
        if address.portal == ping::PORTAL {
            address.match_bits = self.ping_bits(peer, header.source, address.match_bits);
        }
        let (entry, extent) = match self.match_entry(&demand) {
            Match::Taken(entry, extent) => (entry, extent),
            Match::Nothing => {
                self.drop_message(peer, header, UNMATCHED);
                return None;
            }
            Match::Refused(why) => {
                self.drop_message(peer, header, why);
                return None;
            }
            Match::Park => unreachable!("GETs are never parked"),
        };
        self.count_received(peer, &header.kind, 0);
        let (peer, target) = match place {
            Place::Serving => (peer, header.source),
            _ => self.way_back(peer, header.source),
        };
        let header = self.header_to(peer, target, extent.len, Kind::Reply { handle });
        let role = Role::Answer {
            address: demand.address,
            requested: demand.len,
        };
        Some(Message {
            descriptor: Some(entry),
            extent,
            ..Message::new(header, role, place, peer)
        })
    }

    /// The operation that a response is for, and how far that has come.
    #[inline]
    fn awaiting(&self, handle: WireHandle, form: Form, len: u32) -> Option<(u32, Outcome)> {
        let key = Key(handle.object);
        let descriptor = self.descriptors.get(key)?;
        let Purpose::Operation(operation) = &descriptor.purpose else {
            return None;
        };
        let fits = handle.node == self.settings.seed
            && operation.form == form
            && len <= operation.len
            && descriptor.failure.is_none();
        fits.then_some((key.slot(), operation.outcome))
    }

    #[inline(always)]
    pub(super) fn demand_of(&self, peer: PeerId, header: &Header) -> Demand {
        let (address, len, is_put) = match header.kind {
            Kind::Put { address, .. } => (address, header.payload_len, true),
            Kind::Get {
                address, sink_len, ..
            } => (address, sink_len, false),
            Kind::Ack { .. } | Kind::Reply { .. } => unreachable!("responses are not matched"),
        };
        Demand {
            sender: self.sender_name(peer, header.source),
            address,
            len,
            is_put,
        }
    }
}

const UNMATCHED: &str = "no entry matches";
const UNAWAITED: &str = "no operation waits for it";
