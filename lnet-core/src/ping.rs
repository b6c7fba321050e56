//! What a node says about itself when pinged (Lustre: `struct lnet_ping_info`).

use ulnet_memory::Memory;
use ulnet_router::{GatewayReport, NetStatus};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, ErrorKind, Event, Nid, ProcessId, error, nid_brought_by};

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
/// needs it among its own items at the end.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LargeItem {
    status: u32,
    nid: [u8; 20],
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

/// The answer of a Multi-Rail node. A kernel needs `0@lo` first.
pub(crate) fn encode(report: &SelfReport<'_>) -> Vec<u8> {
    let mut items = vec![Item {
        nid: Nid::LOOPBACK.to_wire(),
        status: report.sequence,
        own: 0,
    }];
    let listed = |one: &PingInterface| Item {
        nid: one.nid.to_wire(),
        status: if one.up { STATUS_UP } else { STATUS_DOWN },
        own: match one.status {
            NetStatus::Up | NetStatus::Down => 0,
            NetStatus::Silent | NetStatus::Unanswered => UNHEARD,
            NetStatus::LosesLong => UNHEARD | LONG,
        },
    };
    let (large, small): (Vec<_>, Vec<_>) =
        report.interfaces.iter().partition(|one| one.nid.is_large());
    items.extend(small.into_iter().map(listed));
    let large_items = Vec::from_iter(large.iter().map(|one| LargeItem {
        status: listed(one).status,
        nid: one.nid.to_large_wire(),
    }));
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
    let mut last = Vec::from_iter(large.into_iter().map(listed).filter(|item| item.own != 0));
    let room =
        MAX_INTERFACES.saturating_sub(report.interfaces.iter().map(|one| items_for(one.nid)).sum());
    last.extend(report.given_up.iter().take(room).map(|nid| Item {
        nid: nid.to_wire(),
        status: STATUS_GIVEN_UP,
        own: 0,
    }));
    [
        head.as_bytes(),
        items.as_bytes(),
        large_items.as_bytes(),
        last.as_bytes(),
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
    decode_push(peer.nid(), peer, bytes)
}

/// The same for a push. Anyone can be named as its sender, so its addresses count for the neighbour that brought it.
pub(crate) fn decode_push(
    neighbour: Nid,
    peer: ProcessId,
    bytes: &[u8],
) -> Result<PingInfo, Error> {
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
    let word = |value: u32| if swapped { value.swap_bytes() } else { value };
    let long = |value: u64| if swapped { value.swap_bytes() } else { value };

    let count = word(head.items) as usize;
    let items = rest.chunks_exact(size_of::<Item>());
    if count == 0 || count > items.len() {
        return Err(bad(&format!("{count} NIDs, of which {} came", items.len())));
    }
    let read = |bytes: &[u8]| {
        Vec::from_iter(
            bytes
                .chunks(size_of::<Item>())
                .flat_map(Item::read_from_bytes),
        )
    };
    let (items, mut rest) = rest.split_at(count * size_of::<Item>());
    let (mut items, features) = (read(items), word(head.features));
    let mut large: &[u8] = &[];
    if features & FEATURE_LARGE_NIDS != 0 {
        let len = (word(items[0].own) as usize).checked_sub(bytes.len() - rest.len());
        let parts = len.and_then(|len| rest.split_at_checked(len));
        (large, rest) = parts.ok_or_else(|| bad("large NIDs that did not all come"))?;
    }
    let last = read(rest);
    let given_up = last
        .iter()
        .filter(|item| word(item.status) == STATUS_GIVEN_UP);
    let given_up = given_up
        .map(|item| Nid::from_wire(long(item.nid)))
        .collect();
    for bytes in large.chunks(size_of::<LargeItem>()) {
        let item = LargeItem::read_from_bytes(bytes).map_err(|_| bad("part of a large NID"))?;
        let nid = nid_brought_by(neighbour, item.nid);
        let nid = nid.map_err(|cause| bad(&format!("a bad NID: {cause}")))?;
        if nid.lacks_address() {
            return Err(bad("a new IPv6 address, after too many others"));
        }
        let (nid, status) = (long(nid.to_wire()), item.status);
        let own = last
            .iter()
            .find(|own| own.nid == nid)
            .map_or(0, |own| own.own);
        let is_primary = features & FEATURE_LARGE_PRIMARY != 0 && items.len() == count;
        items.insert(
            if is_primary { 1 } else { items.len() },
            Item { nid, status, own },
        );
    }
    let status = |item: &Item| match (word(item.status), word(item.own) & (UNHEARD | LONG)) {
        (STATUS_DOWN, 0) => NetStatus::Down,
        (STATUS_DOWN, _) => NetStatus::Silent,
        (_, 0) => NetStatus::Up,
        (_, UNHEARD) => NetStatus::Unanswered,
        _ => NetStatus::LosesLong,
    };
    let interfaces = items
        .iter()
        .map(|item| PingInterface::new(Nid::from_wire(long(item.nid)), status(item)))
        .filter(|interface| interface.nid != Nid::LOOPBACK)
        // Another host's 127/8 is not ours.
        .filter(|interface| !interface.nid.is_host_local() || !is_remote(peer))
        .collect();
    Ok(PingInfo {
        pid: word(head.pid),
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
