//! What can be learnt only on the host itself.

use std::io;
use std::net::{IpAddr, SocketAddrV4};
use std::path::Path;

use rustix::process::{Resource, geteuid, getrlimit};
use ulnet_fabric::verbs::is_bound;
use ulnet_o2ib::tunables::SERVICE;

use super::Hosts;
use crate::text::device_name;

const NAME: &str = "this host";

impl Hosts {
    pub(crate) fn read_this_host(&mut self) -> io::Result<()> {
        if self.ports.iter().any(|port| port.details.is_live) {
            return Ok(());
        }
        let first = self.ports.len();
        self.read_sys(Path::new("/sys"), NAME)?;
        self.read_opensm_configs_under(Path::new("/"), NAME);
        if self.ports.len() == first {
            return Ok(());
        }
        // Root has CAP_IPC_LOCK, to which the limit does not apply.
        self.memlock = (getrlimit(Resource::Memlock).current).filter(|_| !geteuid().is_root());

        let (interfaces, mut all) = (ulnet_config::local_interfaces()?, Vec::new());
        for port in &mut self.ports[first..] {
            port.details.is_live = true;
            for interface in &interfaces {
                let name = device_name(&interface.name);
                // A bond lists its members.
                let is_over = |own: &String| {
                    own == name || Path::new(&format!("/sys/class/net/{name}/lower_{own}")).exists()
                };
                if port.interfaces.iter().any(is_over) {
                    port.addresses
                        .extend(interface.addresses.iter().filter_map(|own| match own {
                            IpAddr::V4(address) => Some(*address),
                            IpAddr::V6(_) => None,
                        }));
                }
            }
            port.addresses.sort();
            port.addresses.dedup();
            all.extend(port.addresses.clone());
        }
        for address in all {
            let service = SocketAddrV4::new(address, SERVICE.default as u16);
            if is_bound(service).unwrap_or(false) {
                self.note(format!(
                    "The o2ib port {service} is held, by kernel LNet or by a `ulnet serve`."
                ));
            }
        }
        Ok(())
    }
}
