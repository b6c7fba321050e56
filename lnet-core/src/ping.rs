//! What a node says about itself when pinged (Lustre: `struct lnet_ping_info`).

use ulnet_memory::Memory;
use ulnet_router::{GatewayReport, NetStatus};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, ErrorKind, Event, Nid, ProcessId, error};

/// A ping is a GET on this portal...
pub const PORTAL: u32 = 0;
/// ...with these match bits.
pub const MATCH_BITS: u64 = 1 << 63;
/// With `0@lo`, the kernel's default `lnet_interfaces_max`. It pings without end a node with more.
pub(crate) const MAX_INTERFACES: usize = 199;
/// Holds any node's answer, and still fits one o2ib message.
pub const SINK_BYTES: usize = size_of::<Head>() + (MAX_INTERFACES + 2) * size_of::<Item>();

const MAGIC: u32 = 0x7069_6e67;
const FEATURE_NI_STATUS: u32 = 0x02;
const FEATURE_ROUTING_DISABLED: u32 = 0x04;
const FEATURE_MULTI_RAIL: u32 = 0x08;
const FEATURE_DISCOVERY: u32 = 0x10;
const FEATURE_LARGE_NIDS: u32 = 0x20;
const FEATURE_LARGE_PRIMARY: u32 = 0x40;
/// ulnet's own, which kernels ignore: this router counts hops.
const FEATURE_HOP_COUNT: u32 = 1 << 30;
const STATUS_UP: u32 = 0x15aa_c0de;
const STATUS_DOWN: u32 = 0xdead_face;
/// ulnet's own, in the items that follow those that the head counts, which kernels ignore.
const STATUS_GIVEN_UP: u32 = 0x756c_6e65;
/// The same: all that follows this item is [`LargeItem`]s.
const STATUS_LARGE_FOLLOW: u32 = 0x756c_6e36;
/// In [`Item::own`]: the link is up, and the router hears nothing on it.
const UNHEARD: u32 = 1;
/// With that: only long messages go unheard.
const LONG: u32 = 2;

/// In the sender's byte order, as is [`Item`].
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    magic: u32,
    features: u32,
    pid: u32,
    items: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Item {
    nid: u64,
    /// In the first item, `0@lo`, the sequence number.
    status: u32,
    /// In the first item, where the large items end. In the others a kernel leaves it 0, and ulnet has [`UNHEARD`].
    own: u32,
}

/// These follow the items that the head counts. They have no room for [`UNHEARD`], so ulnet repeats one that
/// needs it among its own items at the end, with that as its status.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LargeItem {
    status: u32,
    nid: [u8; 20],
}

impl LargeItem {
    fn new(nid: Nid, status: u32) -> Self {
        let nid = nid.to_large_wire();
        Self { status, nid }
    }
}

/// What ulnet adds to an answer, after all that a kernel reads.
#[derive(Default)]
struct OwnItems {
    given_up: Vec<Nid>,
    /// [`Item::own`] of the large NIDs that have it.
    unheard: Vec<(Nid, u32)>,
}

impl OwnItems {
    fn encode(&self) -> Vec<u8> {
        let item = |nid, status| Item {
            nid,
            status,
            own: 0,
        };
        let (large, small): (Vec<Nid>, Vec<_>) =
            self.given_up.iter().partition(|nid| nid.is_large());
        let mut items =
            Vec::from_iter(small.iter().map(|nid| item(nid.to_wire(), STATUS_GIVEN_UP)));
        let large = large.into_iter().map(|nid| (nid, STATUS_GIVEN_UP));
        let large = large.chain(self.unheard.iter().copied());
        let large = Vec::from_iter(large.map(|(nid, status)| LargeItem::new(nid, status)));
        if !large.is_empty() {
            items.push(item(0, STATUS_LARGE_FOLLOW));
        }
        [items.as_bytes(), large.as_bytes()].concat()
    }

    /// Skips what it does not know, since a kernel may send the rest of its buffer.
    fn decode(mut bytes: &[u8], order: Order) -> Self {
        let mut found = Self::default();
        while let Ok((item, rest)) = Item::read_from_prefix(bytes) {
            bytes = rest;
            match order.word(item.status) {
                STATUS_GIVEN_UP => found.given_up.push(order.nid(item.nid)),
                STATUS_LARGE_FOLLOW => break,
                _ => {}
            }
        }
        for item in bytes
            .chunks(size_of::<LargeItem>())
            .flat_map(LargeItem::read_from_bytes)
        {
            match (Nid::from_large_wire(item.nid), order.word(item.status)) {
                (Ok(nid), STATUS_GIVEN_UP) => found.given_up.push(nid),
                (Ok(nid), own) => found.unheard.push((nid, own)),
                (Err(_), _) => {}
            }
        }
        found
    }
}

/// The sender's byte order.
#[derive(Clone, Copy)]
struct Order {
    swapped: bool,
}

impl Order {
    fn word(self, value: u32) -> u32 {
        if self.swapped {
            value.swap_bytes()
        } else {
            value
        }
    }

    fn nid(self, bits: u64) -> Nid {
        Nid::from_wire(if self.swapped {
            bits.swap_bytes()
        } else {
            bits
        })
    }
}

/// The room that an interface may take in an answer.
pub(crate) fn items_for(nid: Nid) -> usize {
    if nid.is_large() { 3 } else { 1 }
}

/// A peer's answer to a ping.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PingInfo {
    /// The peer's PID, as it is on the wire.
    pub pid: u32,
    /// LNet's `LNET_PING_FEAT_*` bits.
    pub features: u32,
    /// Its interfaces, the primary first, without `0@lo`.
    pub interfaces: Vec<PingInterface>,
    /// The NIDs that it has just removed, if it is ulnet and this is a push.
    pub(crate) given_up: Vec<Nid>,
}

/// One interface in a [`PingInfo`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PingInterface {
    /// Its name.
    pub nid: Nid,
    /// False if the peer reports it down.
    pub up: bool,
    pub(crate) status: NetStatus,
}

impl PingInterface {
    pub(crate) fn new(nid: Nid, status: NetStatus) -> Self {
        let up = status.is_up();
        Self { nid, up, status }
    }
}

impl PingInfo {
    /// Whether the peer says that its NIDs are one node, and accepts pushes.
    pub fn is_multi_rail(&self) -> bool {
        self.features & FEATURE_MULTI_RAIL != 0
    }

    /// Whether the peer says that it forwards between its networks.
    pub fn is_router(&self) -> bool {
        self.features & FEATURE_ROUTING_DISABLED == 0
    }

    pub(crate) fn gateway_report(&self) -> GatewayReport {
        GatewayReport {
            is_router: self.is_router(),
            counts_hops: self.features & FEATURE_HOP_COUNT != 0,
            interfaces: self
                .interfaces
                .iter()
                .map(|one| (one.nid, one.status))
                .collect(),
        }
    }

    pub(crate) fn reports_down(&self, nid: Nid) -> bool {
        (self.interfaces.iter()).any(|one| one.nid == nid && one.status == NetStatus::Down)
    }

    pub(crate) fn uses_discovery(&self) -> bool {
        self.features & FEATURE_DISCOVERY != 0
    }

    /// Reads the final event of a `Node::start_ping`.
    pub fn from_reply(reply: Event) -> Result<Self, Error> {
        reply.status?;
        decode_from(reply.peer, &reply.memory.unwrap_or_default(), reply.length)
    }
}

/// What a node has to say of itself.
pub(crate) struct SelfReport<'a> {
    pub(crate) pid: u32,
    pub(crate) interfaces: &'a [PingInterface],
    pub(crate) sequence: u32,
    pub(crate) given_up: &'a [Nid],
    pub(crate) discovery: bool,
    pub(crate) router: bool,
}

impl SelfReport<'_> {
    fn given_up_that_fit(&self) -> impl Iterator<Item = Nid> {
        let mut used: usize = self.interfaces.iter().map(|one| items_for(one.nid)).sum();
        self.given_up.iter().copied().take_while(move |&nid| {
            used += items_for(nid);
            used <= MAX_INTERFACES
        })
    }
}

/// The answer of a Multi-Rail node. A kernel needs `0@lo` first.
pub(crate) fn encode(report: &SelfReport<'_>) -> Vec<u8> {
    let mut items = vec![Item {
        nid: Nid::LOOPBACK.to_wire(),
        status: report.sequence,
        own: 0,
    }];
    let status = |one: &PingInterface| if one.up { STATUS_UP } else { STATUS_DOWN };
    let own = |one: &PingInterface| match one.status {
        NetStatus::Up | NetStatus::Down => 0,
        NetStatus::Silent | NetStatus::Unanswered => UNHEARD,
        NetStatus::LosesLong => UNHEARD | LONG,
    };
    let (large, small): (Vec<&PingInterface>, Vec<_>) =
        report.interfaces.iter().partition(|one| one.nid.is_large());
    items.extend(small.into_iter().map(|one| Item {
        nid: one.nid.to_wire(),
        status: status(one),
        own: own(one),
    }));
    let large_items = Vec::from_iter(large.iter().map(|one| LargeItem::new(one.nid, status(one))));
    let mut sizes = 0;
    if !large.is_empty() {
        items[0].own =
            (size_of::<Head>() + items.as_bytes().len() + large_items.as_bytes().len()) as u32;
        sizes = FEATURE_LARGE_NIDS
            | (FEATURE_LARGE_PRIMARY * u32::from(report.interfaces[0].nid.is_large()));
    }
    let discovery = if report.discovery {
        FEATURE_DISCOVERY
    } else {
        0
    };
    let routing = if report.router {
        FEATURE_HOP_COUNT
    } else {
        FEATURE_ROUTING_DISABLED
    };
    let head = Head {
        magic: MAGIC,
        features: FEATURE_NI_STATUS | FEATURE_MULTI_RAIL | discovery | routing | sizes,
        pid: report.pid,
        items: items.len() as u32,
    };
    let unheard = large.into_iter().map(|one| (one.nid, own(one)));
    let last = OwnItems {
        given_up: report.given_up_that_fit().collect(),
        unheard: unheard.filter(|&(_, own)| own != 0).collect(),
    };
    [
        head.as_bytes(),
        items.as_bytes(),
        large_items.as_bytes(),
        &last.encode(),
    ]
    .concat()
}

/// The answer of a node that does not route, with every interface up.
#[cfg(test)]
pub(crate) fn plain_answer(pid: u32, nids: &[Nid], discovery: bool) -> Vec<u8> {
    let up = |&nid| PingInterface::new(nid, NetStatus::Up);
    encode(&SelfReport {
        pid,
        interfaces: &nids.iter().map(up).collect::<Vec<_>>(),
        sequence: 1,
        given_up: &[],
        discovery,
        router: false,
    })
}

/// The same as [`decode`], for the first `len` bytes of a ping's sink.
pub(crate) fn decode_from(peer: ProcessId, memory: &Memory, len: usize) -> Result<PingInfo, Error> {
    let bytes = memory.buffers().first().and_then(|sink| sink.get(..len));
    decode(peer, bytes.unwrap_or_default())
}

/// Reads the answer that `peer` gave, in either byte order.
pub(crate) fn decode(peer: ProcessId, bytes: &[u8]) -> Result<PingInfo, Error> {
    let bad = |what: &str| {
        let text = format_args!("{peer} described itself with {what}");
        error(ErrorKind::Protocol, text)
    };
    let (head, rest) = Head::read_from_prefix(bytes).map_err(|_| bad("too few bytes"))?;
    let swapped = match head.magic {
        MAGIC => false,
        other if other.swap_bytes() == MAGIC => true,
        _ => return Err(bad("a wrong magic number")),
    };
    let order = Order { swapped };

    let count = order.word(head.items) as usize;
    let items = rest.chunks_exact(size_of::<Item>());
    if count == 0 || count > items.len() {
        return Err(bad(&format!("{count} NIDs, of which {} came", items.len())));
    }
    let (items, mut rest) = rest.split_at(count * size_of::<Item>());
    let items = Vec::from_iter(
        items
            .chunks(size_of::<Item>())
            .flat_map(Item::read_from_bytes),
    );
    let features = order.word(head.features);
    let mut large: &[u8] = &[];
    if features & FEATURE_LARGE_NIDS != 0 {
        let len = (order.word(items[0].own) as usize).checked_sub(bytes.len() - rest.len());
        let parts = len.and_then(|len| rest.split_at_checked(len));
        (large, rest) = parts.ok_or_else(|| bad("large NIDs that did not all come"))?;
    }
    let OwnItems { given_up, unheard } = OwnItems::decode(rest, order);
    let interface = |nid, status, own: u32| {
        let status = match (order.word(status), own & (UNHEARD | LONG)) {
            (STATUS_DOWN, 0) => NetStatus::Down,
            (STATUS_DOWN, _) => NetStatus::Silent,
            (_, 0) => NetStatus::Up,
            (_, UNHEARD) => NetStatus::Unanswered,
            _ => NetStatus::LosesLong,
        };
        PingInterface::new(nid, status)
    };
    let listed = |item: &Item| interface(order.nid(item.nid), item.status, order.word(item.own));
    let mut interfaces = Vec::from_iter(items.iter().map(listed));
    for bytes in large.chunks(size_of::<LargeItem>()) {
        let item = LargeItem::read_from_bytes(bytes).map_err(|_| bad("part of a large NID"))?;
        let nid = Nid::from_large_wire(item.nid);
        let nid = nid.map_err(|cause| bad(&format!("a bad NID: {cause}")))?;
        let own = unheard
            .iter()
            .find(|one| one.0 == nid)
            .map_or(0, |one| one.1);
        let is_primary = features & FEATURE_LARGE_PRIMARY != 0 && interfaces.len() == count;
        let place = if is_primary { 1 } else { interfaces.len() };
        interfaces.insert(place, interface(nid, item.status, own));
    }
    interfaces.retain(|one| one.nid != Nid::LOOPBACK);
    // Another host's 127/8 is not ours.
    interfaces.retain(|one| !one.nid.is_host_local() || !is_remote(peer));
    Ok(PingInfo {
        pid: order.word(head.pid),
        features,
        interfaces,
        given_up,
    })
}

fn is_remote(peer: ProcessId) -> bool {
    peer.nid() != Nid::LOOPBACK && !peer.nid().is_host_local()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> ProcessId {
        text.parse().unwrap()
    }

    fn encode(id: ProcessId) -> Vec<u8> {
        plain_answer(id.pid(), &[id.nid()], true)
    }

    #[test]
    fn either_byte_order_gives_the_same_answer() {
        let peer = id("192.0.2.1@o2ib");
        let native = encode(peer);
        let (mut other, mut at) = (native.clone(), 0);
        for width in [4, 4, 4, 4, 8, 4, 4, 8, 4, 4] {
            other[at..at + width].reverse();
            at += width;
        }
        let info = decode(peer, &native).unwrap();
        assert_eq!((info.pid, info.features), (12345, 0x1e));
        let (nid, status) = (peer.nid(), NetStatus::Up);
        assert_eq!(info.interfaces, [PingInterface::new(nid, status)]);
        assert_eq!(decode(peer, &other).unwrap(), info);
    }

    #[test]
    fn large_nids_follow_the_others_and_keep_their_rank_and_status() {
        let interfaces = [
            ("2001:db8::1@tcp", NetStatus::Unanswered),
            ("192.0.2.1@o2ib", NetStatus::Up),
            ("2001:db8::2@tcp1", NetStatus::Down),
        ];
        let interfaces = interfaces.map(|(nid, status)| PingInterface::new(id(nid).nid(), status));
        let given_up = [id("2001:db8::3@tcp").nid()];
        let bytes = super::encode(&SelfReport {
            pid: 12345,
            interfaces: &interfaces,
            sequence: 1,
            given_up: &given_up,
            discovery: true,
            router: false,
        });
        let word = |at: usize| u32::from_ne_bytes(*bytes[at..].first_chunk().unwrap());
        assert_eq!([4, 12, 28, 48].map(word), [0x7e, 2, 96, STATUS_UP]);
        let peer = interfaces[0].nid.into();
        let info = decode(peer, &bytes).unwrap();
        assert_eq!(
            (&info.interfaces[..], &info.given_up[..]),
            (&interfaces[..], &given_up[..])
        );
        assert!((0..96).all(|len| decode(peer, &bytes[..len]).is_err()));
    }

    #[test]
    fn a_cut_or_foreign_answer_is_an_error() {
        let peer = id("192.0.2.1@o2ib");
        let whole = encode(peer);
        for len in 0..whole.len() {
            assert!(decode(peer, &whole[..len]).is_err(), "{len}");
        }
        assert!(decode(peer, &[7; 48]).is_err());
    }

    #[test]
    fn a_remote_peers_host_local_nid_is_ignored() {
        let answer = encode(id("127.0.0.1@o2ib"));
        let listed = |peer| decode(id(peer), &answer).unwrap().interfaces.len();
        assert_eq!((listed("192.0.2.1@o2ib"), listed("127.0.0.1@o2ib")), (0, 1));
    }
}
