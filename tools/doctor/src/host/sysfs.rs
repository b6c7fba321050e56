//! Reads ports from `/sys/class/infiniband`, or from a copy. A file that is missing is not known.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use super::port::{guid, number};
use super::{Hosts, Link, MAX_PORTS, Port, State};
use crate::text::{printable, printable_bytes};

const CLASS: &str = "class/infiniband";
const MAX_VALUE: u64 = 128;
/// RoCE has a GID for each address and version, at the start of a table of hundreds.
const MAX_GIDS: u32 = 64;

impl Hosts {
    pub(crate) fn read_copy(&mut self, directory: &Path) -> io::Result<()> {
        let directory_itself = fs::canonicalize(directory)?;
        if ["/", "/sys", "/sys/class", "/sys/class/infiniband"]
            .map(Path::new)
            .contains(&directory_itself.as_path())
        {
            return self.read_this_host();
        }
        let is_empty = fs::read_dir(directory)?.next().is_none();
        let host = printable(&directory.to_string_lossy());
        if self.ports.iter().any(|port| port.host == host) {
            return Ok(());
        }
        let roots = [directory.join("sys"), directory.into()];
        if let Some(sys) = roots.iter().find(|sys| sys.join("class").is_dir()) {
            self.read_sys(sys, &host)?;
            self.read_opensm_configs_under(directory, &host);
            return Ok(());
        }
        let class = Some(directory.join("infiniband")).filter(|class| class.is_dir());
        if self.read_class(class.as_deref().unwrap_or(directory), &host)? == 0 && !is_empty {
            let text = "it is not a copy of /sys or of /sys/class/infiniband";
            return Err(io::Error::new(io::ErrorKind::InvalidData, text));
        }
        Ok(())
    }

    pub(super) fn read_sys(&mut self, sys: &Path, host: &str) -> io::Result<()> {
        self.read_class(&sys.join(CLASS), host)?;
        let modules = [
            ("ko2iblnd", "ko2iblnd/parameters/service", 987),
            ("ksocklnd", "lnet/parameters/accept_port", 988),
        ];
        let directory = sys.join("module");
        for (module, parameter, default) in modules {
            if !directory.join(module).is_dir() {
                continue;
            }
            let port = value(&directory.join(parameter)).and_then(|text| number(&text));
            let sign = format!("{module} is loaded on {host}");
            self.note(format!(
                "{sign}. Kernel LNet holds port {} on each address that it is configured for, so \
                 `ulnet serve` needs another address or port there.",
                port.unwrap_or(default)
            ));
            self.kernel_lnet.push(sign);
        }
        Ok(())
    }

    /// Returns the number of ports.
    fn read_class(&mut self, class: &Path, host: &str) -> io::Result<usize> {
        let before = self.ports.len();
        for device in children(class)? {
            if device.is_symlink() && !device.exists() {
                return Err(io::Error::other(format!(
                    "{} is a link to what was not copied; docs/doctor.md has a command that copies it",
                    printable(&device.to_string_lossy())
                )));
            }
            let ports = children(&device.join("ports")).unwrap_or_default();
            let ports = ports
                .iter()
                .filter_map(|port| read_port(&device, port, host));
            let room = MAX_PORTS.saturating_sub(self.ports.len());
            self.ports.extend(ports.take(room));
        }
        if self.ports.len() == before {
            self.note(format!(
                "No RDMA device was found on {host}; tcp and shared memory need none."
            ));
        }
        Ok(self.ports.len() - before)
    }
}

fn read_port(device: &Path, directory: &Path, host: &str) -> Option<Port> {
    let read = |name: &str| value(&directory.join(name));
    let count = |name| read(name).and_then(|text| number(&text));
    let mut port = Port {
        host: host.into(),
        device: name_of(device),
        port: number(&name_of(directory))?,
        state: read("state").and_then(|text| State::parse(&text)),
        link_layer: read("link_layer").and_then(|text| Link::parse(&text)),
        lid: count("lid"),
        sm_lid: count("sm_lid"),
        ..Port::default()
    };
    port.set_physical_state(&read("phys_state").unwrap_or_default());
    port.set_first_gid(&read("gids/0").unwrap_or_default());
    port.details.origin = printable(&directory.to_string_lossy());
    port.details.is_host_named = true;
    port.details.node_guid = value(&device.join("node_guid")).and_then(|text| guid(&text));
    port.details.lmc = count("lid_mask_count").unwrap_or(0);

    let counters = ["counters", "hw_counters"].map(|name| children(&directory.join(name)));
    for file in counters.into_iter().flatten().flatten() {
        let count = value(&file).and_then(|text| text.parse().ok());
        let counter = count
            .filter(|&count| count > 0)
            .map(|count| (name_of(&file), count));
        port.details.counters.extend(counter);
    }

    for index in (0..MAX_GIDS).take_while(|_| port.link_layer == Some(Link::Ethernet)) {
        let gid = read(&format!("gids/{index}")).and_then(|gid| gid.parse::<Ipv6Addr>().ok());
        port.addresses
            .extend(gid.and_then(|gid| gid.to_ipv4_mapped()));
        port.interfaces
            .extend(read(&format!("gid_attrs/ndevs/{index}")));
    }
    // IPoIB's interfaces are on the same PCI function, and count its ports from 0.
    for interface in children(&device.join("device/net")).unwrap_or_default() {
        let index = |name| value(&interface.join(name)).and_then(|text| number(&text));
        let index = index("dev_port").max(index("dev_id")).unwrap_or(0);
        if Some(index) == port.port.checked_sub(1) {
            port.interfaces.push(name_of(&interface));
        }
    }
    port.interfaces.sort();
    port.interfaces.dedup();
    port.addresses.sort();
    port.addresses.dedup();
    Some(port)
}

/// In the order of their numbers: `mlx5_2` before `mlx5_10`. None, if there is no such directory.
fn children(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(directory) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths?;
    paths.sort_by_cached_key(|path| {
        let name = name_of(path);
        let stem = name.trim_end_matches(char::is_numeric).to_string();
        (stem, name.len(), name)
    });
    Ok(paths)
}

fn name_of(path: &Path) -> String {
    printable(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// Opening anything but a file could block.
fn value(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    file.take(MAX_VALUE).read_to_end(&mut bytes).ok()?;
    // sysfs says that every file has 4 KiB, and tar fills the rest with NULs.
    bytes.retain(|&byte| byte != 0);
    Some(printable_bytes(&bytes)).filter(|text| !text.is_empty())
}
