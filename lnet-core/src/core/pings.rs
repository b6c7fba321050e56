//! Answers pings and pushes, and sends the node's own: for discovery, gateway checks and recovery.
//!
//! Each of its own fits one message, which every transport copies, so its buffer needs no registration.

use std::time::Duration;

use ulnet_memory::{Buffer, Memory, RawBytes};

use super::Core;
use crate::announcer::Audience;
use crate::header::Header;
use crate::health::Condition;
use crate::operation::Form;
use crate::own_pings::OwnPing;
use crate::peer::{Path, Peers};
use crate::ping::{self, PingInfo};
use crate::{
    Entry, Error, ErrorKind, Get, Handle, Level, PeerId, ProcessId, Put, Routing, Topic, error,
};

/// Between a router's looks at whether its networks show signs of life.
const WATCH_PAUSE: Duration = Duration::from_secs(1);

/// What the node says of itself.
impl Core {
    /// That has changed, or is about to.
    pub(super) fn note_own_change(&mut self) {
        (self.announcer).note_change(self.discovery.push_targets(&self.topology, &self.peers));
        self.needs_memory = true;
    }

    fn describe_self(&self, audience: Audience, mut buffer: Buffer) -> Memory {
        let discovery = self.discovery.is_enabled;
        let router = self.forwarder.routing() == Routing::On;
        let info =
            (self.announcer).describe(audience, &self.topology.interfaces, discovery, router);
        buffer.set_len(info.len());
        buffer.copy_from_slice(&info);
        buffer.into()
    }

    /// Answers pings with what the node is now, and tells the peers that accept pushes.
    pub(super) fn announce(
        &mut self,
        allocate: &mut impl FnMut(usize) -> Result<Buffer, Error>,
    ) -> Result<(), Error> {
        for audience in Audience::ALL {
            let memory = self.describe_self(audience, allocate(ping::SINK_BYTES)?);
            let entry = Entry::for_get(ping::PORTAL, audience.match_bits());
            let entry = entry.unlimited().remote_offsets().truncate();
            let len = memory.len() as u32;
            let key = self.matching.attach(&mut self.mds, entry, (memory, len));
            let slot = key.slot();
            self.mds.make_internal(slot);
            if let Some(old) = self.announcer.replace_entry(audience, slot) {
                self.unlink_entry(old);
            }
        }
        let in_touch = self.discovery.push_targets(&self.topology, &self.peers);
        (self.announcer.finish_change(in_touch).into_iter()).for_each(|peer| self.push(peer));
        Ok(())
    }

    /// The match bits of the entry that answers a GET on portal 0.
    #[cold]
    pub(super) fn ping_bits(&self, peer: PeerId, source: ProcessId, asked: u64) -> u64 {
        if asked != ping::MATCH_BITS {
            u64::MAX
        } else if peer == Peers::OWN {
            Audience::ThisHost.match_bits()
        // Through a router on this host, it may still be from another.
        } else if source.nid().is_host_local() {
            Audience::of(self.peers[peer].via).match_bits()
        } else {
            Audience::OtherHosts.match_bits()
        }
    }

    /// Reports a router's network down while nothing is heard on it.
    pub(super) fn watch_own_networks(&mut self) {
        let (is_router, now) = (self.forwarder.routing() != Routing::Off, self.clock.now);
        if is_router && !self.clock.is_due(self.announcer.next_watch) {
            return;
        }
        let interfaces = &mut self.topology.interfaces;
        let ids = interfaces.ids().to_vec();
        for &ni in &ids {
            let arrivals =
                is_router.then(|| self.peers.traffic_through(ni, interfaces).received.total());
            interfaces[ni].note_arrivals(arrivals, now);
        }
        let patience = self.parameters.check_interval + self.parameters.ping_timeout;
        for ni in ids {
            let interfaces = &mut self.topology.interfaces;
            let nid = interfaces[ni].nid;
            let here = interfaces.heard_on(nid.net()).unwrap_or(now);
            let heard_at =
                (self.workers.as_ref()).map_or(here, |all| all.owners.heard(nid.net(), here));
            if !interfaces[ni].judge_silence(now.since(heard_at), patience) {
                continue;
            }
            if now.since(heard_at) > patience {
                let text = format_args!("{nid} is down: nothing was heard for {patience:?}");
                self.warn(Topic::Link, None, text);
            } else {
                self.log(Level::Info, Topic::Link, None, format_args!("{nid} is up"));
            }
            self.note_own_change();
        }
        if is_router {
            self.announcer.next_watch = now + WATCH_PAUSE;
            self.clock.wake_at(self.announcer.next_watch);
        }
    }
}

/// What peers say of themselves.
impl Core {
    /// Takes the answer to a user's ping as a discovery.
    pub fn discover(&mut self, peer: ProcessId, info: &PingInfo) {
        if !self.is_own(peer) {
            self.learn(peer, info);
            if info.is_multi_rail() && self.discovery.is_enabled {
                self.push(peer);
            }
        }
    }

    /// A PUT to portal 0. A push is acknowledged whatever it holds, or the kernel sends us nothing.
    #[cold]
    pub(super) fn receive_push(&mut self, peer: PeerId, header: &Header, payload: RawBytes<'_>) {
        if header.put_fields().0.match_bits != ping::MATCH_BITS {
            self.drop_message(peer, header, "portal 0 takes only pushes");
            return;
        }
        let (bytes, len) = (payload.to_vec(), payload.len() as u32);
        self.count_received(peer, &header.kind, len);
        match ping::decode(header.source, &bytes) {
            Ok(info) if info.is_multi_rail() => self.learn(header.source, &info),
            Ok(_) => {}
            Err(cause) => tracing::debug!("ignored a push: {cause}"),
        }
        if !self.hand_off_push(peer, header, bytes)
            && let Some(ack) = header.ack(len)
        {
            self.respond_bare(peer, header.source, ack);
        }
    }

    /// Takes what a peer said of itself in a ping or a push.
    pub(super) fn learn(&mut self, peer: ProcessId, info: &PingInfo) {
        // What is still in transfer on a NID that it has dropped may be resent by another.
        for path in self.topology.paths_to(peer).filter(|path| path.hop != peer) {
            if let Some(other) = self.peers.find(path) {
                self.peers[other].successor = Some(peer);
            }
        }
        (self.topology.directory).learn(peer, info, self.discovery.is_enabled);
        self.peers.topology_changed();
        self.unite(peer);
        self.discovery
            .heard_from(peer, &self.topology, &mut self.clock);
        self.take_gateway_report(peer, info);
        let is_down = |path: &Path| path.hop != peer && info.reports_down(path.hop.nid());
        for path in Vec::from_iter(self.topology.paths_to(peer).filter(is_down)) {
            if self.health.is_working(path, &self.topology.interfaces) {
                let text = format_args!("{} reports that its link is down", path.hop.nid());
                self.evacuate(path, &error(ErrorKind::Disconnected, text));
            }
        }
    }

    fn take_gateway_report(&mut self, peer: ProcessId, info: &PingInfo) {
        if self.topology.take_report(peer, || info.gateway_report()) {
            self.review_routes();
            // A route that has gone down is looked at sooner.
            self.clock.wake_now();
        }
    }
}

/// The node's own pings and pushes.
impl Core {
    pub(super) fn start_due_pings(&mut self) {
        for peer in (self.discovery).take_due(&self.topology, &self.peers, &mut self.clock) {
            self.start_own(OwnPing::Discover(peer));
        }
        (self.discovery).sweep(&mut self.topology, &self.peers, &mut self.clock);
        // A gateway is pinged on every path. That also tells a kernel router that this network is alive.
        let (now, checks) = (self.clock.now, self.parameters.gateway_checks());
        let (gateways, next) =
            (self.topology.routes).take_due(now, checks, || self.backoff.drift());
        for path in gateways
            .into_iter()
            .flat_map(|one| self.topology.paths_to(one))
        {
            self.health.check(path, &mut self.clock);
        }
        for path in self.health.due(now) {
            if self
                .health
                .start_ping(path, &self.topology, &self.peers, now)
            {
                self.start_own(OwnPing::Probe(path));
            }
        }
        self.clock.wake_at(next.min(self.health.next_ping()));
    }

    fn push(&mut self, peer: ProcessId) {
        // A peer hears sequence numbers from its owner alone.
        if self.owner_of(peer).is_none() {
            let sequence = self.announcer.sequence();
            (self.discovery).push_sent(peer, sequence, &self.topology, &mut self.clock);
            self.start_own(OwnPing::Push { peer, sequence });
        }
    }

    fn start_own(&mut self, ping: OwnPing) {
        match self.try_start_own(ping) {
            Ok(Handle(key)) => {
                self.mds.make_internal(key.slot());
                self.own_pings.started(key, ping);
            }
            Err(cause) => self.own_ended(ping, Err(cause)),
        }
    }

    fn try_start_own(&mut self, ping: OwnPing) -> Result<Handle, Error> {
        let buffer = self.pool.alloc(ping::SINK_BYTES);
        let buffer = buffer.map_err(|cause| error(ErrorKind::Exhausted, cause))?;
        let get = |peer| Get::new(peer, ping::PORTAL, ping::MATCH_BITS);
        let (mut request, form, memory) = match ping {
            OwnPing::Probe(Path { ni, hop }) => {
                let get = get(hop).via(self.topology.interfaces[ni].nid);
                (get.request, Form::Get, buffer.into())
            }
            OwnPing::Discover(peer) => (get(peer).request, Form::Get, buffer.into()),
            OwnPing::Push { peer, .. } => {
                let put = Put::new(peer, ping::PORTAL, ping::MATCH_BITS);
                let memory = self.describe_self(Audience::of(peer.nid()), buffer);
                (put.request, Form::AckedPut, memory)
            }
        };
        request.timeout = Some(self.parameters.ping_timeout);
        Ok(self.start_request(&request, (form, 0), memory)?)
    }

    pub(super) fn take_ended_pings(&mut self) {
        for (md, ping, result) in self.own_pings.take_ended() {
            let memory = self.mds.remove_internal(md.slot());
            if let Some(ping) = ping {
                self.own_ended(ping, result.map(|len| (memory, len)));
            }
        }
    }

    fn own_ended(&mut self, ping: OwnPing, result: Result<(Memory, usize), Error>) {
        let answer = |peer, (memory, len): (Memory, usize)| ping::decode_from(peer, &memory, len);
        let (peer, outcome) = match (ping, result) {
            _ if self.closed.is_some() => return,
            // Our own want of memory is nothing against the path.
            (OwnPing::Probe(path), Err(cause)) if cause.kind() == ErrorKind::Exhausted => {
                return self
                    .health
                    .postpone(path, &self.parameters, &mut self.clock);
            }
            (OwnPing::Probe(path), result) => {
                return self.probe_ended(path, result.and_then(|reply| answer(path.hop, reply)));
            }
            (OwnPing::Discover(peer), result) => {
                let info = result.and_then(|reply| answer(peer, reply));
                (peer, info.map(|info| self.pinged(peer, &info)))
            }
            (OwnPing::Push { peer, sequence }, result) => {
                let (discovery, clock) = (&mut self.discovery, &mut self.clock);
                let note = |_| discovery.push_acknowledged(peer, sequence, &self.topology, clock);
                (peer, result.map(note))
            }
        };
        if let Err(cause) = outcome {
            tracing::debug!("discovery failed: {cause}");
            self.discovery.failed(peer, &self.topology, &mut self.clock);
        }
    }

    fn probe_ended(&mut self, path @ Path { ni, hop }: Path, result: Result<PingInfo, Error>) {
        if let Ok(info) = &result {
            self.take_gateway_report(hop, info);
        }
        // Its interface or route may have gone meanwhile.
        if self.health.is_recovering(path) {
            if let Err(cause) = &result {
                self.worsen(path, Condition::Down, cause);
            } else if self.health.outage(path).is_some() {
                let via = self.topology.interfaces[ni].nid;
                let text = format_args!("the path from {via} to {hop} is up");
                self.log(Level::Info, Topic::Health, Some(hop), text);
            }
            let outcome = (result.as_ref().map(drop), self.backoff.drift());
            self.health
                .pinged(path, outcome, &self.parameters, &mut self.clock);
            self.review_routes();
        }
        if let Ok(info) = &result {
            self.pinged(hop, info);
        }
    }

    fn pinged(&mut self, peer: ProcessId, info: &PingInfo) {
        self.learn(peer, info);
        if info.is_multi_rail()
            && (self.discovery).owes_push(peer, self.announcer.sequence(), &self.topology)
        {
            self.push(peer);
        }
    }
}
