//! The paths that are in use. A [`Path`] names a local interface and one NID of a neighbour, and a
//! [`Peer`] is its state, which lasts while something holds it. Lustre keeps that state for each peer NI.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use foldhash::fast::FixedState;
use ulnet_memory::{Links, List, Slab};

use crate::backlog::Backlog;
use crate::connection_state::ConnectionState;
use crate::credits::PeerCredits;
use crate::interfaces::Interfaces;
use crate::parked::ParkedShare;
use crate::topology::Topology;
use crate::{NiId, Nid, PeerId, ProcessId, Time, Traffic};

/// A local interface, and the neighbour that it sends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Path {
    pub(crate) ni: NiId,
    pub(crate) hop: ProcessId,
}

impl Path {
    #[inline]
    pub(crate) fn new(ni: NiId, hop: ProcessId) -> Self {
        Self { ni, hop }
    }

    /// The path from an interface to the node itself, which has that interface's own health.
    #[inline]
    pub(crate) fn own(ni: NiId) -> Self {
        Self::new(ni, Nid::LOOPBACK.into())
    }

    /// Whether it is such a path, or the loopback path to one of the node's NIDs.
    pub(crate) fn is_own(self) -> bool {
        self.ni == NiId::LOOPBACK || self.hop.nid() == Nid::LOOPBACK
    }
}

/// What follows for a path from the topology, until that changes.
#[derive(Debug)]
pub(crate) struct Derived {
    generation: Cell<u64>,
    name: Cell<ProcessId>,
    is_only_path: Cell<bool>,
}

impl Derived {
    /// What events call the peer.
    #[inline(always)]
    pub(crate) fn name(&self) -> ProcessId {
        self.name.get()
    }

    /// Whether there is no other path to it.
    #[inline(always)]
    pub(crate) fn is_only_path(&self) -> bool {
        self.is_only_path.get()
    }
}

#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) id: ProcessId,
    pub(crate) ni: NiId,
    /// The NID by which the peer knows us.
    pub(crate) via: Nid,
    /// The worker that has the connections, if it is another.
    pub(crate) other_owner: Option<u16>,
    pub(crate) credits: PeerCredits,
    pub(crate) backlog: Backlog,
    /// Discovery is known to have got through.
    pub(crate) is_discovered: Cell<bool>,
    /// ACKs, REPLYs and forwarded messages not yet sent, which the peer can ask for faster than it takes them.
    pub(crate) sends_owed: u32,
    pub(crate) parked: ParkedShare,
    pub(crate) traffic: Traffic,
    /// From the earlier times that the path was in use.
    pub(crate) past_traffic: Option<Box<Traffic>>,
    /// Those that are no whole message.
    pub(crate) signs_of_life: u64,
    /// When it last answered a ping on this path.
    pub(crate) answered_at: Time,
    /// Whether [`Silence`](crate::silence::Silence) has it.
    pub(crate) is_watched: bool,
    /// It has brought a Lustre server's reply to be forwarded.
    pub(crate) is_server: bool,
    /// It has carried a message of another worker's.
    pub(crate) has_relayed: bool,
    pub(crate) connection: ConnectionState,
    /// MDs that end when this peer is lost.
    dependants: List,
    /// How many messages had passed when its connection was last lost.
    passed_before: u64,
    derived: Derived,
    /// When it was last chosen among several paths, so that equals take turns.
    last_turn: u64,
    /// Messages, dependants and LNDs that refer to this peer. It is forgotten at zero.
    holds: u32,
}

impl Peer {
    #[inline]
    pub(crate) fn path(&self) -> Path {
        Path::new(self.ni, self.id)
    }

    /// With its past.
    pub(crate) fn all_traffic(&self) -> Traffic {
        let mut all = self.traffic;
        self.past_traffic.iter().for_each(|past| all += past);
        all
    }

    fn passed(&self) -> u64 {
        self.traffic.sent.total() + self.traffic.received.total() + self.traffic.dropped.total()
    }

    /// Whether a message has passed since its connection was last lost.
    pub(crate) fn is_proven(&self) -> bool {
        self.passed() > self.passed_before
    }

    /// Grows with each sign that the peer's process is running, and that the path works.
    pub(crate) fn heard(&self) -> u64 {
        self.traffic.received.total() + self.traffic.dropped.total() + self.signs_of_life
    }

    pub(crate) fn count_anew(&mut self) {
        self.passed_before = self.passed();
    }

    pub(crate) fn last_turn(&self) -> u64 {
        self.last_turn
    }

    pub(crate) fn first_dependant(&self) -> Option<u32> {
        self.dependants.first()
    }
}

/// A path that is fit for [shortcuts](crate::Shortcut).
#[derive(Clone, Copy, Debug)]
pub struct PlainPath {
    /// The next hop.
    pub peer: PeerId,
    /// Whether that is the target.
    pub(crate) is_direct: bool,
}

/// The latest target that had only one path. Most sends go where the last one went.
#[derive(Debug)]
struct CachedPath {
    target: ProcessId,
    via: Nid,
    peer: PeerId,
    /// Whether it [is direct](PlainPath::is_direct), once it has been found fit for shortcuts.
    plain: Option<bool>,
}

impl CachedPath {
    #[inline(always)]
    fn is_for(&self, target: ProcessId, via: Nid) -> bool {
        self.target == target && self.via == via
    }
}

#[derive(Debug)]
pub(crate) struct Peers {
    peers: Slab<Peer>,
    by_path: HashMap<Path, PeerId, FixedState>,
    dependant_links: Links,
    cached: Option<CachedPath>,
    /// Counts the changes of the topology.
    generation: u64,
    /// Counts the choices among several paths.
    turns: u64,
}

impl Peers {
    /// The node itself, through its loopback interface.
    pub(crate) const OWN: PeerId = PeerId(0);

    pub(crate) fn new(own: ProcessId, seed: u64) -> Self {
        let mut peers = Self {
            peers: Slab::new(0),
            by_path: HashMap::with_hasher(FixedState::with_seed(seed)),
            dependant_links: Links::default(),
            cached: None,
            generation: 1,
            turns: 0,
        };
        peers.insert(Path::new(NiId::LOOPBACK, own), &Interfaces::new(own));
        peers.hold(Self::OWN);
        peers.rename_own(own);
        peers
    }

    pub(crate) fn rename_own(&mut self, id: ProcessId) {
        (self[Self::OWN].id, self[Self::OWN].via) = (id, id.nid());
    }

    #[inline]
    pub(crate) fn find(&self, path: Path) -> Option<PeerId> {
        self.by_path.get(&path).copied()
    }

    /// `None` if it has been forgotten.
    #[inline(always)]
    pub(crate) fn get(&self, peer: PeerId) -> Option<&Peer> {
        self.peers.at(peer.0)
    }

    /// Whether there is a path in use to a peer, under any of its NIDs.
    pub(crate) fn has_path_to(&self, id: ProcessId, topology: &Topology) -> bool {
        topology.paths_to(id).any(|path| self.find(path).is_some())
    }

    /// The caller must take a hold on the new peer.
    pub(crate) fn insert(&mut self, path: Path, interfaces: &Interfaces) -> PeerId {
        let key = self.peers.insert(Peer {
            id: path.hop,
            ni: path.ni,
            via: interfaces[path.ni].nid,
            other_owner: None,
            credits: PeerCredits::new(interfaces[path.ni].peer_credits),
            backlog: Backlog::default(),
            is_discovered: Cell::new(false),
            sends_owed: 0,
            parked: ParkedShare::default(),
            traffic: Traffic::default(),
            past_traffic: None,
            signs_of_life: 0,
            answered_at: Time::default(),
            is_watched: false,
            is_server: false,
            has_relayed: false,
            connection: ConnectionState::default(),
            dependants: List::default(),
            passed_before: 0,
            derived: Derived {
                generation: Cell::new(0),
                name: Cell::new(path.hop),
                is_only_path: Cell::new(false),
            },
            last_turn: 0,
            holds: 0,
        });
        self.by_path.insert(path, PeerId(key.slot()));
        PeerId(key.slot())
    }

    #[inline]
    pub(crate) fn hold(&mut self, peer: PeerId) {
        self[peer].holds += 1;
    }

    /// Returns whether that was the last hold.
    #[inline]
    pub(crate) fn release(&mut self, peer: PeerId) -> bool {
        self[peer].holds -= 1;
        self[peer].holds == 0
    }

    pub(crate) fn remove(&mut self, peer: PeerId) -> Peer {
        self.cached = None;
        let gone = self.peers.remove(self.peers.key_of(peer.0));
        let gone = gone.expect("a peer is removed once");
        self.by_path.remove(&gone.path());
        gone
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        (self.peers.iter()).map(|(key, peer)| (PeerId(key.slot()), peer))
    }

    /// All but the node itself.
    pub(crate) fn neighbours(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        self.iter().filter(|(peer, _)| *peer != Self::OWN)
    }

    /// What has passed through an interface.
    pub(crate) fn traffic_through(&self, ni: NiId, interfaces: &Interfaces) -> Traffic {
        let mut total = interfaces[ni].past_traffic;
        let peers = self.iter().filter(|(_, peer)| peer.ni == ni);
        peers.for_each(|(_, peer)| total += &peer.traffic);
        total
    }

    /// Makes an MD end with a peer, and takes a hold on that.
    #[inline]
    pub(crate) fn add_dependant(&mut self, peer: PeerId, md: u32) {
        let peer = &mut self.peers[peer.0];
        peer.holds += 1;
        self.dependant_links.push_back(&mut peer.dependants, md);
    }

    /// The caller must release the hold.
    #[inline]
    pub(crate) fn remove_dependant(&mut self, peer: PeerId, md: u32) {
        (self.dependant_links).remove(&mut self.peers[peer.0].dependants, md);
    }

    /// Interfaces, routes, or the NIDs of a peer have changed.
    pub(crate) fn topology_changed(&mut self) {
        self.generation += 1;
        self.cached = None;
    }

    /// A route may have gone down, or the node has closed. That leaves the paths as they are.
    pub(crate) fn forget_cached(&mut self) {
        self.cached = None;
    }

    #[inline(always)]
    pub(crate) fn derived(&self, peer: PeerId, topology: &Topology) -> &Derived {
        let peer = &self[peer];
        if peer.derived.generation.get() != self.generation {
            self.derive(peer, topology);
        }
        &peer.derived
    }

    #[cold]
    fn derive(&self, peer: &Peer, topology: &Topology) {
        let (derived, current) = (&peer.derived, topology.current_id(peer));
        derived.generation.set(self.generation);
        derived.name.set(topology.name_of(current));
        (derived.is_only_path).set(!topology.has_several_paths(peer.id) && current == peer.id);
    }

    /// The name of the original sender of a message that `peer` has brought.
    #[inline(always)]
    pub(crate) fn sender_name(
        &self,
        peer: PeerId,
        source: ProcessId,
        topology: &Topology,
    ) -> ProcessId {
        if source == self[peer].id {
            self.derived(peer, topology).name()
        } else {
            topology.name_of(source)
        }
    }

    /// The path to `target`, if it is in use already and there is no other.
    #[inline(always)]
    pub(crate) fn only_path(
        &mut self,
        target: ProcessId,
        via: Nid,
        topology: &Topology,
    ) -> Option<PeerId> {
        match &self.cached {
            Some(cached) if cached.is_for(target, via) => Some(cached.peer),
            _ => self.look_up_only_path(target, via, topology),
        }
    }

    /// The same, if it is the latest and has been [marked](Self::mark_plain) since.
    #[inline(always)]
    pub(crate) fn plain_path(&self, target: ProcessId, via: Nid) -> Option<PlainPath> {
        match self.cached {
            Some(
                ref one @ CachedPath {
                    peer,
                    plain: Some(is_direct),
                    ..
                },
            ) if one.is_for(target, via) => Some(PlainPath { peer, is_direct }),
            _ => None,
        }
    }

    /// What `only_path` has just returned is fit for shortcuts.
    pub(crate) fn mark_plain(&mut self, path: PlainPath) {
        self.cached
            .iter_mut()
            .for_each(|one| one.plain = Some(path.is_direct));
    }

    fn look_up_only_path(
        &mut self,
        target: ProcessId,
        via: Nid,
        topology: &Topology,
    ) -> Option<PeerId> {
        let ni = topology.interfaces.towards(target.nid(), via)?;
        let peer = self.find(Path::new(ni, target));
        let peer = peer.filter(|&peer| self.derived(peer, topology).is_only_path())?;
        self.cached = Some(CachedPath {
            target,
            via,
            peer,
            plain: None,
        });
        Some(peer)
    }

    /// Remembers the path to a target behind a router, if there is no other.
    pub(crate) fn cache(
        &mut self,
        (target, via): (ProcessId, Nid),
        peer: PeerId,
        topology: &Topology,
    ) {
        if topology.interfaces.ids().len() == 1 && !topology.has_several_paths(target) {
            self.cached = Some(CachedPath {
                target,
                via,
                peer,
                plain: None,
            });
        }
    }

    /// A path has been chosen among several.
    pub(crate) fn note_chosen(&mut self, peer: PeerId) {
        self.turns += 1;
        self[peer].last_turn = self.turns;
    }

    pub(crate) fn turns(&self) -> u64 {
        self.turns
    }
}

impl Index<PeerId> for Peers {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, peer: PeerId) -> &Peer {
        &self.peers[peer.0]
    }
}

impl IndexMut<PeerId> for Peers {
    #[inline]
    fn index_mut(&mut self, peer: PeerId) -> &mut Peer {
        &mut self.peers[peer.0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{id, path, ping_info, topology};

    #[test]
    fn a_cached_path_lasts_only_while_it_is_the_only_one() {
        let mut topology = topology(&["1@tcp"]);
        let (mut peers, target) = (Peers::new(id("1@tcp"), 1), id("7@tcp"));
        assert_eq!(peers.only_path(target, Nid::ANY, &topology), None);
        let peer = peers.insert(path(1, "7@tcp"), &topology.interfaces);
        assert_eq!(peers.only_path(target, Nid::ANY, &topology), Some(peer));
        peers.remove(peer);
        assert_eq!(peers.only_path(target, Nid::ANY, &topology), None);

        let peer = peers.insert(path(1, "7@tcp"), &topology.interfaces);
        assert_eq!(peers.only_path(target, Nid::ANY, &topology), Some(peer));
        (topology.directory).learn(target, &ping_info(&["6@tcp", "7@tcp"]), true);
        peers.topology_changed();
        assert_eq!(peers.only_path(target, Nid::ANY, &topology), None);
        assert_eq!(peers.sender_name(peer, target, &topology), id("6@tcp"));
    }
}
