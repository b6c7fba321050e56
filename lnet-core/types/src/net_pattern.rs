//! Sets of NIDs that may span networks, as policies and fault rules name them.

use std::fmt;
use std::str::FromStr;

use crate::error::invalid;
use crate::nid_pattern::{Addresses, Field};
use crate::{Error, Net, Nid};

/// Whole networks, or some addresses on them: `tcp`, `o2ib[1-3]`, `tcp*`, `192.0.2.[1-9]@o2ib*`,
/// or `*` for everything. The address is written as in a [`NidPattern`](crate::NidPattern).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetPattern {
    text: String,
    /// A network of the right type, and the numbers.
    nets: Option<(Net, Field)>,
    addresses: Option<Addresses>,
}

impl NetPattern {
    /// Whether `nid` is in the set.
    pub fn matches(&self, nid: Nid) -> bool {
        let net = nid.net();
        let is_on = |(of_type, numbers): &(Net, Field)| {
            of_type.kind() == net.kind() && numbers.contains(net.number().into())
        };
        self.nets.as_ref().is_none_or(is_on)
            && (self.addresses.as_ref()).is_none_or(|addresses| addresses.contains(nid))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut pattern = Self {
            text: text.into(),
            nets: None,
            addresses: None,
        };
        if matches!(text, "*" | "*@*") {
            return Ok(pattern);
        }
        let (addresses, nets) = text.split_once('@').unwrap_or(("*", text));
        let (name, numbers) = nets.split_at(nets.find(['[', '*']).unwrap_or(nets.len()));
        let net = Net::parse(name)?;
        let numbers = match numbers {
            "" => Field::parse(&net.number().to_string(), u16::MAX.into())?,
            _ if name != net.to_string() || net.number() != 0 => {
                return Err(format!("{nets:?} has both a number and a range"));
            }
            range => Field::parse(range, u16::MAX.into())?,
        };
        pattern.nets = Some((net, numbers));
        pattern.addresses = Some(Addresses::parse(addresses, net)?);
        Ok(pattern)
    }
}

impl FromStr for NetPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(|why| {
            invalid(format_args!(
                "{text:?} names no networks or NIDs: {why}; write tcp, o2ib[1-3] or 192.0.2.*@tcp"
            ))
        })
    }
}

impl fmt::Display for NetPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_networks_and_addresses() {
        let nids = ["1@tcp", "2@tcp", "1@tcp2", "1@o2ib", "1@o2ib2"];
        let nids = nids.map(|end| format!("192.0.2.{end}").parse().unwrap());
        for (text, expected) in [
            ("*", [1, 1, 1, 1, 1]),
            ("tcp", [1, 1, 0, 0, 0]),
            ("tcp2", [0, 0, 1, 0, 0]),
            ("tcp*", [1, 1, 1, 0, 0]),
            ("o2ib[1-3]", [0, 0, 0, 0, 1]),
            ("*@o2ib0", [0, 0, 0, 1, 0]),
            ("192.0.2.1@tcp*", [1, 0, 1, 0, 0]),
        ] {
            let pattern: NetPattern = text.parse().unwrap();
            let found = nids.map(|nid| u8::from(pattern.matches(nid)));
            assert_eq!(found, expected, "{text}");
        }
    }

    #[test]
    fn a_malformed_pattern_is_refused() {
        for text in ["", "eth0", "tcp1*", "tcp0*", "tcp[", "1.2.3@tcp", "@tcp"] {
            assert!(text.parse::<NetPattern>().is_err(), "{text}");
        }
    }
}
