//! Lets the processes of one address agree on which of them talks to a peer.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::bound_ports;
use crate::PeerLock;

/// Where netlink is forbidden the port is taken to be free: refusing would cut the host off for good.
pub fn take(own: Ipv4Addr, peer: SocketAddrV4, net: u16) -> Option<PeerLock> {
    match bound_ports::is_bound(SocketAddrV4::new(own, peer.port())) {
        Ok(true) => return None,
        Ok(false) => {}
        Err(error) => tracing::debug!(%error, "cannot list this host's rdma_cm ports"),
    }
    // An abstract name needs no privilege, and goes with its process however that ends.
    let net = if net == 0 {
        String::new()
    } else {
        format!("/{net}")
    };
    let name = SocketAddr::from_abstract_name(format!("ulnet/claim/{own}/{peer}{net}"));
    match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => None,
        bound => Some(PeerLock {
            _name: bound.ok().map(Into::into),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lock_on_each_peer_lasts_until_it_is_dropped() {
        let own = Ipv4Addr::from_bits(127 << 24 | std::process::id());
        let peer = |last| SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, last), 987);
        let first = take(own, peer(1), 0).unwrap();
        assert!(take(own, peer(1), 0).is_none());
        assert!(take(own, peer(2), 0).is_some());
        assert!(take(own, peer(1), 1).is_some());
        drop(first);
        assert!(take(own, peer(1), 0).is_some());
    }
}
