//! The model keeps the promises of TCP that the seeds rest on.

use std::io::{IoSlice, IoSliceMut};
use std::net::SocketAddrV4;

use ulnet_sock::simulated::{Options, Result};

use super::*;
use crate::cluster::address;

const OPTIONS: Options = Options {
    user_timeout: Duration::from_secs(10),
    probes: Some((Duration::from_secs(5), Duration::from_secs(1))),
    send_buffer: 4096,
    receive_buffer: 4096,
};

/// Two hosts, with a connection from the first to the second.
struct Pair {
    network: Network,
    tcp: Tcp,
    kernels: [Arc<dyn Kernel>; 2],
    fds: [u32; 2],
}

impl Pair {
    fn new() -> Self {
        let network = Network::new(0).unwrap();
        let tcp = Tcp::new(network.clone(), 0);
        for host in 0..2 {
            network.add_port(address(host), Card::default());
            tcp.add_port(address(host), Card::default());
        }
        let (kernels, at) = (
            [0, 1].map(|owner| tcp.kernel(owner)),
            SocketAddrV4::new(address(1), 988),
        );
        let (listener, _) = kernels[1].listen(at, 1, OPTIONS).unwrap();
        let fds = [kernels[0].connect(address(0), at, OPTIONS).unwrap(), 0];
        let mut pair = Self {
            network,
            tcp,
            kernels,
            fds,
        };
        pair.wait(1);
        pair.fds[1] = pair.kernels[1].accept(listener).unwrap().0;
        pair
    }

    fn wait(&self, milliseconds: u64) {
        let limit = self.network.now() + Duration::from_millis(milliseconds);
        while self.network.now() < limit {
            (self.network).run_until(self.tcp.next_due().min(limit), &mut Vec::new());
            self.tcp.run(&mut Vec::new());
        }
    }

    fn send(&self, host: usize, bytes: &[u8]) -> Result<usize> {
        self.kernels[host].send(self.fds[host], &[IoSlice::new(bytes)])
    }

    fn receive(&self, host: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; 1 << 16];
        let len = self.kernels[host].receive(self.fds[host], &mut [IoSliceMut::new(&mut bytes)])?;
        Ok(bytes[..len].into())
    }

    fn cut(&self, is_cut: bool) {
        (self.network).port(address(1), |port| port.island = is_cut.into());
    }
}

#[test]
fn a_process_that_does_not_read_takes_two_buffers_and_then_times_its_peer_out() {
    let pair = Pair::new();
    for _ in 0..2 {
        assert_eq!(pair.send(0, &[7; 10_000]), Ok(8192));
        pair.wait(1);
    }
    pair.wait(9900);
    assert_eq!(pair.send(0, &[7]), Err(Errno::AGAIN));
    pair.wait(200);
    assert_eq!(pair.send(0, &[7]), Err(Errno::TIMEDOUT));
    assert_eq!(pair.receive(1), Ok(vec![7; 8192]));
}

#[test]
fn what_was_lost_comes_with_the_next_retransmission() {
    let pair = Pair::new();
    pair.cut(true);
    assert_eq!(pair.send(0, b"late"), Ok(4));
    pair.wait(1500);
    pair.cut(false);
    // They come after 0.2, 0.6, 1.4 and 3 seconds.
    pair.wait(1400);
    assert_eq!(pair.receive(1), Err(Errno::AGAIN));
    pair.wait(200);
    assert_eq!(pair.receive(1), Ok(b"late".into()));
}

#[test]
fn keepalives_keep_an_idle_connection_and_find_a_dead_one() {
    let pair = Pair::new();
    pair.wait(60_000);
    assert_eq!(pair.receive(0), Err(Errno::AGAIN));
    pair.cut(true);
    pair.wait(10_001);
    assert_eq!(pair.receive(0), Err(Errno::TIMEDOUT));
}

#[test]
fn a_close_delivers_what_was_sent_and_resets_if_anything_was_unread() {
    for (is_unread, end) in [(false, Ok(Vec::new())), (true, Err(Errno::CONNRESET))] {
        let pair = Pair::new();
        if is_unread {
            pair.send(1, b"unread").unwrap();
            pair.wait(1);
        }
        pair.send(0, b"last").unwrap();
        pair.kernels[0].close(pair.fds[0]);
        pair.wait(1);
        assert_eq!(
            [pair.receive(1), pair.receive(1)],
            [Ok(b"last".into()), end]
        );
    }
}

#[test]
fn a_port_with_no_listener_refuses() {
    let mut pair = Pair::new();
    let to = SocketAddrV4::new(address(1), 989);
    pair.fds[0] = pair.kernels[0].connect(address(0), to, OPTIONS).unwrap();
    assert_eq!(pair.send(0, b"early"), Err(Errno::AGAIN));
    pair.wait(1);
    assert_eq!(pair.send(0, b"early"), Err(Errno::CONNREFUSED));
}
