//! Range lists, `[1,4-8/2]`, in addresses, NID lists and lists of CPU partitions.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ulnet::{Net, Nid, NidPattern};
use ulnet_types::range::{Range, Syntax};

use crate::limits::{CPTS, EXPANSION};
use crate::names::{parse_net, split_outside_brackets};

const RANGE_LIST_BYTES: usize = 1024;

/// The values of a number or a bracketed list, in the order written.
fn range_list(text: &str, max: u32) -> Result<Vec<u32>, String> {
    let ranges = Range::parse_list(text, Syntax::Config, max)
        .ok_or_else(|| format!("expected a number up to {max} or a list like [1,4-8/2]"))?;
    if ranges.iter().map(|range| range.count()).sum::<u64>() > EXPANSION as u64 {
        return Err(too_many());
    }
    let values = ranges.into_iter().flat_map(Range::values);
    Ok(values.map(|value| value as u32).collect())
}

pub(crate) fn too_many() -> String {
    format!("it expands to more than {EXPANSION} items; narrow the ranges")
}

/// The CPU partitions of a list like `[0,2-3]`, ascending. `*`, which is all of them, gives none.
pub fn parse_cpts(text: &str) -> Result<Vec<u32>, String> {
    let mut cpts = match text.trim() {
        "*" => Vec::new(),
        list => range_list(list, CPTS - 1).map_err(|why| format!("not a CPT list: {why}"))?,
    };
    cpts.sort_unstable();
    cpts.dedup();
    Ok(cpts)
}

/// The NIDs of a list as `lnetctl` takes it: `192.0.2.[1-4]@o2ib,192.0.2.9@tcp`, without `*`.
///
/// The error says why, and leaves it to the caller to quote the text.
pub fn expand_nids(text: &str) -> Result<Vec<Nid>, String> {
    let mut nids = Vec::new();
    let items = split_outside_brackets(text, |c| c == ',' || c.is_whitespace());
    for item in items.into_iter().filter(|item| !item.is_empty()) {
        nids.extend(expand_item(item).map_err(|why| format!("not a NID or NID list: {why}"))?);
        if nids.len() > EXPANSION {
            return Err(too_many());
        }
    }
    if nids.is_empty() {
        return Err("no NID is given; write one like 192.0.2.1@o2ib".into());
    }
    Ok(nids)
}

fn expand_item(item: &str) -> Result<Vec<Nid>, String> {
    let parts = item.split_once('@');
    let (address, net) = parts.ok_or("it has no @network; write one like 192.0.2.1@o2ib")?;
    let net = parse_net(net)?;
    if address.contains('*') {
        return Err("* is not allowed here; write a range like [1-254]".into());
    }
    if address.contains(':') {
        let why = "an IPv6 address has no ranges, brackets or zone; write one like 2001:db8::1@tcp";
        let nid = Nid::from_ip(address.parse().map_err(|_| why)?, net);
        return Ok(vec![nid.map_err(|cause| cause.to_string())?]);
    }
    let nid = |bits| Nid::new(Ipv4Addr::from_bits(bits), net);
    if nid(0).ipv4().is_none() {
        let max = if nid(0) == Nid::LOOPBACK { 0 } else { u32::MAX };
        return Ok(range_list(address, max)?.into_iter().map(nid).collect());
    }
    if address.split('.').count() != 4 {
        return Err("the address must have four fields, like 192.0.2.1".into());
    }
    let mut addresses = vec![0];
    for field in address.split('.') {
        let octets = range_list(field, 255)?;
        if addresses.len().saturating_mul(octets.len()) > EXPANSION {
            return Err(too_many());
        }
        let longer = |high: u32| octets.iter().map(move |octet| high << 8 | octet);
        addresses = addresses.into_iter().flat_map(longer).collect();
    }
    Ok(addresses.into_iter().map(nid).collect())
}

/// A set of addresses, such as `192.0.[2,4].*` or `2001:db8::/64`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressPattern {
    text: String,
    on_tcp: NidPattern,
}

impl AddressPattern {
    /// Whether `address` is in the set.
    pub fn matches(&self, address: IpAddr) -> bool {
        self.on_tcp.has_address(address, Net::TCP)
    }
}

impl FromStr for AddressPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > RANGE_LIST_BYTES {
            return Err(format!("a pattern may be {RANGE_LIST_BYTES} bytes long"));
        }
        let on_tcp = format!("{text}@tcp").parse().map_err(|_| {
            "not an address pattern: expected four fields, each *, 0 to 255 or a list, \
             like 192.0.[2,4-8/2].*, or a block like 2001:db8::/64"
        })?;
        let text = text.into();
        Ok(Self { text, on_tcp })
    }
}

impl fmt::Display for AddressPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
