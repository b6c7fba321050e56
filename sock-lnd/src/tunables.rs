//! The tcp settings, under the kernel's names.
//!
//! Where o2ib has the same name it has the same range, so that one value can be asked of both.

use std::net::IpAddr;
use std::time::Duration;

use ulnet_core::parameters;
use ulnet_core::tunable::{ANY_INT, Settings, tunable};

use crate::link;

const DAY: i64 = 86_400;
/// The longest wait that Linux takes for its keepalives, in seconds.
const MAX_PROBE_WAIT: i64 = 32_767;

ulnet_core::tunables! {
    /// The port of a NID's owner.
    pub ACCEPT_PORT = tunable("accept_port", 988, 1..=65_535,
        "The TCP port of PID 12345, on every node")
        .fixed();
    /// Where the owner of a NID takes bulk connections.
    pub ACCEPT_PORT_BULK = tunable("accept_port_bulk", 0, 0..=65_535,
        "The TCP port of PID 12345 for bulk connections, on every node; 0 for accept_port")
        .fixed();
    ACCEPT_BACKLOG = tunable("accept_backlog", 1024, 1..=i32::MAX as i64,
        "TCP connections that may wait to be accepted");
    ACCEPT_TIMEOUT = tunable("accept_timeout", 5, 1..=DAY,
        "Seconds that a new TCP connection has to say hello");
    SOCK_TIMEOUT = tunable("sock_timeout", 50, 0..=DAY,
        "Seconds for a TCP peer to take, finish or acknowledge a message before it is disconnected");
    CREDITS = parameters::CREDITS;
    PEER_CREDITS = tunable("peer_credits", 8, 0..=65_535,
        "Sends in progress to one peer; forced into 1 to credits");
    CONNS_PER_PEER = tunable("conns_per_peer", 1, 0..=65_535,
        "Bulk connections opened to each peer for each direction, at most 64; 0 to go by the link's speed");
    MIN_BULK = tunable("min_bulk", 1024, 0..=i32::MAX as i64,
        "Bytes, with headers, from which a message goes on a bulk TCP connection");
    TX_BUFFER_SIZE = tunable("tx_buffer_size", 0, 0..=i32::MAX as i64,
        "Bytes in a TCP socket's send buffer; 0 lets Linux adjust it");
    RX_BUFFER_SIZE = tunable("rx_buffer_size", 0, 0..=i32::MAX as i64,
        "Bytes in a TCP socket's receive buffer; 0 lets Linux adjust it");
    TOS = parameters::TOS;
    NAGLE = tunable("nagle", 0, 0..=1,
        "1 to let TCP delay small messages");
    KEEPALIVE = tunable("keepalive", 30, ANY_INT,
        "Seconds without a word from a peer before a NOOP tests the connection; 0 for never");
    KEEPALIVE_IDLE = tunable("keepalive_idle", 25, 0..=MAX_PROBE_WAIT,
        "Idle seconds before TCP probes a connection, at most half of sock_timeout; 0 for never");
    KEEPALIVE_INTVL = tunable("keepalive_intvl", 5, 0..=MAX_PROBE_WAIT,
        "Seconds between TCP's probes, at most a tenth of sock_timeout; 0 for no probes");
    SKIP_MR_ROUTE_SETUP = tunable("skip_mr_route_setup", 0, 0..=1,
        "1 to let the routing table choose among devices that share a tcp interface's subnet");
    USE_PRIVILEGED_PORT = tunable("use_privileged_port", 1, 0..=1,
        "1 to connect to PID 12345 from a port below 1024, if the process has CAP_NET_BIND_SERVICE");
    PARK_TIMEOUT = tunable("park_timeout", 4, 1..=DAY,
        "Seconds a full lazy portal may hold up a kernel's connection; keep it below its timeout");
}

/// The effective tcp settings.
#[derive(Clone, Copy, Debug)]
pub struct Tunables {
    pub(crate) accept_port: u16,
    pub(crate) bulk_port: u16,
    pub(crate) accept_backlog: i32,
    pub(crate) accept_timeout: Duration,
    pub(crate) timeout: Duration,
    pub(crate) park_timeout: Duration,
    pub(crate) credits: u32,
    pub(crate) peer_credits: u32,
    pub(crate) conns_per_peer: usize,
    pub(crate) min_bulk: usize,
    pub(crate) send_buffer: usize,
    pub(crate) receive_buffer: usize,
    pub(crate) nagle: bool,
    pub(crate) tos: Option<u8>,
    pub(crate) keepalive: Option<Duration>,
    /// The wait before TCP's first probe, and between the others.
    pub(crate) probes: Option<(Duration, Duration)>,
    pub(crate) pins_device: bool,
    pub(crate) uses_privileged_port: bool,
}

/// Gives `conns_per_peer=0` the value for the speed of the device that has `address`, if that is known.
pub fn fit_to_link(settings: &mut Settings, address: IpAddr) {
    if settings.get(&CONNS_PER_PEER) == 0
        && let Some(mbit_per_s) = link::speed_of(address)
    {
        let count = conns_for_speed(mbit_per_s);
        settings.force(&CONNS_PER_PEER, count, count, "0 goes by the link's speed");
    }
}

/// One, and one more each time that the speed quadruples from 1 Gbit/s (Lustre: `ksocklnd_speed2cpp`).
fn conns_for_speed(mbit_per_s: u32) -> i64 {
    i64::from((mbit_per_s / 1000).max(1).ilog(4) + 1)
}

impl Tunables {
    /// Applies the rules, noting each change in `settings`.
    pub fn resolve(settings: &mut Settings) -> Self {
        let credits = settings.get(&CREDITS);
        settings.force(&PEER_CREDITS, 1, i64::MAX, "it must be at least 1");
        settings.force(&PEER_CREDITS, 1, credits, "it cannot exceed credits");
        settings.force(
            &CONNS_PER_PEER,
            1,
            i64::MAX,
            "0 means 1 on a link of unknown speed",
        );
        settings.force(&CONNS_PER_PEER, 1, 64, "it cannot exceed 64");
        if settings.get(&SOCK_TIMEOUT) == 0 {
            let default = SOCK_TIMEOUT.default;
            settings.force(&SOCK_TIMEOUT, default, default, "0 means the default");
        }
        let timeout = settings.get(&SOCK_TIMEOUT);
        let why = "a dead link must be found within sock_timeout";
        settings.force(&KEEPALIVE_IDLE, 0, (timeout / 2).max(1), why);
        settings.force(&KEEPALIVE_INTVL, 0, (timeout / 10).max(1), why);
        let tos = parameters::tos(settings);

        let seconds = |tunable| Duration::from_secs(settings.get(tunable).max(0) as u64);
        let unless_zero = |tunable| Some(seconds(tunable)).filter(|time| !time.is_zero());
        Self {
            accept_port: settings.get(&ACCEPT_PORT) as u16,
            bulk_port: match settings.get(&ACCEPT_PORT_BULK) {
                0 => settings.get(&ACCEPT_PORT),
                port => port,
            } as u16,
            accept_backlog: settings.get(&ACCEPT_BACKLOG) as i32,
            accept_timeout: seconds(&ACCEPT_TIMEOUT),
            timeout: seconds(&SOCK_TIMEOUT),
            park_timeout: seconds(&PARK_TIMEOUT),
            credits: credits as u32,
            peer_credits: settings.get(&PEER_CREDITS) as u32,
            conns_per_peer: settings.get(&CONNS_PER_PEER) as usize,
            min_bulk: settings.get(&MIN_BULK) as usize,
            send_buffer: settings.get(&TX_BUFFER_SIZE) as usize,
            receive_buffer: settings.get(&RX_BUFFER_SIZE) as usize,
            nagle: settings.get(&NAGLE) != 0,
            tos,
            keepalive: unless_zero(&KEEPALIVE),
            probes: unless_zero(&KEEPALIVE_IDLE).zip(unless_zero(&KEEPALIVE_INTVL)),
            pins_device: settings.get(&SKIP_MR_ROUTE_SETUP) == 0,
            uses_privileged_port: settings.get(&USE_PRIVILEGED_PORT) != 0,
        }
    }

    /// Shorter than an operation's usual deadline, so that the error can say that nothing was sent.
    pub(crate) fn connect_timeout(&self) -> Duration {
        (self.timeout / 4).max(Duration::from_secs(5).min(self.timeout))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_gets_one_more_connection_each_time_that_its_speed_quadruples() {
        let speeds = [0, 100, 3999, 4000, 10_000, 16_000, 63_999, 64_000, 400_000];
        assert_eq!(speeds.map(conns_for_speed), [1, 1, 1, 2, 2, 3, 3, 4, 5]);
    }

    #[test]
    fn a_link_of_unknown_speed_gets_one_connection_unless_more_are_asked_for() {
        for (asked, effective) in [(0, 1), (3, 3)] {
            let mut settings = Settings::new(&ALL, &[("conns_per_peer".into(), asked)]).unwrap();
            fit_to_link(&mut settings, [127, 0, 0, 1].into());
            assert_eq!(Tunables::resolve(&mut settings).conns_per_peer, effective);
        }
    }
}
