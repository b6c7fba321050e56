//! Host names in place of addresses, as in `oss1@o2ib`. Nothing else in ulnet asks the resolver.

use std::borrow::Cow;
use std::net::{IpAddr, ToSocketAddrs};

use crate::nid::decimal;
use crate::{Error, ErrorKind, Net, Nid, NidPattern, ProcessId, error, invalid};

/// As in the DNS.
const NAME_BYTES: usize = 253;

impl Nid {
    /// Reads a NID as `parse` does, or one with a host name for its address, like `oss1@o2ib`.
    ///
    /// A name is looked up once, by the system's resolver, which can block for seconds. So call this
    /// before a node's loop starts or on another thread, such as that of tokio's `spawn_blocking`.
    /// An address, even a malformed one, is never looked up.
    ///
    /// The error is [`Unreachable`](ErrorKind::Unreachable) if the lookup fails. It is
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the text is malformed, or if the name does not
    /// have exactly one address that a NID can hold.
    pub fn resolve(text: &str) -> Result<Self, Error> {
        to_address(text)?.parse()
    }
}

impl ProcessId {
    /// Reads a process id as `parse` does, or one with a host name, like `U4000-oss-1@tcp`.
    ///
    /// It blocks and fails as [`Nid::resolve`] does. Before a name, only `12345-` or a capital `U`
    /// and a port is a PID, so `u12-rack3@tcp` and `7-node@tcp` name hosts.
    pub fn resolve(text: &str) -> Result<Self, Error> {
        to_address(text)?.parse()
    }
}

impl NidPattern {
    /// Reads a pattern as `parse` does, or one host's name and a net, as [`Nid::resolve`] does.
    pub fn resolve(text: &str) -> Result<Self, Error> {
        to_address(text)?.parse()
    }
}

/// Whether a NID, process id or pattern has a host name. It may have ranges, as `oss[1-4]@tcp` does.
pub fn is_in(text: &str) -> bool {
    let mut pieces = text.split('[');
    let mut sample = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        sample += "1";
        sample += piece.split_once(']').map_or("[", |(_, after)| after);
    }
    Named::split(&sample).is_some()
}

/// The same NID, process id or pattern, with an address in place of its host name if it has one.
pub fn to_address(text: &str) -> Result<Cow<'_, str>, Error> {
    let Some(Named { pid, host, net }) = Named::split(text) else {
        return Ok(text.into());
    };
    let net: Net = net.parse()?;
    let found = (host, 0).to_socket_addrs().map_err(|cause| {
        let cause = cause.to_string();
        let cause = cause.trim_start_matches("failed to lookup address information: ");
        let text = format_args!("cannot look up the host {host:?}: {cause}");
        error(ErrorKind::Unreachable, text)
    })?;
    let address = choose(host, net, found.map(|socket| socket.ip()).collect())?;
    Ok(format!("{pid}{address}@{net}").into())
}

/// A NID is one interface, and resolvers reorder their answers, so no address is picked of several.
/// IPv6 counts only for a name that has no IPv4 address.
fn choose(host: &str, net: Net, mut found: Vec<IpAddr>) -> Result<IpAddr, Error> {
    found.sort_unstable();
    found.dedup();
    let is_large = net.has_ipv6_addresses() && found.iter().all(IpAddr::is_ipv6);
    let usable = Vec::from_iter(
        found
            .iter()
            .copied()
            .filter(|one| one.is_ipv6() == is_large),
    );
    let list = |addresses: &[IpAddr]| crate::text::list(addresses.iter().map(IpAddr::to_string));
    match usable[..] {
        [address] => Ok(address),
        [] => Err(invalid(format_args!(
            "the host {host:?} has no IPv4 address, only {}",
            list(&found)
        ))),
        _ => Err(invalid(format_args!(
            "the host {host:?} has several addresses, {}; write the one that you mean",
            list(&usable)
        ))),
    }
}

/// Why `parse` refuses what stands before a NID's `@`.
pub(crate) fn refusal(address: &str) -> String {
    if is_name(address) {
        format!("{address:?} is a host name, which Nid::resolve and ProcessId::resolve look up")
    } else {
        format!("{address:?} is not an IPv4 address")
    }
}

struct Named<'a> {
    /// With its dash, or empty.
    pid: &'a str,
    host: &'a str,
    net: &'a str,
}

impl<'a> Named<'a> {
    fn split(text: &'a str) -> Option<Self> {
        let (process, net) = text.split_once('@')?;
        let is_pid =
            |pid: &str| pid == "12345" || pid.strip_prefix('U').and_then(decimal::<u64>).is_some();
        let dash = process.find('-').filter(|&at| is_pid(&process[..at]));
        let (pid, host) = process.split_at(dash.map_or(0, |at| at + 1));
        let takes_names = net.parse().map_or(true, Net::has_ipv4_addresses);
        (takes_names && is_name(host)).then_some(Self { pid, host, net })
    }
}

/// The resolver would read `192.0.2` or `0x7f.1` as some address, and send `192.0.2.l` to the DNS.
fn is_name(text: &str) -> bool {
    let labels = Vec::from_iter(text.strip_suffix('.').unwrap_or(text).split('.'));
    let is_label = |label: &&str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        !label.is_empty() && !label.starts_with('-') && label.bytes().all(is_allowed)
    };
    let is_number = |label: &&str| match label.as_bytes() {
        [b'0', b'x' | b'X', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        digits => digits.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-')),
    };
    text.len() <= NAME_BYTES
        && labels.iter().all(is_label)
        && !labels.last().is_some_and(is_number)
        && !labels.windows(2).any(|pair| pair.iter().all(is_number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_told_from_a_pid_and_from_a_mistyped_address() {
        for (text, pid, host) in [
            ("oss1@o2ib", "", "oss1"),
            ("U4000-oss-1@tcp", "U4000-", "oss-1"),
            ("u12-rack3@tcp", "", "u12-rack3"),
            ("12345-U1-a.example.@tcp", "12345-", "U1-a.example."),
            ("10-0-0-1.example@tcp", "", "10-0-0-1.example"),
        ] {
            let named = Named::split(text).unwrap();
            assert_eq!((named.pid, named.host), (pid, host));
        }
        let mistyped = "192.0.2 192.0.2.256 192.0.2.1. 192.0.2.l l92.0.2.1 192.0.2.1-4 3221225985 \
            0x7f000001 0x7f.1 U1-192.0.2 u1-192.0.2 192.0.2.[1-4] U[1-2]-192.0.2.1 * a..b -a a[1 ::1";
        for address in mistyped.split(' ').chain(["", "a b"]) {
            assert!(!is_in(&format!("{address}@tcp")), "{address}");
        }
        assert!(is_in("oss[01-04]-ib@o2ib") && !is_in("oss1") && !is_in("oss1@gni"));
    }

    #[test]
    fn only_resolve_looks_a_name_up() {
        let id = ProcessId::resolve("U4000-localhost@tcp1").unwrap();
        assert_eq!(id.to_string(), "U4000-127.0.0.1@tcp1");
        assert_eq!(Nid::resolve("localhost@tcp1").unwrap(), id.nid());
        assert_eq!(Nid::resolve("0@lo").unwrap(), Nid::LOOPBACK);
        let said = "localhost@tcp".parse::<Nid>().unwrap_err().to_string();
        assert!(said.contains("Nid::resolve"), "{said}");
    }

    #[test]
    fn the_choice_does_not_depend_on_the_order_of_the_answers() {
        let choice = |found: &str| {
            let found = found.split(' ').map(|one| one.parse().unwrap());
            choose("a", Net::TCP, found.collect())
                .map_or_else(|why| why.to_string(), |one| one.to_string())
        };
        assert_eq!(choice("192.0.2.1 2001:db8::1 192.0.2.1"), "192.0.2.1");
        assert_eq!(choice("2001:db8::1"), "2001:db8::1");
        assert!(choice("192.0.2.2 192.0.2.1").contains("192.0.2.1 and 192.0.2.2"));
    }
}
