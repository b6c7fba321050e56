//! One item of a NID list (Lustre: `cfs_parse_nidlist`).

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::error::invalid;
use crate::nid::decimal;
use crate::range::{Range, Syntax};
use crate::{Error, Net, Nid};

/// A set of NIDs on one network, in Lustre's syntax.
///
/// The address is `*`, a block such as `192.0.2.0/24` or `2001:db8::/64`, one IPv6 address, or four fields.
/// A field is a number, `*`, or a bracketed list of `n`, `low-high` and `low-high/step`: `10.0.[1,4-8/2].*@o2ib`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NidPattern {
    text: String,
    net: Net,
    addresses: Addresses,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Addresses {
    Block { address: u32, mask: u32 },
    LargeBlock { address: u128, mask: u128 },
    Octets(Vec<Field>),
    Numbers(Field),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field(Vec<Range>);

impl NidPattern {
    /// Whether `nid` is in the set.
    pub fn matches(&self, nid: Nid) -> bool {
        nid.net() == self.net && self.addresses.contains(nid)
    }

    /// Whether it has `address`, and its network is of the same type as `net`.
    pub fn has_address(&self, address: IpAddr, net: Net) -> bool {
        self.net.kind() == net.kind() && self.addresses.has(address)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (addresses, net) = text.split_once('@').ok_or("it has no @network")?;
        let net = Net::parse(net)?;
        Ok(Self {
            text: text.into(),
            net,
            addresses: Addresses::parse(addresses, net)?,
        })
    }
}

impl Addresses {
    pub(crate) fn contains(&self, nid: Nid) -> bool {
        let number = || Ipv4Addr::from_bits(nid.address()).into();
        self.has(nid.ip().unwrap_or_else(number))
    }

    fn has(&self, value: IpAddr) -> bool {
        match (self, value) {
            (Self::Block { address, mask }, IpAddr::V4(value)) => {
                (value.to_bits() ^ address) & mask == 0
            }
            (Self::LargeBlock { address, mask }, IpAddr::V6(value)) => {
                (value.to_bits() ^ address) & mask == 0
            }
            (Self::Numbers(field), IpAddr::V4(value)) => field.contains(value.to_bits()),
            // On a network that has such addresses, this is `*`.
            (Self::Numbers(_), IpAddr::V6(_)) => true,
            (Self::Octets(fields), IpAddr::V4(value)) => (fields.iter().zip(value.octets()))
                .all(|(field, octet)| field.contains(octet.into())),
            _ => false,
        }
    }

    fn parse_large(text: &str) -> Result<Self, String> {
        let (address, prefix) = text.split_once('/').unwrap_or((text, "128"));
        let parsed = address.parse::<Ipv6Addr>();
        let bits = decimal::<u32>(prefix).filter(|bits| (1..=128).contains(bits));
        Ok(Self::LargeBlock {
            address: parsed
                .map_err(|_| format!("{address:?} is not an IPv6 address"))?
                .to_bits(),
            mask: u128::MAX
                << (128 - bits.ok_or_else(|| format!("the prefix {prefix:?} is not 1 to 128"))?),
        })
    }

    pub(crate) fn parse(text: &str, net: Net) -> Result<Self, String> {
        if text == "*" || !net.has_ipv4_addresses() {
            return Field::parse(text, u32::MAX).map(Self::Numbers);
        }
        if text.contains(':') && net.has_ipv6_addresses() {
            return Self::parse_large(text);
        }
        if let Some((address, prefix)) = text.split_once('/')
            && let Ok(address) = address.parse::<Ipv4Addr>()
        {
            let bits = decimal::<u32>(prefix).filter(|bits| (1..=32).contains(bits));
            let bits = bits.ok_or_else(|| format!("the prefix {prefix:?} is not 1 to 32"))?;
            return Ok(Self::Block {
                address: address.to_bits(),
                mask: u32::MAX << (32 - bits),
            });
        }
        if text.split('.').count() != 4 {
            return Err("the address does not have four fields".into());
        }
        let fields = text.split('.').map(|field| Field::parse(field, 255));
        fields.collect::<Result<_, _>>().map(Self::Octets)
    }
}

impl Field {
    pub(crate) fn parse(text: &str, max: u32) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self(vec![Range::up_to(max)]));
        }
        Range::parse_list(text, Syntax::Pattern, max)
            .map(Self)
            .ok_or_else(|| {
                format!("{text:?} is not *, a number up to {max} or a list like [1,4-8/2]")
            })
    }

    pub(crate) fn contains(&self, value: u32) -> bool {
        self.0.iter().any(|range| range.contains(value.into()))
    }
}

impl FromStr for NidPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(|why| {
            let example = if text.contains("::") {
                "2001:db8::/64@tcp"
            } else {
                "192.0.2.[1-9]@o2ib"
            };
            invalid(format_args!(
                "{text:?} is not a NID pattern: {why}; write one like {example}"
            ))
        })
    }
}

impl fmt::Display for NidPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_what_they_name() {
        for (pattern, inside, outside) in [
            ("*@o2ib1", "10.1.2.3@o2ib1", "10.1.2.3@o2ib"),
            ("10.0.[1,4-8/2].*@tcp", "10.0.6.200@tcp", "10.0.5.200@tcp"),
            ("10.0.[3-9/2].1@tcp", "10.0.5.1@tcp", "10.0.4.1@tcp"),
            ("192.0.2.128/25@o2ib", "192.0.2.255@o2ib", "192.0.2.1@o2ib"),
            ("192.0.2.7/32@o2ib", "192.0.2.7@o2ib", "192.0.2.6@o2ib"),
            (
                "2001:db8::/64@tcp",
                "2001:db8::9@tcp",
                "2001:db8:0:1::9@tcp",
            ),
            ("2001:db8::1@tcp", "2001:db8::1@tcp", "2001:db8::2@tcp"),
            ("*@tcp", "2001:db8::1@tcp", "2001:db8::1@tcp1"),
            ("*.*.*.*@tcp", "192.0.2.1@tcp", "2001:db8::1@tcp"),
            ("[2-9]@gni", "9@gni", "10@gni"),
        ] {
            let pattern: NidPattern = pattern.parse().unwrap();
            assert!(pattern.matches(inside.parse().unwrap()), "{pattern}");
            assert!(!pattern.matches(outside.parse().unwrap()), "{pattern}");
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for text in [
            "*",
            "10.0.*@tcp",
            "10.0.0.1-5@tcp",
            "10.0.0.[5-1]@tcp",
            "10.0.0.[1-256]@tcp",
            "10.0.0.[1-5/0]@tcp",
            "10.0.0.[]@tcp",
            "10.0.0.0/0@tcp",
            "10.0.0.0/33@tcp",
            "10.0.0.1@*",
        ] {
            assert!(text.parse::<NidPattern>().is_err(), "{text}");
        }
    }
}
