//! Forwards messages between networks (Lustre: `lnet_parse_forward_locked`).
//!
//! The router crate's [`Forwarder`] says when a message may have a buffer. Its payload is received into
//! that buffer, and sent on from the same one.

use ulnet_memory::{Buffer, InFlight, RawBytes};
use ulnet_router::{
    Admission, Class, Drain, Forwarder, Holder, NetWatch, Quota, Shortage, Transit, WaitQueue,
    WaitReason, hops,
};

use super::Core;
use super::receive::Disposition;
use super::send::Destination;
use crate::entry::Extent;
use crate::header::{Header, Kind};
use crate::message::{Message, Place, Role};
use crate::parked::Wait;
use crate::peer::Path;
use crate::selection::Criteria;
use crate::{Error, ErrorKind, PeerId, RouterInfo, Routing, Stage, Stall, Topic, error};

fn transit_of(sender: PeerId, header: &Header) -> Transit {
    Transit::new(sender.0, header.target, header.payload_len)
}

impl Core {
    /// Starts or stops forwarding, and tells peers.
    pub fn set_routing(&mut self, routing: Routing) {
        let starts_draining =
            (self.forwarder.routing(), routing) == (Routing::On, Routing::Draining);
        if self.forwarder.set_routing(routing) {
            let servers = (self.peers.neighbours())
                .filter(|(_, peer)| starts_draining && peer.is_server)
                .map(|(_, peer)| self.topology.name_of(peer.id));
            self.drain = Drain::start(servers.collect(), self.clock.now);
            for ni in self.topology.interfaces.ids().to_vec() {
                self.topology.interfaces[ni].is_watched = routing != Routing::Off;
            }
            self.note_own_change();
            self.watch_networks_by(self.clock.now);
        }
    }

    /// What has been forwarded, and the state of the buffers.
    pub fn router(&self) -> RouterInfo {
        let mut info = self.forwarder.info();
        info.servers_untold = self.drain.untold().len() as u64;
        info
    }

    pub(super) fn review_drain(&mut self) {
        if self.drain.untold().is_empty() {
            return;
        }
        let info = self.forwarder.info();
        match (self.drain).review(info.messages_forwarded, info.in_transit > 0, self.clock.now) {
            Some(due) => self.clock.wake_at(due),
            None => self.note_own_change(),
        }
    }

    /// Takes in a message for another node, if it can have a buffer.
    pub(super) fn admit_transit(
        &mut self,
        sender: PeerId,
        header: &Header,
        payload: Option<RawBytes<'_>>,
    ) -> Disposition {
        let mut transit = transit_of(sender, header);
        if let Some(why) = self.refusal(header, &transit) {
            return self.drop_in_transit(sender, header, &why);
        }
        let quota = self.quota(sender, header);
        match self.forwarder.admit(&transit, quota, self.clock.now) {
            Admission::Drop => return self.drop_in_transit(sender, header, Forwarder::STALLED),
            Admission::Wait(reason) => return Disposition::Wait(Wait::Router(reason)),
            Admission::Buffer => {}
        }
        if payload.is_none() && transit.class != Class::Tiny {
            let buffer = self
                .take_router_buffer(&mut transit, quota)
                .expect("only tiny buffers have no memory");
            let len = header.payload_len;
            return Disposition::Fetch(
                Role::RouterReceive(transit),
                buffer,
                Extent { offset: 0, len },
            );
        }
        let to = match self.choose(&self.onward_criteria(&transit)) {
            Ok(to) => to,
            Err(cause) => return self.drop_in_transit(sender, header, &cause.to_string()),
        };
        let buffer = self.take_router_buffer(&mut transit, quota);
        if let (Some(slot), Some(payload)) = (buffer, payload) {
            self.mds[slot].memory.write_at(0, payload);
        }
        self.send_onward(header, &transit, buffer, to);
        Disposition::Done
    }

    /// What can be known against a message before its payload is fetched.
    fn refusal(&self, header: &Header, transit: &Transit) -> Option<String> {
        let (target, interfaces) = (transit.target, &self.topology.interfaces);
        if !target.is_exact() || interfaces.is_own(target) {
            Some("it names no other node".into())
        } else if header.source.nid().is_large() != target.nid().is_large() {
            Some("a message cannot pass between IPv4 and IPv6".into())
        } else if !self.forwarder.has_memory(transit.class) {
            Some("there is no memory for a router buffer".into())
        } else if interfaces.reach(target.nid()) {
            None
        } else if transit.hops == hops::MAX {
            let (routers, net) = (hops::MAX + 1, target.nid().net());
            Some(format!(
                "{routers} routers have had it: the routes to {net} form a loop"
            ))
        } else {
            let best = self.selector().best(&self.onward_criteria(transit));
            best.err().map(|cause| cause.to_string())
        }
    }

    fn quota(&self, sender: PeerId, header: &Header) -> Quota {
        (self.topology).quota(&self.peers[sender], header, self.parameters.buffer_credits)
    }

    /// Puts a parked message in the forwarder's queue.
    pub(super) fn await_router_buffer(&mut self, slot: u32, reason: WaitReason) {
        let Message { header, peer, .. } = self.messages[slot];
        let (transit, quota) = (transit_of(peer, &header), self.quota(peer, &header));
        self.forwarder
            .wait(slot, transit, quota, reason, self.clock.now);
        self.clock.wake_at(self.forwarder.next_review());
        self.needs_memory |= reason == WaitReason::Buffer;
    }

    pub(super) fn count_router_wait(&mut self, slot: u32) {
        let reason = match self.forwarder.count_wait(slot) {
            None => return,
            Some(Shortage::SenderCredits) => Stall::RouterCredit,
            Some(Shortage::Destination) => Stall::RouterShare,
            Some(Shortage::Pool(Class::Tiny)) => Stall::TinyBuffer,
            Some(Shortage::Pool(Class::Small)) => Stall::SmallBuffer,
            Some(Shortage::Pool(Class::Large)) => Stall::LargeBuffer,
        };
        let sender = self.messages[slot].peer;
        self.stall(sender, reason);
    }

    fn take_router_buffer(&mut self, transit: &mut Transit, quota: Quota) -> Option<u32> {
        self.peers.hold(PeerId(transit.sender));
        let buffer = self.forwarder.take_buffer(transit, quota, self.clock.now);
        let traffic = &mut self.peers[PeerId(transit.sender)].traffic;
        let held = self.forwarder.held_by(transit.sender);
        traffic.peak_router_buffers = traffic.peak_router_buffers.max(held);
        self.clock.wake_at(self.forwarder.next_review());
        buffer
    }

    pub(super) fn onward_criteria(&self, transit: &Transit) -> Criteria {
        let sender = self.peers.derived(PeerId(transit.sender), &self.topology);
        Criteria {
            came_from: Some(sender.name()),
            ..Criteria::to(transit.target)
        }
    }

    pub(super) fn onward_header(
        &self,
        header: &Header,
        transit: &Transit,
        (hop, target): Destination,
    ) -> Header {
        let hop = self.peers[hop].id;
        let counts_hops = || {
            self.topology
                .gateway_report(hop)
                .is_some_and(|one| one.counts_hops)
        };
        let target = if hop != target && counts_hops() {
            hops::stamp(target, (transit.hops + 1).min(hops::MAX))
        } else {
            target
        };
        Header { target, ..*header }
    }

    fn send_onward(
        &mut self,
        header: &Header,
        transit: &Transit,
        buffer: Option<u32>,
        to: Destination,
    ) {
        let sender = &mut self.peers[PeerId(transit.sender)];
        (sender.traffic).count_received(&header.kind, header.payload_len);
        sender.is_server |=
            matches!(header.kind, Kind::Put { address, .. } if Drain::is_reply(address.portal));
        let Path { ni, hop } = self.peers[to.0].path();
        (self.topology.interfaces[ni].net_watch).note_forward(hop, header.payload_len);
        self.watch_networks_by(self.clock.now + NetWatch::REVIEW);
        let header = self.onward_header(header, transit, to);
        let onward = Message::passing_on(header, Role::Forward(*transit), to.0, buffer);
        self.respond(onward);
    }

    /// A payload is in its router buffer, or has failed to arrive.
    pub(super) fn router_receive_ended(
        &mut self,
        message: &Message,
        mut transit: Transit,
        result: Result<(), Error>,
    ) {
        self.forwarder.note_arrived(&mut transit);
        let transit = &transit;
        match result.and_then(|()| self.choose(&self.onward_criteria(transit))) {
            Ok(to) => self.send_onward(&message.header, transit, message.md, to),
            Err(cause) => {
                self.drop_in_transit(PeerId(transit.sender), &message.header, &cause.to_string());
                self.release_router_buffer(transit, message.md);
            }
        }
    }

    /// The next hop has a message, or it is lost.
    pub(super) fn forward_ended(
        &mut self,
        message: &Message,
        transit: &Transit,
        result: Result<(), Error>,
    ) {
        let watch = &mut self.topology.interfaces[self.peers[message.peer].ni].net_watch;
        watch.note_ended(message.header.payload_len, result.is_ok());
        if let Err(cause) = result {
            (self.peers[message.peer].traffic.undelivered).count(&message.header.kind);
            let why = cause.to_string();
            self.drop_in_transit(PeerId(transit.sender), &message.header, &why);
            if matches!(cause.kind(), ErrorKind::Unreachable | ErrorKind::TimedOut) {
                self.forwarder.note_down(transit.target, self.clock.now);
            }
            // Each would hold its sender's credit through a connection attempt of its own.
            while cause.kind() == ErrorKind::Unreachable
                && let Some(slot) = self.forwarder.next_for(transit)
            {
                self.decide_parked(slot, |core, peer, header, _| {
                    core.drop_in_transit(peer, header, &why)
                });
            }
        } else {
            let (next_hop, len) = (message.peer.0, message.header.payload_len);
            self.forwarder
                .note_forwarded(transit, next_hop, len, self.clock.now);
        }
        self.release_router_buffer(transit, message.md);
    }

    fn release_router_buffer(&mut self, transit: &Transit, buffer: Option<u32>) {
        // A device may still write to one that it would not let go of.
        let queues = (self.forwarder).release(transit, buffer.filter(|&slot| !self.mds[slot].leak));
        self.free_surplus_buffers();
        self.readmit_ready(&queues, transit.class);
        self.release_peer(PeerId(transit.sender));
    }

    fn readmit_ready(&mut self, queues: &[WaitQueue], class: Class) {
        for &queue in queues {
            while let Some(slot) = self.forwarder.ready(queue, self.clock.now) {
                self.readmit(slot);
            }
        }
        self.needs_memory |= self.forwarder.wants_buffer(class);
    }

    fn readmit_all_waiting(&mut self) {
        (self.forwarder.all_waiting().into_iter()).for_each(|slot| self.readmit(slot));
    }

    #[cold]
    pub(super) fn drop_in_transit(
        &mut self,
        sender: PeerId,
        header: &Header,
        why: &str,
    ) -> Disposition {
        self.forwarder.note_dropped();
        let (source, (target, _)) = (header.source, hops::split(header.target));
        let text = format_args!("cannot forward from {source} to {target}: {why}");
        self.warn(Topic::Drop, Some(target), text);
        self.drop_message(sender, header, why)
    }

    /// Keeps a destination that takes no messages from holding up its senders' others.
    pub(super) fn review_stalls(&mut self) {
        if !self.clock.is_due(self.forwarder.next_review()) {
            return;
        }
        let in_buffers = self.messages.iter_mut().filter_map(|(key, message)| {
            Some(match (&mut message.role, message.place) {
                (Role::RouterReceive(transit), _) => (key, transit, Holder::Sender),
                (Role::Forward(transit), Place::Sending) => (key, transit, Holder::Lnd),
                (Role::Forward(transit), _) => (key, transit, Holder::Queue),
                _ => return None,
            })
        });
        let doomed = self.forwarder.review(in_buffers.collect(), self.clock.now);
        self.clock.wake_at(self.forwarder.next_review());
        for sender in self.forwarder.take_held_back() {
            let sender = self.peers[PeerId(sender)].id;
            if (self.topology.directory.get(sender)).is_some_and(|one| one.multi_rail) {
                self.push(sender);
            }
        }
        let Some(doomed) = doomed else {
            return;
        };
        for key in doomed {
            if let Some(&Role::Forward(transit)) = self.messages.get(key).map(|one| &one.role) {
                let cause = error(ErrorKind::Cancelled, Forwarder::STALLED);
                self.abort(key, &cause.at(Stage::Transfer, transit.target), false);
            }
        }
        self.readmit_all_waiting();
    }
}

/// The memory of the router's pools.
impl Core {
    pub(super) fn grow_router_pools(
        &mut self,
        allocate: &mut impl FnMut(usize) -> Result<Buffer, Error>,
    ) {
        for class in Class::ALL {
            while self.forwarder.wants_buffer(class) {
                let buffer = allocate(class.bytes()).inspect_err(|cause| {
                    let text = format_args!("the router's buffers cannot grow: {cause}");
                    self.warn(Topic::Memory, None, text);
                    self.retry_memory_later();
                });
                let slot = buffer.ok().map(|one| self.mds.insert_transit(one.into()));
                let queues = self.forwarder.grow(class, slot);
                self.readmit_ready(&queues, class);
            }
        }
    }

    /// A limit has changed, so anything that waits may lack something else now.
    pub(super) fn resize_router_pools(&mut self) {
        self.forwarder.set_limits(self.parameters.buffers);
        self.free_surplus_buffers();
        self.readmit_all_waiting();
    }

    fn free_surplus_buffers(&mut self) {
        while let Some(slot) = self.forwarder.surplus() {
            self.mds.remove_internal(slot);
        }
    }
}
