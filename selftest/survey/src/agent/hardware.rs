//! What Linux knows of the ports that an agent uses, and of their errors.

use std::collections::BTreeMap;
use std::fs;
use std::iter::zip;
use std::path::Path;

use ulnet::Nid;
use ulnet_selftest::port_errors::PortErrors;
use ulnet_selftest::sysfs::{name_of, rdma_port, text};
use ulnet_selftest::text::device_name;

use crate::protocol::{Address, Detail};
use crate::results::{Host, Port};

/// The counters at the last reading.
#[derive(Debug, Default)]
pub(super) struct Hardware {
    /// For each rail.
    ports: Vec<PortErrors>,
    /// The segments that were sent, and sent again, if a rail is on tcp.
    tcp: Option<[u64; 2]>,
}

/// A port, and its error counters.
fn port(class: &Path, nid: Nid, interface: &str) -> (Port, PortErrors) {
    let interface = device_name(interface);
    let own = class.join("net").join(interface);
    let driver = fs::read_link(own.join("device/driver")).ok();
    let mut port = Port {
        nid: nid.to_string(),
        interface: interface.into(),
        card: driver.as_deref().and_then(name_of),
        firmware: None,
        mtu: text(own.join("mtu")).and_then(|mtu| mtu.parse().ok()),
        mbit_per_s: text(own.join("speed")).and_then(|speed| speed.parse().ok()),
    };
    if let Some(rdma) = rdma_port(class, interface)
        && let Some(device) = rdma.ancestors().nth(2)
    {
        let names = [name_of(device), text(device.join("board_id"))];
        port.card = Some(Vec::from_iter(names.into_iter().flatten()).join(" "));
        port.firmware = text(device.join("fw_ver"));
        // As in `100 Gb/sec (4X EDR)`.
        let gbit =
            text(rdma.join("rate")).and_then(|rate| rate.split(' ').next()?.parse::<f64>().ok());
        port.mbit_per_s = gbit.map(|gbit| (gbit * 1e3) as u32).or(port.mbit_per_s);
    }
    (port, PortErrors::new(class, interface))
}

fn tcp_segments() -> Option<[u64; 2]> {
    let table = text("/proc/net/snmp")?;
    let mut rows = table.lines().filter(|line| line.starts_with("Tcp:"));
    let columns = BTreeMap::from_iter(zip(rows.next()?.split(' '), rows.next()?.split(' ')));
    let column = |name| columns.get(name)?.parse().ok();
    Some([column("OutSegs")?, column("RetransSegs")?])
}

impl Hardware {
    /// Adds the kernel and the ports to a host that has its NIDs. `class` is `/sys/class`.
    pub fn describe(host: &mut Host, addresses: &[Address], class: &Path) -> Self {
        host.kernel = text("/proc/sys/kernel/osrelease");
        let mut hardware = Self::default();
        for nid in host.nids.iter().filter_map(|nid| nid.parse::<Nid>().ok()) {
            let address = addresses.iter().find(|own| Some(own.ip) == nid.ipv4());
            let found = address.filter(|own| !own.ip.is_loopback());
            let (port, errors) = found.map(|own| port(class, nid, &own.interface)).unzip();
            if nid.net().is_tcp() && port.is_some() {
                hardware.tcp = tcp_segments();
            }
            host.ports.extend(port);
            hardware.ports.push(errors.unwrap_or_default());
        }
        hardware
    }

    /// Adds what the counters have gained since the last call.
    pub fn read(&mut self, detail: &mut Detail) {
        for (rail, counters) in zip(&mut detail.rails, &mut self.ports) {
            rail.port_errors.extend(counters.gains());
        }
        if let Some((last, now)) = self
            .tcp
            .as_mut()
            .and_then(|last| Some((last, tcp_segments()?)))
        {
            let before = std::mem::replace(last, now);
            detail.figures.tcp_segments = now[0].saturating_sub(before[0]);
            detail.figures.tcp_retransmits = now[1].saturating_sub(before[1]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Rail;

    #[test]
    fn an_ipoib_interface_gives_its_card_and_the_errors_of_its_own_port() {
        let class = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let file = class
                .path()
                .join("net/ib1")
                .join(name.replace("CARD", "device/infiniband/mlx4_0"));
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        };
        for (name, text) in [
            ("mtu", "2044"),
            ("dev_port", "1"),
            ("CARD/board_id", "BOARD"),
            ("CARD/fw_ver", "2.42.5000"),
            ("CARD/ports/1/rate", "10 Gb/sec (4X SDR)"),
            ("CARD/ports/2/rate", "56 Gb/sec (4X FDR)"),
            ("CARD/ports/2/counters/symbol_error", "40"),
            ("CARD/ports/2/counters/link_downed", "3"),
        ] {
            write(name, text);
        }
        let mut host = Host {
            nids: vec!["192.0.2.1@o2ib".into()],
            ..Host::default()
        };
        let address = Address {
            interface: "ib1:0".into(),
            ip: [192, 0, 2, 1].into(),
            prefix: 24,
            mbit_per_s: 0,
            has_rdma: true,
        };
        let mut hardware = Hardware::describe(&mut host, &[address], class.path());
        let expected = Port {
            nid: "192.0.2.1@o2ib".into(),
            interface: "ib1".into(),
            card: Some("mlx4_0 BOARD".into()),
            firmware: Some("2.42.5000".into()),
            mtu: Some(2044),
            mbit_per_s: Some(56_000),
        };
        assert_eq!(host.ports, [expected]);

        write("CARD/ports/2/counters/symbol_error", "47");
        let mut detail = Detail {
            rails: vec![Rail::default()],
            ..Detail::default()
        };
        hardware.read(&mut detail);
        assert_eq!(
            detail.rails[0].port_errors,
            [("symbol_error".into(), 7)].into()
        );
    }
}
