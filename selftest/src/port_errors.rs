//! The error counters of a network interface, and of the RDMA port under it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::sysfs::{name_of, rdma_port, text};

/// Below an interface's directory.
const INTERFACE_COUNTERS: [&str; 4] = [
    "carrier_down_count",
    "statistics/rx_crc_errors",
    "statistics/rx_missed_errors",
    "statistics/tx_errors",
];
/// Below an RDMA port's directory. Each driver has only some of them.
const RDMA_COUNTERS: [&str; 9] = [
    "counters/link_downed",
    "counters/link_error_recovery",
    "counters/local_link_integrity_errors",
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "counters/symbol_error",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/out_of_sequence",
    "hw_counters/packet_seq_err",
];
/// The counters that congestion does not raise.
pub const DAMAGE: [&str; 7] = [
    "carrier_down_count",
    "link_downed",
    "link_error_recovery",
    "local_link_integrity_errors",
    "port_rcv_errors",
    "rx_crc_errors",
    "symbol_error",
];

/// The counters at the last reading, by their files.
#[derive(Debug, Default)]
pub struct PortErrors(BTreeMap<PathBuf, u64>);

impl PortErrors {
    /// Reads those that an interface has. `class` is `/sys/class`.
    pub fn new(class: &Path, interface: &str) -> Self {
        let own = class.join("net").join(interface);
        let mut files = Vec::from(INTERFACE_COUNTERS.map(|name| own.join(name)));
        if let Some(rdma) = rdma_port(class, interface) {
            files.extend(RDMA_COUNTERS.map(|name| rdma.join(name)));
        }
        let counts = (files.into_iter()).filter_map(|file| count(&file).map(|now| (file, now)));
        Self(counts.collect())
    }

    /// Whether the driver counts what the card sends again.
    pub fn has_retransmissions(&self) -> bool {
        (self.0.keys().filter_map(|file| file.parent())).any(|own| own.ends_with("hw_counters"))
    }

    /// Those that have risen since the last reading, and by how much.
    pub fn gains(&mut self) -> BTreeMap<String, u64> {
        let gain = |(file, last): (&PathBuf, &mut u64)| {
            // Somebody may have cleared it.
            let now = count(file).unwrap_or(*last);
            let more = now.saturating_sub(std::mem::replace(last, now));
            name_of(file).filter(|_| more > 0).map(|name| (name, more))
        };
        self.0.iter_mut().filter_map(gain).collect()
    }
}

fn count(file: &Path) -> Option<u64> {
    text(file)?.parse().ok()
}
