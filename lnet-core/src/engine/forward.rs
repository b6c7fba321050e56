//! Forwards messages between networks (Lustre: `lnet_parse_forward_locked`,
//! `lnet_post_routed_recv_locked`).
//!
//! A payload is received into a router buffer and sent on from the same one.

use std::time::Duration;

use ulnet_memory::{Buffer, InFlight, RawBytes, Spares};

use super::Core;
use super::parking::Wait;
use super::receive::Fate;
use super::records::{Descriptor, Message, Place, Purpose, Role};
use super::stalled::STALLED;
use super::ways::Wish;
use crate::entry::Extent;
use crate::header::Header;
use crate::router::{Class, Lack, Loan, hops};
use crate::{Error, ErrorKind, Level, PeerId, ProcessId, RouterInfo, Routing, Stall, Time, Topic};
use ulnet_memory::List;

/// How long a pool that was refused memory does without.
pub(super) const REGROW_PAUSE: Duration = Duration::from_secs(1);

impl Core {
    /// Starts or stops forwarding, and tells peers.
    pub fn set_routing(&mut self, routing: Routing) {
        if std::mem::replace(&mut self.router.routing, routing) != routing {
            self.restate();
            self.wake_at(self.now);
        }
    }

    /// What has been forwarded, and the state of the buffers.
    pub fn router(&self) -> RouterInfo {
        self.router.info()
    }

    /// Takes in a message for another node, if it can have a buffer.
    pub(super) fn admit_transit(
        &mut self,
        sender: PeerId,
        header: &Header,
        payload: Option<RawBytes<'_>>,
    ) -> Fate {
        let (target, hops) = hops::split(header.target);
        let class = Class::of(header.payload_len);
        let loan = Loan {
            sender,
            target,
            class,
            hops,
        };
        if let Some(why) = self.refusal(&loan) {
            self.drop_in_transit(sender, header, &why);
            return Fate::Done;
        }
        self.peers[sender].partners.note(target, self.now);
        if let Some(lack) = self.lack(sender, header) {
            if self.is_in_the_way(sender, target, class) {
                self.drop_in_transit(sender, header, STALLED);
                return Fate::Done;
            }
            return Fate::Wait(Wait::Router(lack));
        }
        let extent = Extent {
            offset: 0,
            len: header.payload_len,
        };
        if payload.is_none() && class != Class::Tiny {
            let buffer = self.lend(&loan).expect("only tiny buffers have no memory");
            return Fate::Fetch(Role::Inbound(loan), buffer, extent);
        }
        match self.choose(&self.onward_wish(&loan)) {
            Ok(way) => {
                let buffer = self.lend(&loan);
                if let (Some(slot), Some(payload)) = (buffer, payload) {
                    self.descriptors[slot].memory.write_at(0, payload);
                }
                self.send_onward(header, loan, buffer, way);
            }
            Err(cause) => self.drop_in_transit(sender, header, &cause.to_string()),
        }
        Fate::Done
    }

    /// What can be known against a message before its payload is fetched.
    fn refusal(&mut self, loan: &Loan) -> Option<String> {
        let (nid, net) = (loan.target.nid(), loan.target.nid().net());
        if !loan.target.is_exact() || self.is_own(loan.target) {
            Some("it names no other node".into())
        } else if self.router.pool(loan.class).capacity() == 0 {
            Some("there is no memory for a router buffer".into())
        } else if self.interfaces_to(nid).next().is_some() {
            None
        } else if loan.hops == hops::MAX {
            let routers = hops::MAX + 1;
            Some(format!(
                "{routers} routers have had it: the routes to {net} form a loop"
            ))
        } else {
            let way = self.best_way(&self.onward_wish(loan));
            way.err().map(|cause| cause.to_string())
        }
    }

    /// How many buffers one destination may hold, and whether it is behind another router.
    fn appetite(&self, sender: PeerId, header: &Header) -> (u32, bool) {
        let target = header.target.nid();
        let near = self.interfaces_to(target).next();
        let gateways = self.routes_to(target.net());
        let mut far = gateways.flat_map(|index| self.paths_to(self.routes[index].route.gateway));
        let ni = near.or_else(|| far.next().map(|(ni, _)| ni));
        let credits = ni.map_or(1, |ni| self.nis[ni.0 as usize].peer_credits);
        let appetite = match (near, Class::of(header.payload_len)) {
            _ if self.is_relayed(sender, header) => u32::MAX,
            // The next router may hold back its offers, and with them the credits of all.
            (None, Class::Large) => credits.div_ceil(2),
            (Some(_), class) if self.may_overdraw(sender, class) => u32::MAX,
            _ => credits.saturating_mul(2),
        };
        (appetite, near.is_none())
    }

    /// Whether a message comes from another router. Holding that back holds back all its senders, so
    /// only a shortage of buffers does.
    fn is_relayed(&self, sender: PeerId, header: &Header) -> bool {
        header.source.nid().net() != self.peers[sender].via.net()
    }

    fn lack(&self, sender: PeerId, header: &Header) -> Option<Lack> {
        let (target, _) = hops::split(header.target);
        let class = Class::of(header.payload_len);
        let (appetite, is_far) = self.appetite(sender, header);
        let needs_credit = !self.is_relayed(sender, header) && !self.may_overdraw(sender, class);
        let (pool, sender) = (&self.router.pools[class as usize], &self.peers[sender]);
        let ni = &self.nis[sender.ni.0 as usize];
        let asked = [ni.buffer_credits, self.parameters.buffer_credits];
        let credits = asked.into_iter().find(|&credits| credits > 0);
        let held = self.router.share(target, class).held;
        if needs_credit && sender.loans >= credits.unwrap_or(ni.peer_credits) {
            Some(Lack::SenderCredit)
        // No more than it leaves for the others: however many are slow, the next still finds one.
        } else if held > 0 && held >= appetite.min(pool.free()) {
            Some(Lack::Share)
        } else if is_far && pool.free() <= pool.reserve() {
            Some(Lack::Reserve)
        } else {
            (!pool.can_lend()).then_some(Lack::Buffer)
        }
    }

    pub(super) fn count_wait(&mut self, sender: PeerId, header: &Header, lack: Lack) {
        let (target, _) = hops::split(header.target);
        let class = Class::of(header.payload_len);
        let is_sated = self.router.share(target, class).held >= self.appetite(sender, header).0;
        let router = &mut self.router;
        let (counter, reason) = match lack {
            Lack::SenderCredit => (&mut router.sender_waits, Stall::RouterCredit),
            Lack::Share if is_sated => (&mut router.destination_waits, Stall::RouterShare),
            Lack::Buffer if router.pool(class).free() > 0 => return,
            _ => {
                let sizes = [Stall::TinyBuffer, Stall::SmallBuffer, Stall::LargeBuffer];
                (&mut router.pool(class).shortages, sizes[class as usize])
            }
        };
        *counter += 1;
        self.stall(sender, reason);
    }

    fn lend(&mut self, loan: &Loan) -> Option<u32> {
        self.peers.hold(loan.sender);
        self.peers[loan.sender].loans += 1;
        let mut share = self.router.share(loan.target, loan.class);
        share.held += 1;
        self.router.set_share(loan.target, loan.class, share);
        self.router.pool(loan.class).lend()
    }

    /// Takes a buffer back, and passes it to whoever waits.
    fn repay(&mut self, loan: Loan, buffer: Option<u32>, was_taken: bool) {
        let Loan { target, class, .. } = loan;
        // A device may still write to one that it would not let go of.
        let buffer = buffer.filter(|&slot| !self.descriptors[slot].leak);
        self.router.pool(class).take_back(buffer);
        self.free_surplus(class);
        let mut share = self.router.share(target, class);
        share.held -= 1;
        if was_taken {
            share.idle_reviews = 0;
        }
        self.router.set_share(target, class, share);
        self.peers[loan.sender].loans -= 1;
        if self.router.waiting > 0 {
            self.serve_pool(class);
            self.serve(Lack::Share, |core| core.router.share(target, class).waiting);
            self.serve(Lack::SenderCredit, |core| {
                core.peers[loan.sender].awaiting_loan
            });
        }
        self.release_peer(loan.sender);
    }

    fn free_surplus(&mut self, class: Class) {
        while let Some(slot) = self.router.pool(class).surplus() {
            self.descriptors.remove(self.descriptors.key_of(slot));
        }
    }

    /// Frees the router buffers that have not been needed since the last call.
    pub fn sweep_router_buffers(&mut self) {
        let own = self.router.pools.iter_mut().map(|pool| &mut pool.spare);
        let relayed = self.seat.iter_mut().flat_map(|seat| &mut seat.relay.spare);
        for slot in own.chain(relayed).flat_map(Spares::sweep) {
            self.descriptors.remove(self.descriptors.key_of(slot));
        }
    }

    fn serve_pool(&mut self, class: Class) {
        let index = class as usize;
        self.serve(Lack::Buffer, |core| core.router.pools[index].waiting);
        self.serve(Lack::Reserve, |core| {
            core.router.pools[index].waiting_for_reserve
        });
        self.needs_memory |= self.router.pools[index].should_grow();
    }

    /// Readmits the messages of one list, until the first still lacks what the list is for.
    fn serve(&mut self, lack: Lack, list: impl Fn(&Self) -> List) {
        while let Some(slot) = list(self).first() {
            let Message { header, peer, .. } = self.messages[slot];
            let has_pool = self.router.pool(Class::of(header.payload_len)).capacity() > 0;
            if has_pool && self.lack(peer, &header) == Some(lack) {
                return;
            }
            self.readmit(slot);
        }
    }

    /// A limit has changed, so anything that waits may lack something else now.
    pub(super) fn resize_pools(&mut self) {
        for class in Class::ALL {
            let limit = self.parameters.buffers[class as usize];
            self.router.pool(class).set_limit(limit);
            self.free_surplus(class);
        }
        self.readmit_in_transit();
    }

    pub(super) fn readmit_in_transit(&mut self) {
        let waiting = self.messages.iter().filter(|(_, message)| {
            matches!(
                message.role,
                Role::Parked {
                    wait: Wait::Router(_),
                    ..
                }
            )
        });
        for slot in waiting.map(|(key, _)| key.slot()).collect::<Vec<_>>() {
            self.readmit(slot);
        }
    }

    pub(super) fn grow_pools(&mut self, allocate: &mut impl FnMut(usize) -> Result<Buffer, Error>) {
        for class in Class::ALL {
            while self.router.pool(class).should_grow() {
                match allocate(class.bytes()) {
                    Ok(buffer) => {
                        let mut descriptor = Descriptor::new(buffer.into(), Purpose::Transit);
                        descriptor.internal = true;
                        let slot = self.descriptors.insert(descriptor).slot();
                        self.router.pool(class).spare.push(slot);
                    }
                    Err(cause) => {
                        let text = format_args!("the router's buffers cannot grow: {cause}");
                        self.log(Level::Warn, Topic::Memory, None, text);
                        self.router.pool(class).stop_growing();
                        self.retry_memory_later();
                    }
                }
                self.serve_pool(class);
            }
        }
    }

    pub(super) fn retry_memory_later(&mut self) {
        self.router.regrow_at = self.now + REGROW_PAUSE;
        self.wake_at(self.router.regrow_at);
    }

    pub(super) fn regrow_pools(&mut self) {
        if self.router.regrow_at <= self.now {
            self.router.regrow_at = Time::NEVER;
            self.router
                .pools
                .iter_mut()
                .for_each(|pool| pool.resume_growing());
            self.resize_pools();
            self.needs_memory = true;
        }
        self.wake_at(self.router.regrow_at);
    }

    pub(super) fn onward_wish(&self, loan: &Loan) -> Wish {
        Wish {
            keep_target: true,
            came_from: Some(self.view(loan.sender).name),
            ..Wish::to(loan.target)
        }
    }

    pub(super) fn onward_header(
        &self,
        header: &Header,
        loan: &Loan,
        hop: PeerId,
        target: ProcessId,
    ) -> Header {
        let hop = self.peers[hop].id;
        let target = if hop != target && self.counts_hops(hop) {
            hops::stamp(target, (loan.hops + 1).min(hops::MAX))
        } else {
            target
        };
        Header { target, ..*header }
    }

    fn send_onward(
        &mut self,
        header: &Header,
        loan: Loan,
        buffer: Option<u32>,
        (hop, target): (PeerId, ProcessId),
    ) {
        self.peers[loan.sender]
            .traffic
            .count_received(&header.kind, header.payload_len);
        self.peers[hop].partners.note(header.source, self.now);
        let header = self.onward_header(header, &loan, hop, target);
        let mut message = Message::new(header, Role::Forward(loan), Place::PeerQueue, hop);
        (message.descriptor, message.extent.len) = (buffer, header.payload_len);
        self.respond(message);
    }

    /// A payload is in its router buffer, or has failed to arrive.
    pub(super) fn inbound_ended(
        &mut self,
        message: &Message,
        loan: Loan,
        result: Result<(), Error>,
    ) {
        match result.and_then(|()| self.choose(&self.onward_wish(&loan))) {
            Ok(way) => self.send_onward(&message.header, loan, message.descriptor, way),
            Err(cause) => {
                self.drop_in_transit(loan.sender, &message.header, &cause.to_string());
                self.repay(loan, message.descriptor, false);
            }
        }
    }

    /// The next hop has a message, or it is lost.
    pub(super) fn forward_ended(
        &mut self,
        message: &Message,
        loan: Loan,
        result: Result<(), Error>,
    ) {
        if let Err(cause) = &result {
            let why = cause.to_string();
            self.drop_in_transit(loan.sender, &message.header, &why);
            // Each would hold its sender's credit through a connection attempt of its own.
            while cause.kind() == ErrorKind::Unreachable
                && let Some(slot) = self.router.share(loan.target, loan.class).waiting.first()
            {
                self.turn_away(slot, &why);
            }
        } else {
            self.peers[message.peer].forwarded_at = self.now;
            self.router.forwarded += 1;
            self.router.bytes_forwarded += u64::from(message.header.payload_len);
        }
        self.repay(loan, message.descriptor, result.is_ok());
    }

    #[cold]
    pub(super) fn drop_in_transit(&mut self, sender: PeerId, header: &Header, why: &str) {
        self.router.dropped += 1;
        let (source, (target, _)) = (header.source, hops::split(header.target));
        let text = format_args!("cannot forward from {source} to {target}: {why}");
        self.log(Level::Warn, Topic::Drop, Some(target), text);
        self.drop_message(sender, header, why);
    }
}
