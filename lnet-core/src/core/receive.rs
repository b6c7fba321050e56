//! Attaches entries, and takes the messages that an LND brings (Lustre: `lnet_parse`).

use ulnet_memory::{InFlight, Key, Memory, RawBytes};
use ulnet_router::hops;

use super::Core;
use crate::delegated::Asked;
use crate::entry::{Extent, MatchInfo};
use crate::header::{Header, Kind, WireHandle};
use crate::matching::Match;
use crate::md::{Md, Purpose, store};
use crate::message::{Message, Place, Role};
use crate::operation::{Form, Outcome};
use crate::parked::Wait;
use crate::peer::Peers;
use crate::screen::{self, Conditions};
use crate::{
    Entry, Envelope, Error, Handle, Level, Malformed, Matched, PeerId, ProcessId, PutRun, QueueId,
    Refused, Routing, Time, Topic, ping,
};

/// The most ACKs and REPLYs that wait for one peer. Its further requests are dropped.
const MAX_RESPONSES_OWED: u32 = 1 << 16;
/// Requests are dropped when the node has this many messages, well short of a full slab.
const MAX_MESSAGES: usize = 1 << 23;
/// Events pile up only while the user blocks on one handle. Requests past this many are dropped.
const MAX_PEER_EVENTS: usize = 1 << 20;

const UNMATCHED: &str = "no entry matches";
const TOO_LONG: &str = "it does not fit its entry";
const UNAWAITED: &str = "no operation waits for it";

/// The neighbour that brought a message, and what events call its original sender.
pub(super) type Sender = (PeerId, ProcessId);

/// What is to become of a message that has arrived.
pub(super) enum Disposition {
    /// It has been used or dropped.
    Done,
    /// Its offered payload is to go to these bytes of this MD.
    Fetch(Role, u32, Extent),
    Wait(Wait),
}

impl Core {
    /// Lets peers reach `memory`.
    #[inline]
    pub fn attach(&mut self, entry: Entry, memory: Memory) -> Result<Handle, Refused> {
        let len = match self.admit_entry(&entry, &memory) {
            Ok(len) => len,
            Err(error) => return Err(Refused { error, memory }),
        };
        if let Some(owner) = self.owner_of_source(entry.source) {
            return self.delegate(owner, Asked::Attach(entry), memory);
        }
        let source = (entry.fail_with_source).then(|| self.path_to_watch(entry.source));
        let source = match source.transpose() {
            Ok(source) => source,
            Err(error) => return Err(Refused { error, memory }),
        };
        let key = self.matching.attach(&mut self.mds, entry, (memory, len));
        if let Some(timeout) = entry.timeout {
            self.mds
                .set_deadline(key.slot(), self.clock.deadline(timeout));
        }
        if let Some(peer) = source {
            self.depend(key.slot(), peer);
        }
        if self.parked.on_portals() > 0 {
            self.offer_parked(key.slot());
        }
        if entry.is_inbox {
            self.readmit_handed();
        }
        Ok(Handle(key))
    }

    #[inline]
    fn admit_entry(&self, entry: &Entry, memory: &Memory) -> Result<u32, Error> {
        self.check_open()?;
        let len = (self.mds).admit(memory, &self.pool, (u32::MAX as usize, "an entry"))?;
        entry.check(len)?;
        self.events.check(entry.queue).map(|()| len)
    }
}

/// Whether a message is heard at all.
impl Core {
    /// Whether a message is for this node, from its neighbour, with no rule or limit against it.
    #[inline(always)]
    pub(super) fn is_usual(&self, peer: PeerId, header: &Header) -> bool {
        let from = &self.peers[peer];
        header.target.nid() == from.via
            && header.source == from.id
            && !self.screen.has_faults()
            && !self.is_swamped(peer)
    }

    /// Whether a request from `peer` would add to a backlog that has reached its limit.
    #[inline(always)]
    fn is_swamped(&self, peer: PeerId) -> bool {
        // An operation has at most two events, so the rest are the peers' doing.
        let own_events = || 2 * self.mds.handles() as usize;
        self.peers[peer].sends_owed >= MAX_RESPONSES_OWED
            || self.messages.len() >= MAX_MESSAGES
            || (self.events.len().checked_sub(MAX_PEER_EVENTS))
                .is_some_and(|over| over >= own_events())
    }

    /// Whether a message is for another node.
    #[inline(always)]
    pub(super) fn is_in_transit(&self, peer: PeerId, header: &Header) -> bool {
        header.target.nid() != self.peers[peer].via
            && peer != Peers::OWN
            && !(self.topology.interfaces).has_name(hops::split(header.target).0)
    }

    /// Drops or delays a message that is not [usual](Self::is_usual), or returns `None` to admit it.
    #[inline(never)]
    pub(super) fn screen(
        &mut self,
        peer: PeerId,
        header: &Header,
    ) -> Result<Option<Disposition>, Malformed> {
        if peer == Peers::OWN {
            return Ok(None);
        }
        let conditions = Conditions {
            is_router: self.forwarder.routing() != Routing::Off,
            drops_asymmetric: self.parameters.drop_asymmetric,
            is_swamped: self.is_swamped(peer),
        };
        let (from, source) = (&self.peers[peer], header.source);
        if let Some(why) = screen::objection(from, header, &self.topology, conditions)? {
            return Ok(Some(self.drop_message(peer, header, why)));
        }
        let neighbour = from.id;
        if self.screen.bars(from, header) {
            self.count_dropped(peer, header);
            let text = format_args!(
                "dropped a request that {neighbour} brought: {source} is not on the allow list"
            );
            self.warn(Topic::Drop, Some(source), text);
            return Ok(Some(Disposition::Done));
        }
        let hit = self.screen.hit(header, from.via, self.clock.now);
        if source.nid().net() != neighbour.nid().net() {
            self.note_routed(peer);
        }
        if hit.is_none() && source != neighbour && !self.is_in_transit(peer, header) {
            self.discovery
                .meet_remote(source, &self.topology, &mut self.clock);
        }
        Ok(hit.map(|delay| match delay {
            Some(delay) => Disposition::Wait(Wait::Time(self.clock.deadline(delay))),
            None => self.drop_message(peer, header, "a fault rule hit it"),
        }))
    }
}

/// Taking a message.
impl Core {
    /// The entry of a usual PUT, if it needs no alias. Nothing is changed.
    #[inline(always)]
    pub(super) fn match_usual_put(&mut self, peer: PeerId, header: &Header) -> Option<Matched> {
        let is_put =
            matches!(header.kind, Kind::Put { address, .. } if address.portal != ping::PORTAL);
        if !(is_put && self.is_usual(peer, header)) {
            return None;
        }
        let info = MatchInfo::of(header, self.peers.derived(peer, &self.topology).name());
        let slot = self.matching.find_first(&self.mds, &info)?;
        Some(Matched { peer, slot, info })
    }

    /// `None` unless the entry's events go to the node's own queue.
    #[inline(always)]
    pub(super) fn start_run(
        &mut self,
        Matched { peer, slot, info }: Matched,
    ) -> Option<PutRun<'_>> {
        let (handle, peer) = (self.mds.handle(slot), &mut self.peers[peer]);
        let Md {
            purpose: Purpose::Entry(entry),
            memory,
            queue: QueueId::NODE,
            ..
        } = &mut self.mds[slot]
        else {
            return None;
        };
        Some(PutRun {
            sender: info.sender,
            via: peer.via,
            portal_and_bits: (info.address.portal, info.address.match_bits),
            handle,
            entry,
            memory,
            events: &mut self.events.main,
            traffic: &mut peer.traffic,
            stats: &mut self.stats,
            stored: (0, 0),
        })
    }

    /// Returns `false`, with nothing changed, if the entry is too short, or is a full inbox.
    #[inline(always)]
    pub(super) fn store_matched(
        &mut self,
        found: Matched,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> bool {
        let taken = (self.matching).take_from(&mut self.mds, found.slot, &found.info, &self.clock);
        let Some(extent) = taken else {
            return false;
        };
        self.store_put(
            (found.peer, found.info.sender),
            header,
            (found.slot, extent),
            payload,
        )
    }

    /// Screens and admits a message, with its payload unless that is only offered.
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        peer: PeerId,
        header: &Header,
        payload: Option<RawBytes<'_>>,
    ) -> Result<Disposition, Malformed> {
        if !self.is_usual(peer, header)
            && let Some(disposition) = self.screen(peer, header)?
        {
            return Ok(disposition);
        }
        Ok(self.admit_message(peer, header, payload))
    }

    pub(super) fn admit_message(
        &mut self,
        peer: PeerId,
        header: &Header,
        payload: Option<RawBytes<'_>>,
    ) -> Disposition {
        if self.is_in_transit(peer, header) {
            return self.admit_transit(peer, header, payload);
        }
        match header.kind {
            // A push too long for an IMMEDIATE lists more NIDs than a node may have, so it is not fetched.
            Kind::Put { address, .. } if address.portal == ping::PORTAL => {
                self.receive_push(peer, header, payload.unwrap_or(RawBytes::EMPTY));
            }
            Kind::Put { .. } => return self.admit_put(peer, header, payload),
            Kind::Reply { handle } => return self.admit_reply(peer, header, handle, payload),
            Kind::Get { .. } => {
                if let Some(reply) = self.answer_get(peer, header, Place::PeerQueue) {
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
                _ => return self.drop_message(peer, header, UNAWAITED),
            },
        }
        Disposition::Done
    }

    fn admit_put(
        &mut self,
        peer: PeerId,
        header: &Header,
        payload: Option<RawBytes<'_>>,
    ) -> Disposition {
        let info = self.match_info(peer, header);
        let found = (self.matching).take(&mut self.mds, &info, &self.topology, &self.clock);
        if !matches!(found, Match::Taken(..))
            && let Some(old) = self.repeated_transfer(peer, header)
        {
            return Disposition::Wait(self.await_transfer(old));
        }
        let why = match found {
            Match::Taken(entry, extent) if payload.is_some() || extent.len == 0 => {
                let payload = payload.unwrap_or(RawBytes::EMPTY);
                if self.store_put((peer, info.sender), header, (entry, extent), payload) {
                    return Disposition::Done;
                }
                // Every LND holds the sender back, so no limit is needed.
                return Disposition::Wait(Wait::Entry);
            }
            Match::Taken(entry, _) if self.mds[entry].entry().rules.is_inbox => {
                "an inbox fetches no payload"
            }
            Match::Taken(entry, extent) => {
                return Disposition::Fetch(Role::Receive, entry, extent);
            }
            Match::TooLong => TOO_LONG,
            Match::NotYet => match self.parking_refusal(peer) {
                Some(why) => why,
                None => return Disposition::Wait(Wait::Entry),
            },
            Match::Nothing => {
                if let Some(handed) = payload.and_then(|all| self.hand_off_put(peer, header, all)) {
                    return handed;
                }
                self.drop_message(peer, header, UNMATCHED);
                self.bounce(peer, header, payload.unwrap_or(RawBytes::EMPTY));
                return Disposition::Done;
            }
        };
        self.drop_message(peer, header, why)
    }

    #[inline]
    pub(super) fn parking_refusal(&self, peer: PeerId) -> Option<&'static str> {
        (self.parked).refusal((peer != Peers::OWN).then_some(&self.peers[peer].parked))
    }

    /// Returns `false` if the entry is a full inbox.
    #[inline(always)]
    fn store_put(
        &mut self,
        from: Sender,
        header: &Header,
        (entry, extent): (u32, Extent),
        payload: RawBytes<'_>,
    ) -> bool {
        let md = &mut self.mds[entry];
        if md.entry().rules.is_inbox {
            return self.store_in_inbox(from, header, entry, payload);
        }
        store(&mut md.memory, extent, payload);
        self.put_ended(from, header, (entry, extent), Ok(()));
        true
    }

    #[inline(always)]
    fn store_in_inbox(
        &mut self,
        (peer, sender): Sender,
        header: &Header,
        entry: u32,
        payload: RawBytes<'_>,
    ) -> bool {
        let rules = &self.mds[entry].entry().rules;
        let envelope = Envelope {
            peer: sender,
            via: self.peers[peer].via,
            token: rules.token,
            header_data: header.put_fields().2,
        };
        let is_stored = self.events.push_message(rules.queue, envelope, payload);
        if is_stored {
            self.put_stored(peer, header, entry, header.payload_len);
        }
        is_stored
    }

    /// Counts a PUT of which an entry has `len` bytes, and sends its ACK.
    #[inline(always)]
    pub(super) fn put_stored(&mut self, peer: PeerId, header: &Header, entry: u32, len: u32) {
        self.count_received(peer, &header.kind, len);
        if let Some(ack) = header.ack(len)
            && self.mds[entry].entry().rules.acks
        {
            self.respond_bare(peer, header.source, ack);
        }
    }

    /// [Bounces](crate::bounce) a PUT that matched nothing, if it is an RPC's.
    #[cold]
    fn bounce(&mut self, peer: PeerId, header: &Header, payload: RawBytes<'_>) {
        // Another worker may have taken the sender's earlier messages.
        let (to, inboxes) = (header.put_fields().0, self.matching.inboxes.as_ref());
        let not_before = || {
            inboxes.map_or(Time(0), |(all, _)| {
                all.vacant_since(to.portal, to.match_bits)
            })
        };
        if let Some(kind) =
            (self.matching.vacancies).bounce(header, payload, self.clock.now, not_before)
        {
            self.respond_bare(peer, header.source, kind);
        }
    }

    fn admit_reply(
        &mut self,
        peer: PeerId,
        header: &Header,
        handle: WireHandle,
        payload: Option<RawBytes<'_>>,
    ) -> Disposition {
        let len = header.payload_len;
        match (self.awaiting(handle, Form::Get, len), payload) {
            (Some((slot, Outcome::Awaited)), None) if len > 0 => {
                Disposition::Fetch(Role::Receive, slot, Extent { offset: 0, len })
            }
            (Some((slot, Outcome::Awaited)), _) => {
                (self.mds[slot].memory).write_at(0, payload.unwrap_or(RawBytes::EMPTY));
                self.count_received(peer, &header.kind, len);
                self.response_arrived(slot, len);
                Disposition::Done
            }
            (Some((_, Outcome::Arriving(old))), _)
                if self.repeated_transfer(peer, header) == Some(old) =>
            {
                Disposition::Wait(self.await_transfer(old))
            }
            (_, Some(payload)) if self.hand_off_reply(peer, header, handle.node, payload) => {
                Disposition::Done
            }
            _ => self.drop_message(peer, header, UNAWAITED),
        }
    }

    #[inline]
    fn awaiting(&self, handle: WireHandle, form: Form, len: u32) -> Option<(u32, Outcome)> {
        (self.mds.awaiting(Key(handle.object), form, len)).filter(|_| handle.node == self.seed)
    }

    /// Matches a GET, and returns the message that answers it.
    pub(super) fn answer_get(
        &mut self,
        peer: PeerId,
        header: &Header,
        place: Place,
    ) -> Option<Message> {
        let Kind::Get { reply: handle, .. } = header.kind else {
            unreachable!("only GETs are answered");
        };
        let mut info = self.match_info(peer, header);
        if info.address.portal == ping::PORTAL {
            info.address.match_bits = self.ping_bits(peer, header.source, info.address.match_bits);
        }
        let found = (self.matching).take(&mut self.mds, &info, &self.topology, &self.clock);
        let Match::Taken(entry, extent) = found else {
            let is_too_long = matches!(found, Match::TooLong);
            self.drop_message(peer, header, if is_too_long { TOO_LONG } else { UNMATCHED });
            return None;
        };
        self.count_received(peer, &header.kind, 0);
        let to = match place {
            Place::Serving => (peer, header.source),
            _ => self.path_back(peer, header.source),
        };
        let header = self.header_to(to, extent.len, Kind::Reply { handle });
        let role = Role::Answer {
            address: info.address,
            requested: info.len,
        };
        Some(Message {
            md: Some(entry),
            extent,
            ..Message::new(header, role, place, to.0)
        })
    }

    #[inline(always)]
    pub(super) fn match_info(&self, peer: PeerId, header: &Header) -> MatchInfo {
        MatchInfo::of(header, self.sender_name(peer, header.source))
    }

    #[inline(always)]
    pub(super) fn sender_name(&self, peer: PeerId, source: ProcessId) -> ProcessId {
        self.peers.sender_name(peer, source, &self.topology)
    }

    #[inline(always)]
    pub(super) fn count_received(&mut self, peer: PeerId, kind: &Kind, stored: u32) {
        self.peers[peer].traffic.count_received(kind, stored);
        self.stats.count_received(stored);
    }

    fn count_dropped(&mut self, peer: PeerId, header: &Header) {
        self.peers[peer].traffic.dropped.count(&header.kind);
        self.stats.bytes_dropped += u64::from(header.payload_len);
        self.stats.messages_dropped += 1;
    }

    /// LNet has no negative reply, so a counter and a log line are all there is.
    #[cold]
    pub(super) fn drop_message(&mut self, peer: PeerId, header: &Header, why: &str) -> Disposition {
        self.count_dropped(peer, header);
        let (source, kind) = (header.source, header.kind);
        let text = format_args!("dropped {kind:?} from {source}: {why}");
        self.log(Level::Debug, Topic::Drop, Some(source), text);
        Disposition::Done
    }
}
