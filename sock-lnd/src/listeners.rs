//! Takes a port over from kernel LNet, and leaves it so that the kernel can take it back.
//!
//! A closed connection holds its port for a minute, unless it and the new listener have the same option set. The
//! kernel sets only `SO_REUSEPORT` (Lustre: `lnet_sock_create`). But that would also let two listeners share the
//! port, so it is set only for a `bind` that needs it, and only if Linux lists no other listener.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{self, sockopt};

const TABLES: [&str; 2] = ["/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"];
const LISTEN: &str = "0A";

pub(crate) fn listen(socket: &OwnedFd, address: SocketAddr, backlog: i32) -> Result<()> {
    sockopt::set_socket_reuseaddr(socket, true)?;
    match net::bind(socket, &address) {
        Err(Errno::ADDRINUSE) if count(address) == Some(0) => {}
        bound => return bound.and_then(|()| net::listen(socket, backlog)),
    }
    sockopt::set_socket_reuseport(socket, true)?;
    net::bind(socket, &address)?;
    net::listen(socket, backlog)?;
    sockopt::set_socket_reuseport(socket, false)?;
    // Another process may have done the same meanwhile.
    (count(address) == Some(1))
        .then_some(())
        .ok_or(Errno::ADDRINUSE)
}

/// Keeps an accepted socket from holding the port against the kernel once it is closed.
pub(crate) fn yield_port(accepted: &OwnedFd) -> Result<()> {
    sockopt::set_socket_reuseport(accepted, true)
}

/// The sockets that listen there or on the port of every address, unless Linux does not say.
pub(crate) fn count(address: SocketAddr) -> Option<usize> {
    let of_table = |path| {
        let lines = BufReader::new(File::open(path).ok()?).lines().skip(1);
        // Listeners come first, and a server has very many other lines.
        let listeners = lines.map_while(|line| listener(&line.ok()?));
        let is_rival = |other: &SocketAddr| {
            let is_wildcard = other.ip().is_unspecified() && (other.is_ipv6() || address.is_ipv4());
            other.port() == address.port()
                && (is_wildcard || other.ip().to_canonical() == address.ip())
        };
        Some(listeners.filter(is_rival).count())
    };
    // The second is missing where IPv6 is off.
    Some(of_table(TABLES[0])? + of_table(TABLES[1]).unwrap_or(0))
}

/// The address is printed as 32-bit words in the host's byte order.
fn listener(line: &str) -> Option<SocketAddr> {
    let mut fields = line.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    let bits = u128::from_str_radix(address, 16).ok()?;
    let word = |place: u32| ((bits >> (32 * place)) as u32).to_ne_bytes();
    let address = match address.len() {
        8 => IpAddr::from(Ipv4Addr::from(word(0))),
        _ => Ipv6Addr::from(*[3, 2, 1, 0].map(word).as_flattened().first_chunk::<16>()?).into(),
    };
    let port = u16::from_str_radix(port, 16).ok()?;
    (fields.nth(1)? == LISTEN).then_some(SocketAddr::new(address, port))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::{TcpListener, TcpStream};

    use rustix::net::{AddressFamily, SocketType};

    use super::*;

    fn socket() -> OwnedFd {
        net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap()
    }

    fn as_kernel(address: SocketAddr) -> Result<TcpListener> {
        let socket = socket();
        sockopt::set_socket_reuseport(&socket, true)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, 8).map(|()| socket.into())
    }

    fn as_ulnet(address: SocketAddr) -> Result<TcpListener> {
        let socket = socket();
        listen(&socket, address, 8).map(|()| socket.into())
    }

    /// The side that closes first stays in TIME-WAIT.
    fn serve_once(listener: TcpListener, prepare: fn(&OwnedFd) -> Result<()>) {
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        prepare(&listener.accept().unwrap().0.into()).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }

    #[test]
    fn a_port_passes_both_ways_at_once_but_never_from_a_listener() {
        let kernel = as_kernel("127.0.9.88:0".parse().unwrap()).unwrap();
        let address = kernel.local_addr().unwrap();
        assert_eq!(as_ulnet(address).unwrap_err(), Errno::ADDRINUSE);
        serve_once(kernel, |_| Ok(()));
        assert!(TcpListener::bind(address).is_err());

        let ulnet = as_ulnet(address).unwrap();
        assert_eq!(as_ulnet(address).unwrap_err(), Errno::ADDRINUSE);
        serve_once(ulnet, yield_port);
        as_kernel(address).unwrap();
    }
}
