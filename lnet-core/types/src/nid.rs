//! Networks, NIDs and process ids, with their text forms (Lustre: `lnet/lnet/nidstrings.c`).

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::Error;
use crate::error::invalid;

const TCP: u16 = 2;
const O2IB: u16 = 5;
const LO: u16 = 9;
const GIP: u16 = 14;
const EFA: u16 = 18;

/// The first byte of a large NID, which is the length of its address less 4. Others have 0 there.
const LARGE: u8 = 12;

const NET_NAMES: [(u16, &str); 9] = [
    (TCP, "tcp"),
    (O2IB, "o2ib"),
    (LO, "lo"),
    (13, "gni"),
    (GIP, "gip"),
    (15, "ptlf"),
    (16, "kfi"),
    (EFA, "efa"),
    (19, "bxi3f"),
];

/// An LNet network: a type and a number, such as `o2ib` or `tcp1`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Net(u32);

impl Net {
    /// `o2ib`, which is `o2ib0`.
    pub const O2IB: Self = Self((O2IB as u32) << 16);
    /// `tcp`, which is `tcp0`.
    pub const TCP: Self = Self((TCP as u32) << 16);

    /// Whether this is `tcp` with any number.
    pub fn is_tcp(self) -> bool {
        self.kind() == TCP
    }

    /// Whether this is `o2ib` with any number.
    pub fn is_o2ib(self) -> bool {
        self.kind() == O2IB
    }

    /// What follows the type: 1 for `tcp1`.
    pub fn number(self) -> u16 {
        self.0 as u16
    }

    pub(crate) fn kind(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub(crate) fn has_ipv4_addresses(self) -> bool {
        matches!(self.kind(), TCP | O2IB | GIP | EFA)
    }

    pub(crate) fn has_ipv6_addresses(self) -> bool {
        matches!(self.kind(), TCP | EFA)
    }

    fn name(self) -> Option<&'static str> {
        let known = NET_NAMES.iter().find(|(kind, _)| *kind == self.kind());
        known.map(|(_, name)| *name)
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (kind, number) = NET_NAMES
            .iter()
            .find_map(|(kind, name)| Some((*kind, text.strip_prefix(name)?)))
            .ok_or_else(|| format!("{text:?} is not a network such as o2ib, o2ib1 or tcp"))?;
        let number = match number {
            "" => 0,
            _ if kind == LO => return Err("lo takes no number".into()),
            digits => decimal::<u16>(digits)
                .ok_or_else(|| format!("the network number {digits:?} is not 0 to 65535"))?,
        };
        Ok(Self(u32::from(kind) << 16 | u32::from(number)))
    }
}

impl fmt::Display for Net {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name(), self.0 as u16) {
            (Some(name), 0) => f.write_str(name),
            (Some(name), number) => write!(f, "{name}{number}"),
            (None, number) => write!(f, "<{}:{number}>", self.kind()),
        }
    }
}

impl FromStr for Net {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(invalid)
    }
}

/// A network interface's name: an address on a [`Net`], such as `192.0.2.1@o2ib` or `2001:db8::1@tcp`.
///
/// Those of one network and size sort by address.
// A large NID is held as its 20 bytes, with the network's type moved from the second to the last. So the last byte
// tells the two sizes apart, whatever 8 bytes a peer sends, and the first 8 of a large NID are on no real network.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Nid {
    /// The 8-byte form.
    first: u64,
    /// 0 unless it is large, as is `last`.
    middle: u64,
    last: u32,
}

impl Nid {
    /// Matches every NID in an entry's source. Prints as `<?>`.
    pub const ANY: Self = Self::from_wire(u64::MAX);
    /// `0@lo`: the node itself.
    pub const LOOPBACK: Self = Self::from_wire((LO as u64) << 48);

    /// The NID of `address` on `net`.
    pub const fn new(address: Ipv4Addr, net: Net) -> Self {
        Self::from_wire((net.0 as u64) << 32 | address.to_bits() as u64)
    }

    /// The same for either kind of address. An IPv6 one gives a *large* NID, which tcp has and o2ib does not.
    /// One like `::ffff:192.0.2.1` counts as the IPv4 address that it holds.
    pub fn from_ip(address: IpAddr, net: Net) -> Result<Self, Error> {
        Self::of_ip(address, net)
            .map_err(|why| invalid(format_args!("cannot use {address}@{net}: {why}")))
    }

    fn of_ip(address: IpAddr, net: Net) -> Result<Self, String> {
        let address = match address.to_canonical() {
            IpAddr::V4(address) => return Ok(Self::new(address, net)),
            IpAddr::V6(address) if net.has_ipv6_addresses() => address.to_bits(),
            IpAddr::V6(_) => return Err(format!("{net} has no IPv6 addresses, as tcp has")),
        };
        Ok(Self {
            first: u64::from(LARGE) << 56 | u64::from(net.number()) << 40 | (address >> 88) as u64,
            middle: (address >> 24) as u64,
            last: (address as u32) << 8 | u32::from(net.kind()),
        })
    }

    /// The NID whose 20-byte form this is (Lustre: `struct lnet_nid`).
    pub fn from_large_wire(bytes: [u8; 20]) -> Result<Self, Error> {
        let [size, kind, high, low, address @ ..] = bytes;
        let net = Net(u32::from_be_bytes([0, kind, high, low]));
        match (size, address) {
            _ if kind == u8::MAX => Ok(Self::ANY),
            (0, [a, b, c, d, ..]) => Ok(Self::new(Ipv4Addr::new(a, b, c, d), net)),
            (LARGE, _) => Self::from_ip(address.into(), net),
            _ => Err(invalid(format_args!(
                "a NID on {net} has an address of {} bytes",
                u32::from(size) + 4
            ))),
        }
    }

    /// The 20-byte form, which every NID on a network has, for your own messages.
    pub fn to_large_wire(self) -> [u8; 20] {
        let mut bytes = [0; 20];
        if let Some(address) = self.ipv6() {
            bytes[..4].copy_from_slice(&(u32::from(LARGE) << 24 | self.net().0).to_be_bytes());
            bytes[4..].copy_from_slice(&address.octets());
        } else {
            bytes[..8].copy_from_slice(&self.first.to_be_bytes());
            // Such a type does not fit its byte. An impossible size keeps it from passing for another NID.
            if self.net().kind() >= u8::MAX.into() && self != Self::ANY {
                bytes[..2].copy_from_slice(&[u8::MAX, 0]);
            }
        }
        bytes
    }

    /// The NID whose 8-byte form this is. Any 64 bits are one, and none is large.
    #[inline]
    pub const fn from_wire(bits: u64) -> Self {
        Self {
            first: bits,
            middle: 0,
            last: 0,
        }
    }

    /// The 8-byte form, for your own messages: the network in the high half, the address in the low.
    /// A large NID has none, and gives bits that are on no network; see [`to_large_wire`](Self::to_large_wire).
    #[inline]
    pub const fn to_wire(self) -> u64 {
        self.first
    }

    /// The network it is on.
    #[inline]
    pub fn net(self) -> Net {
        match self.last as u8 {
            0 => Net((self.first >> 32) as u32),
            kind => Net(u32::from(kind) << 16 | u32::from((self.first >> 40) as u16)),
        }
    }

    /// Whether its address is an IPv6 one.
    #[inline]
    pub fn is_large(self) -> bool {
        self.last != 0
    }

    /// Whether the two could be neighbours: both are on one network, both are large or not, and both are host-local or not.
    #[inline]
    pub fn is_beside(self, other: Self) -> bool {
        self.net() == other.net()
            && self.is_large() == other.is_large()
            && self.is_host_local() == other.is_host_local()
    }

    /// The address, on networks that have IP addresses.
    pub fn ip(self) -> Option<IpAddr> {
        (self.ipv4().map(IpAddr::V4)).or_else(|| self.ipv6().map(IpAddr::V6))
    }

    #[inline]
    fn ipv6(self) -> Option<Ipv6Addr> {
        let (first, middle) = (u128::from(self.first), u128::from(self.middle));
        let bits = first << 88 | middle << 24 | u128::from(self.last >> 8);
        self.is_large().then_some(Ipv6Addr::from_bits(bits))
    }

    /// The address, if it is an IPv4 one.
    #[inline]
    pub fn ipv4(self) -> Option<Ipv4Addr> {
        let address = Ipv4Addr::from_bits(self.address());
        (self.net().has_ipv4_addresses() && !self.is_large()).then_some(address)
    }

    /// Whether the address is `::1`, or in 127.0.0.0/8, which on o2ib means shared memory.
    #[inline]
    pub fn is_host_local(self) -> bool {
        match self.ipv6() {
            Some(address) => address.is_loopback(),
            None => {
                Ipv4Addr::from_bits(self.address()).is_loopback() && self.net().has_ipv4_addresses()
            }
        }
    }

    /// Fails if the address is a link-local IPv6 one, to which no connection can be made.
    pub fn refuse_link_local(self) -> Result<(), Error> {
        match self.ipv6() {
            Some(address) if address.is_unicast_link_local() => Err(invalid(format_args!(
                "cannot use {self}: a link-local address needs a zone, which a NID does not have; \
                 use a global or unique local one"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether both have one address and one type of network, and so share a listener.
    pub fn shares_address(self, other: Self) -> bool {
        let place = |nid: Self| (nid.net().kind(), nid.ip().ok_or(nid.address()));
        place(self) == place(other)
    }

    /// That of a NID that is not large.
    pub(crate) fn address(self) -> u32 {
        self.first as u32
    }

    fn parse(text: &str) -> Result<Self, String> {
        // The kernel reads a bare address as tcp0, which would be a surprise on an RDMA fabric.
        let (address, net) = text.split_once('@').ok_or("it has no @network")?;
        let net = Net::parse(net)?;
        if address.contains(':') {
            let parsed = address.parse::<Ipv6Addr>();
            let why = |_| format!("{address:?} is not an IPv6 address, with no brackets or zone");
            return Self::of_ip(parsed.map_err(why)?.into(), net);
        }
        let address = if net.has_ipv4_addresses() {
            let parsed = address.parse::<Ipv4Addr>();
            parsed.map_err(|_| crate::host_name::refusal(address))?
        } else {
            let parsed = number(address).filter(|&value| value == 0 || net.kind() != LO);
            let bits = parsed.ok_or_else(|| format!("{address:?} is not an address on {net}"))?;
            Ipv4Addr::from_bits(bits)
        };
        Ok(Self::new(address, net))
    }
}

impl Hash for Nid {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.first);
        if self.is_large() {
            state.write_u128(u128::from(self.middle) << 32 | u128::from(self.last));
        }
    }
}

impl fmt::Display for Nid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let net = self.net();
        f.pad(&match self.ip() {
            _ if *self == Self::ANY => "<?>".into(),
            Some(address) => format!("{address}@{net}"),
            None if net.name().is_some() => format!("{}@{net}", self.address()),
            None => format!("{:x}@{net}", self.address()),
        })
    }
}

impl FromStr for Nid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(|why| {
            let example = if text.contains("::") {
                "2001:db8::1@tcp"
            } else {
                "192.0.2.1@o2ib"
            };
            invalid(format_args!(
                "{text:?} is not a NID: {why}; write one like {example}"
            ))
        })
    }
}

/// One process on a NID: `12345-192.0.2.1@o2ib`, or `U4000-192.0.2.1@o2ib`.
///
/// A kernel, or a ulnet node on the service port, has PID 12345, and a bare NID means that
/// process. Other ulnet nodes are named by `U` and the port they listen on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId {
    /// The fields of its [`Nid`] and the PID, in whole words so that they compare as three.
    first: u64,
    middle: u64,
    last_and_pid: u64,
}

const LUSTRE_PID: u32 = 12345;
const USER_FLAG: u32 = 0x8000_0000;

impl ProcessId {
    /// Matches every PID in an entry's source.
    pub const ANY_PID: u32 = u32::MAX;
    /// Matches every sender in an entry's source.
    pub const ANY: Self = Self::new(Nid::ANY, Self::ANY_PID);

    /// The process with this PID, as it is on the wire.
    #[inline]
    pub const fn new(nid: Nid, pid: u32) -> Self {
        Self {
            first: nid.first,
            middle: nid.middle,
            last_and_pid: (nid.last as u64) << 32 | pid as u64,
        }
    }

    /// The unprivileged ulnet node that listens on `port`.
    pub const fn user(nid: Nid, port: u16) -> Self {
        Self::new(nid, USER_FLAG | port as u32)
    }

    /// The interface.
    #[inline]
    pub fn nid(self) -> Nid {
        Nid {
            first: self.first,
            middle: self.middle,
            last: (self.last_and_pid >> 32) as u32,
        }
    }

    /// The PID as it is on the wire, user flag included.
    #[inline]
    pub fn pid(self) -> u32 {
        self.last_and_pid as u32
    }

    /// The port in a `U` id.
    pub fn user_port(self) -> Option<u16> {
        u16::try_from(self.pid().checked_sub(USER_FLAG)?).ok()
    }

    /// Whether `sender` is this process, or one that its wildcards stand for.
    #[inline]
    pub fn admits(self, sender: Self) -> bool {
        (self.nid() == sender.nid() || self.nid() == Nid::ANY)
            && (self.pid() == sender.pid() || self.pid() == Self::ANY_PID)
    }

    /// Whether it names one process, with no wildcard.
    #[inline]
    pub fn is_exact(self) -> bool {
        self.nid() != Nid::ANY && self.pid() != Self::ANY_PID
    }
}

impl Hash for ProcessId {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.nid(), self.pid()).hash(state);
    }
}

impl From<Nid> for ProcessId {
    #[inline]
    fn from(nid: Nid) -> Self {
        Self::new(nid, LUSTRE_PID)
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.pid() {
            Self::ANY_PID => format!("LNET_PID_ANY-{}", self.nid()),
            pid if pid & USER_FLAG != 0 => format!("U{}-{}", pid & !USER_FLAG, self.nid()),
            pid => format!("{pid}-{}", self.nid()),
        })
    }
}

impl FromStr for ProcessId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let looks_like_pid = |pid: &str| {
            let digits = pid.strip_prefix(['U', 'u']).unwrap_or(pid);
            digits.bytes().all(|byte| byte.is_ascii_digit())
        };
        let Some((pid, nid)) = text.split_once('-').filter(|(pid, _)| looks_like_pid(pid)) else {
            return text.parse::<Nid>().map(Self::from);
        };
        let nid = nid.parse()?;
        let id = match pid.strip_prefix(['U', 'u']) {
            Some(port) => decimal(port)
                .filter(|&port| port != 0)
                .map(|port| Self::user(nid, port)),
            None => decimal(pid)
                .filter(|&pid| pid < USER_FLAG)
                .map(|pid| Self::new(nid, pid)),
        };
        id.ok_or_else(|| {
            invalid(format_args!(
                "{text:?} is not a process id: before the NID write 12345-, \
                 or U and a port from 1 to 65535, like U4000-192.0.2.1@o2ib"
            ))
        })
    }
}

macro_rules! debug_as_display {
    ($($name:ty),*) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}
debug_as_display!(Net, Nid, ProcessId);

/// Digits only: `str::parse` would also take a sign.
pub(crate) fn decimal<T: FromStr>(text: &str) -> Option<T> {
    let digits_only = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| digits_only)
}

pub(crate) fn number(text: &str) -> Option<u32> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) if !hex.starts_with('+') => u32::from_str_radix(hex, 16).ok(),
        _ => decimal(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_bits_agree_with_the_kernel() {
        for (text, bits) in [
            ("0@lo", 0x0009_0000_0000_0000),
            ("192.168.1.10@tcp", 0x0002_0000_c0a8_010a),
            ("192.0.2.1@o2ib", 0x0005_0000_c000_0201),
            ("192.0.2.1@o2ib65535", 0x0005_ffff_c000_0201),
            ("27@gni3", 0x000d_0003_0000_001b),
        ] {
            assert_eq!(text.parse::<Nid>().unwrap().to_wire(), bits);
            assert_eq!(Nid::from_wire(bits).to_string(), text);
        }
        assert_eq!("0x1b@gni0".parse::<Nid>().unwrap().to_string(), "27@gni");
        assert_eq!(Nid::ANY.to_string(), "<?>");
        let retired = Nid::from_wire(0x0003_0001_0000_00ff);
        assert_eq!(retired.to_string(), "ff@<3:1>");
    }

    #[test]
    fn large_nids_agree_with_the_kernel() {
        let nid = |text: &str| text.parse::<Nid>().unwrap();
        let large = nid("2001:DB8:0::1@tcp3");
        assert_eq!(large.to_string(), "2001:db8::1@tcp3");
        let bytes = [
            12, 2, 0, 3, 0x20, 1, 0xd, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1,
        ];
        assert_eq!(large.to_large_wire(), bytes);
        for one in [large, nid("192.0.2.1@o2ib"), nid("::1@tcp"), Nid::ANY] {
            assert_eq!(Nid::from_large_wire(one.to_large_wire()).unwrap(), one);
        }
        let lookalike = Nid::from_wire(0x0c02_0003_2001_0db8);
        Nid::from_large_wire(lookalike.to_large_wire()).unwrap_err();
        assert_eq!((large.net(), large.ipv4()), ("tcp3".parse().unwrap(), None));
        assert!(nid("::1@tcp").is_host_local() && !large.is_host_local());
        let hosts = (1..99).map(|host| nid(&format!("2001:db8::{host}@tcp")));
        assert!(hosts.is_sorted());
        let efa = nid("2001:db8::1@efa3");
        assert_eq!(efa.to_string(), "2001:db8::1@efa3");
        assert!(large.is_beside(nid("2001:db8::2@tcp3")) && !large.is_beside(efa));
        assert!(large.shares_address(nid("2001:db8::1@tcp")) && !large.shares_address(efa));
        let user: ProcessId = "U4000-2001:db8::1@tcp3".parse().unwrap();
        assert_eq!(user, ProcessId::user(large, 4000));
    }

    #[test]
    fn each_bit_of_a_large_nid_is_kept_and_sorts_in_its_place() {
        let net: Net = "tcp65535".parse().unwrap();
        let addresses = [0].into_iter().chain((0..128).map(|bit| 1 << bit));
        let ids = Vec::from_iter(addresses.chain([u128::MAX]).map(|bits| {
            let address = Ipv6Addr::from_bits(bits).into();
            let id = ProcessId::new(Nid::from_ip(address, net).unwrap(), !bits as u32);
            assert_eq!(
                (id.nid().ip(), id.nid().net(), id.pid()),
                (Some(address), net, !bits as u32)
            );
            let cut = Nid::from_wire(id.nid().to_wire());
            assert!(!cut.is_large() && cut.net().name().is_none() && cut != Nid::ANY);
            Nid::from_large_wire(cut.to_large_wire()).unwrap_err();
            id
        }));
        assert!(ids.is_sorted_by(|one, next| one < next && one.nid() < next.nid()));
    }

    #[test]
    fn process_ids_round_trip() {
        let user: ProcessId = "U4000-192.0.2.1@o2ib".parse().unwrap();
        assert_eq!((user.pid(), user.user_port()), (0x8000_0fa0, Some(4000)));
        assert_eq!(user.to_string(), "U4000-192.0.2.1@o2ib");
        let kernel: ProcessId = "192.0.2.1@o2ib".parse().unwrap();
        assert_eq!(kernel.to_string(), "12345-192.0.2.1@o2ib");
        assert_eq!(kernel.to_string().parse::<ProcessId>().unwrap(), kernel);
        assert_eq!(kernel.user_port(), None);
    }

    #[test]
    fn malformed_text_names_the_cause() {
        for (text, cause) in [
            ("", "no @network"),
            ("192.0.2.1", "no @network"),
            ("192.0.2@o2ib", "not an IPv4 address"),
            ("192.0.2.256@o2ib", "not an IPv4 address"),
            ("oss-1@o2ib", "\"oss-1\" is a host name"),
            ("192.0.2.1@02ib", "not a network"),
            ("192.0.2.1@o2ib65536", "0 to 65535"),
            ("192.0.2.1@o2ib+1", "0 to 65535"),
            ("2001:db8::1@o2ib", "no IPv6 addresses"),
            ("[2001:db8::1]@tcp", "no brackets"),
            ("1@lo", "not an address on lo"),
            ("0@lo1", "takes no number"),
            ("U0-192.0.2.1@o2ib", "port from 1 to 65535"),
            ("U70000-192.0.2.1@o2ib", "port from 1 to 65535"),
            ("-192.0.2.1@o2ib", "not a process id"),
            ("a\nb@o2ib", "a\\nb"),
        ] {
            let said = text.parse::<ProcessId>().unwrap_err().to_string();
            assert!(said.contains(cause), "{text:?}: {said}");
        }
    }
}
