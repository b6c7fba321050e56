//! Answers pings and pushes, and sends the node's own: for discovery, gateway checks and recovery.
//!
//! Each of its own fits one message, which every transport copies, so its buffer needs no registration.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ulnet_memory::{Buffer, Memory, RawBytes};
use ulnet_router::{GatewayReport, NetStatus, NetWatch};

use super::Core;
use crate::announcer::Audience;
use crate::header::Header;
use crate::health::Condition;
use crate::md::Purpose;
use crate::message::Role;
use crate::operation::Form;
use crate::own_pings::OwnPing;
use crate::peer::{Path, Peers};
use crate::ping::{self, PingInfo};
use crate::sources::BySource;
use crate::{
    Entry, Error, ErrorKind, Get, Handle, Level, NiId, Nid, PeerId, ProcessId, Put, Routing, Stage,
    Time, Topic, Work, error,
};

/// Between a router's looks at whether its networks show signs of life.
const WATCH_PAUSE: Duration = Duration::from_secs(1);
/// Of a network that has fallen silent.
const NEIGHBOURS_PINGED: usize = 3;

/// What the node says of itself.
impl Core {
    /// That has changed, or is about to.
    pub(super) fn note_own_change(&mut self) {
        (self.announcer).note_change(self.discovery.push_targets(&self.topology, &self.peers));
        self.needs_memory = true;
    }

    fn describe_self(
        &self,
        audience: (Audience, Option<Time>),
        discovery: bool,
        mut buffer: Buffer,
    ) -> Memory {
        let router = self.forwarder.routing() == Routing::On || audience.0.is_untold;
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
        for audience in Audience::all() {
            let exists = !audience.is_untold || !self.drain.untold().is_empty();
            let buffer = exists.then(|| allocate(ping::SINK_BYTES)).transpose()?;
            let slot = buffer.map(|buffer| self.attach_answer(audience, buffer));
            if let Some(old) = self.announcer.replace_entry(audience, slot) {
                self.unlink_entry(old);
            }
        }
        let in_touch = self.discovery.push_targets(&self.topology, &self.peers);
        (self.announcer.finish_change(in_touch).into_iter()).for_each(|peer| self.push(peer));
        Ok(())
    }

    fn attach_answer(&mut self, audience: Audience, buffer: Buffer) -> u32 {
        let memory = self.describe_self((audience, None), self.discovery.is_enabled, buffer);
        let entry = Entry::for_get(ping::PORTAL, audience.match_bits());
        let entry = entry.unlimited().remote_offsets().truncate();
        let len = memory.len() as u32;
        let key = self.matching.attach(&mut self.mds, entry, (memory, len));
        self.mds.make_internal(key.slot());
        key.slot()
    }

    /// That of `peer`, which is reached by `via`.
    fn audience(&self, peer: ProcessId, via: Nid) -> Audience {
        Audience {
            is_this_host: via == Nid::LOOPBACK || via.is_host_local(),
            is_untold: self.drain.untold().contains(&self.topology.name_of(peer)),
        }
    }

    /// The match bits of the entry that answers a GET on portal 0.
    #[cold]
    pub(super) fn ping_bits(&self, peer: PeerId, source: ProcessId, asked: u64) -> u64 {
        if asked != ping::MATCH_BITS {
            return u64::MAX;
        }
        let via = if peer == Peers::OWN {
            Nid::LOOPBACK
        // Through a router on this host, it may still be from another.
        } else if source.nid().is_host_local() {
            self.peers[peer].via
        } else {
            source.nid()
        };
        let audience = self.audience(source, via);
        // Its own entry is made with the next announcement.
        let is_untold = audience.is_untold && self.announcer.has_entry(audience);
        Audience {
            is_untold,
            ..audience
        }
        .match_bits()
    }

    #[inline]
    pub(super) fn watch_networks_by(&mut self, due: Time) {
        self.announcer.next_watch = self.announcer.next_watch.min(due);
        self.clock.wake_at(due);
    }

    /// Reports a router's network down until something is heard on it, and whenever it falls silent.
    pub(super) fn watch_own_networks(&mut self) {
        if self.forwarder.routing() == Routing::Off || !self.clock.is_due(self.announcer.next_watch)
        {
            return;
        }
        let (now, interfaces) = (self.clock.now, &mut self.topology.interfaces);
        let mut heard = BTreeMap::new();
        for ni in interfaces.ids().to_vec() {
            let traffic = self.peers.traffic_through(ni, interfaces);
            let net = interfaces[ni].nid.net();
            let has_arrivals = interfaces[ni].note_arrivals(traffic.received.total());
            let latest = heard.entry(net).or_insert(interfaces.heard_on(net));
            *latest = has_arrivals.then_some(now).max(*latest);
        }
        let (times, mut pause) = (
            (self.parameters.check_interval, self.parameters.ping_timeout),
            WATCH_PAUSE,
        );
        let long = self.messages.iter().filter(|(_, one)| {
            matches!(one.role, Role::Forward(_)) && NetWatch::is_long(one.header.payload_len)
        });
        let sending = BTreeSet::from_iter(long.map(|(_, one)| self.peers[one.peer].ni));
        for ni in interfaces.ids().to_vec() {
            let net = self.topology.interfaces[ni].nid.net();
            let heard_at = (self.workers.as_ref())
                .map_or(heard[&net], |all| all.owners.heard(net, heard[&net]));
            let is_sending = sending.contains(&ni);
            for hop in self.edit_net_watch(ni, |watch| watch.review_long(is_sending, now)) {
                self.work.push(ni, Work::Examine(hop));
            }
            if self.edit_net_watch(ni, |watch| watch.review(heard_at, times, now)) {
                let neighbours = self.peers.neighbours().map(|(_, peer)| peer);
                let connected = neighbours.filter(|peer| {
                    peer.ni == ni && (peer.connection.is_connected() || peer.other_owner.is_some())
                });
                for peer in self.random.choose_multiple(connected, NEIGHBOURS_PINGED) {
                    self.health.check(peer.path(), &mut self.clock);
                }
            }
            if !self.topology.interfaces[ni].net_watch.is_at_rest() {
                pause = NetWatch::REVIEW;
            }
        }
        self.announcer.next_watch = now + pause;
        self.clock.wake_at(self.announcer.next_watch);
    }

    /// Tells peers if that changes the status of the interface.
    pub(super) fn edit_net_watch<T>(
        &mut self,
        ni: NiId,
        edit: impl FnOnce(&mut NetWatch) -> T,
    ) -> T {
        let ni = &mut self.topology.interfaces[ni];
        let (before, result) = (ni.status(), edit(&mut ni.net_watch));
        let (level, text) = match ni.status() {
            after if after == before => return result,
            NetStatus::Silent => (
                Level::Warn,
                "is down: nothing has been heard on its network",
            ),
            NetStatus::Unanswered => (
                Level::Info,
                "gets no answer to what it forwards: the nodes there have gone or stopped, or the link drops",
            ),
            NetStatus::LosesLong => (
                Level::Info,
                "cannot deliver long messages: their targets have gone or stopped, or the link drops long packets",
            ),
            _ => (Level::Info, "is up"),
        };
        let nid = ni.nid;
        self.log(level, Topic::Link, None, format_args!("{nid} {text}"));
        self.note_own_change();
        result
    }
}

/// What peers say of themselves.
impl Core {
    /// Takes the answer to a user's ping as a discovery.
    pub fn discover(&mut self, peer: ProcessId, info: &PingInfo) {
        if !self.is_own(peer) {
            self.learn(peer, info);
            // Peers without discovery also learn from a push whether their gateway routes.
            let is_router = self.forwarder.routing() == Routing::On;
            if info.is_multi_rail() && (self.discovery.is_enabled || is_router) {
                self.push(peer);
            }
        } else if self.topology.interfaces.has_name(peer) {
            (self.topology.directory).learn(peer, info, self.discovery.is_enabled);
            self.peers.topology_changed();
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
            Ok(info) if info.is_multi_rail() => self.learn_pushed(header.source, &info),
            Ok(_) => {}
            Err(cause) => tracing::debug!("ignored a push: {cause}"),
        }
        if !self.hand_off_push(peer, header, bytes)
            && let Some(ack) = header.ack(len)
        {
            self.respond_bare(peer, header.source, ack);
        }
    }

    pub(super) fn learn_pushed(&mut self, peer: ProcessId, info: &PingInfo) {
        self.learn(peer, info);
        (self.discovery).push_received(peer, &self.topology, &mut self.clock);
    }

    /// Takes what a peer said of itself in a ping or a push.
    fn learn(&mut self, peer: ProcessId, info: &PingInfo) {
        let topology = &mut self.topology;
        topology
            .directory
            .learn(peer, info, self.discovery.is_enabled);
        // A route names a NID on one network, and waits for that to come back.
        for former in Vec::from_iter(topology.directory.former_names(peer)) {
            if topology.routes.is_gateway(former) {
                topology.directory.forget_former(former);
            }
        }
        self.peers.topology_changed();
        self.unite(peer);
        // What is on its way already may now have another path.
        if self.topology.has_several_paths(peer) {
            let known = (self.topology.paths_to(peer)).filter_map(|path| self.peers.find(path));
            let busy = Vec::from_iter(known.filter(|&one| self.peers[one].credits.wanted() > 0));
            busy.into_iter().for_each(|one| self.watch_path(one));
        }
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

    /// A neighbour has brought a message from another network, so it routes whatever was last known of it.
    pub(super) fn note_routed(&mut self, peer: PeerId) {
        let path = self.peers[peer].path();
        if self.health.revive(path, &mut self.clock)
            && let Some(gateway) = self.topology.gateway_named(path.hop)
        {
            self.topology.routes.forget_report(gateway);
            self.review_routes_through(gateway);
        }
    }

    fn take_gateway_report(&mut self, peer: ProcessId, info: &PingInfo) {
        if self.topology.take_report(peer, || info.gateway_report()) {
            self.review_routes_through(peer);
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
                .start_ping(path, (&self.topology, &self.peers), &self.parameters, now)
            {
                self.start_own(OwnPing::Probe(path));
            }
        }
        self.clock.wake_at(next.min(self.health.next_ping()));
    }

    /// Ends the entries that wait for a source behind a router which no longer answers.
    pub(super) fn sweep_sources(&mut self) {
        if self.routes().is_empty() || !self.clock.is_due(self.sources.next_sweep) {
            return;
        }
        self.sources.next_sweep = self.clock.now + self.timeout / 2;
        self.clock.wake_at(self.sources.next_sweep);
        let mut entries = BySource::new();
        for (handle, md) in self.mds.iter() {
            if let (Purpose::Entry(entry), Some(peer)) = (&md.purpose, md.depends_on)
                && peer != Peers::OWN
                && self.topology.name_of(entry.rules.source)
                    != self.topology.name_of(self.peers[peer].id)
            {
                entries
                    .entry(entry.rules.source)
                    .or_default()
                    .insert(handle.0);
            }
        }
        let (to_ping, gone) = self.sources.sweep(entries);
        (to_ping.into_iter()).for_each(|source| self.start_own(OwnPing::Source(source)));
        for (source, entries) in gone {
            let text = format_args!("{source} has answered no ping for {:?}", self.timeout);
            let cause = error(ErrorKind::Disconnected, text).at(Stage::Silent, source);
            (entries.iter()).for_each(|entry| self.fail(entry.slot(), cause.clone(), false));
        }
    }

    pub(super) fn push(&mut self, peer: ProcessId) {
        // A peer hears sequence numbers from its owner alone.
        if self.owner_of(peer).is_none() {
            let sequence = self.announcer.sequence();
            (self.discovery).push_sent(peer, sequence, &self.topology, &mut self.clock);
            self.start_own(OwnPing::Push { peer, sequence });
        }
    }

    /// A kernel router discovers a node at PID 12345 of its NID. On tcp that is another peer than a `U` process, whose
    /// connections it closes when it finds nobody there. It leaves alone one that says that discovery is off.
    fn would_be_sought_in_vain(&self, peer: ProcessId) -> bool {
        let is_kernel_router = |report: &GatewayReport| report.is_router && !report.counts_hops;
        self.id().user_port().is_some()
            && peer.nid().net().is_tcp()
            && self
                .topology
                .gateway_report(peer)
                .is_some_and(is_kernel_router)
    }

    fn start_own(&mut self, ping: OwnPing) {
        match self.try_start_own(ping) {
            Ok(Handle(key)) => {
                self.mds.make_internal(key.slot());
                self.own_pings.started(key, ping, self.clock.now);
            }
            Err(cause) => self.own_ended((ping, self.clock.now), Err(cause)),
        }
    }

    fn try_start_own(&mut self, ping: OwnPing) -> Result<Handle, Error> {
        let buffer = self.pool.alloc(ping::SINK_BYTES);
        let buffer = buffer.map_err(|cause| error(ErrorKind::Exhausted, cause))?;
        let get = |peer| Get::new(peer, ping::PORTAL, ping::MATCH_BITS);
        let (mut request, form, memory) = match ping {
            OwnPing::Probe(Path { ni, hop }) => {
                let via = self.topology.interfaces[ni].nid;
                let is_to_itself = hop.nid() == Nid::LOOPBACK;
                let target = if is_to_itself {
                    ProcessId::new(via, self.id().pid())
                } else {
                    hop
                };
                (get(target).via(via).request, Form::Get, buffer.into())
            }
            OwnPing::Discover(peer) | OwnPing::Source(peer) => {
                (get(peer).request, Form::Get, buffer.into())
            }
            OwnPing::Push { peer, .. } => {
                let put = Put::new(peer, ping::PORTAL, ping::MATCH_BITS);
                let audience = self.audience(peer, peer.nid());
                let discovery = self.discovery.is_enabled && !self.would_be_sought_in_vain(peer);
                let memory =
                    self.describe_self((audience, Some(self.clock.now)), discovery, buffer);
                (put.request, Form::AckedPut, memory)
            }
        };
        request.timeout = Some(self.parameters.ping_timeout);
        self.start_own_request(&request, form, memory)
    }

    pub(super) fn take_ended_pings(&mut self) {
        for (md, ping, result) in self.own_pings.take_ended() {
            let memory = self.mds.remove_internal(md.slot());
            if let Some(ping) = ping {
                self.own_ended(ping, result.map(|len| (memory, len)));
            }
        }
    }

    fn own_ended(
        &mut self,
        (ping, started): (OwnPing, Time),
        result: Result<(Memory, usize), Error>,
    ) {
        let answer = |peer, (memory, len): (Memory, usize)| ping::decode_from(peer, &memory, len);
        let (peer, outcome) = match (ping, result) {
            _ if self.closed.is_some() => return,
            // Our own want of memory is nothing against the path.
            (OwnPing::Probe(path), Err(cause)) if cause.kind() == ErrorKind::Exhausted => {
                return self
                    .health
                    .postpone(path, &self.parameters, &mut self.clock);
            }
            (OwnPing::Probe(path), result) if path.is_own() => {
                return self.own_probe_ended(path, result.as_ref().map(drop));
            }
            (OwnPing::Probe(path), result) => {
                return self.probe_ended(
                    (path, started),
                    result.and_then(|reply| answer(path.hop, reply)),
                );
            }
            (OwnPing::Source(source), Ok(_)) => return self.sources.answered(source),
            (OwnPing::Source(_), Err(_)) => return,
            (OwnPing::Discover(peer), result) => {
                let info = result.and_then(|reply| answer(peer, reply));
                (peer, info.map(|info| self.pinged((peer, started), &info)))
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

    fn probe_ended(&mut self, (path, started): (Path, Time), result: Result<PingInfo, Error>) {
        let Path { ni, hop } = path;
        let is_news = !self
            .discovery
            .has_pushed_since(hop, started, &self.topology.directory)
            || self.topology.gateway_report(hop).is_none();
        if let Ok(info) = &result
            && is_news
        {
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
            if let (Ok(_), Some(peer)) = (&result, self.peers.find(path)) {
                self.peers[peer].answered_at = self.clock.now;
            }
            let outcome = (result.as_ref().map(drop), self.backoff.drift());
            self.health
                .pinged(path, outcome, &self.parameters, &mut self.clock);
            self.review_routes_through(hop);
        }
        if let Ok(info) = &result {
            self.pinged((hop, started), info);
        }
    }

    fn pinged(&mut self, (peer, started): (ProcessId, Time), info: &PingInfo) {
        if !self
            .discovery
            .has_pushed_since(peer, started, &self.topology.directory)
        {
            self.learn(peer, info);
        }
        if info.is_multi_rail()
            && (self.discovery).owes_push(peer, self.announcer.sequence(), &self.topology)
        {
            self.push(peer);
        }
    }
}
