//! How far a device is from the CPUs that run the node.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use ulnet_fabric::numa::{allowed_cpus, count_on_node, node_of_device};
use ulnet_sock::Assignment;

/// What firmware calls the distance within one NUMA node.
const LOCAL: u32 = 10;

/// The NUMA node of the device that has an address, if firmware says.
pub(crate) fn node_of(address: IpAddr) -> Option<u32> {
    let device = Assignment::of(address)?.device;
    node_of_device(Path::new("/sys"), "net", &device)
}

/// A thread that may run on several NUMA nodes is as near to one device as to another.
pub(crate) fn distance_to(address: IpAddr) -> u32 {
    let measure = || distance(Path::new("/sys"), node_of(address)?, &allowed_cpus()?);
    let measured = (!address.is_loopback()).then(measure);
    measured.flatten().unwrap_or(LOCAL)
}

fn distance(sysfs: &Path, far: u32, cpus: &[usize]) -> Option<u32> {
    let directory = sysfs.join("devices/system/node");
    let number = |entry: fs::DirEntry| {
        let name = entry.file_name();
        name.to_str()?.strip_prefix("node")?.parse().ok()
    };
    let entries = fs::read_dir(&directory).ok()?.flatten();
    let mut nodes: Vec<u32> = entries.filter_map(number).collect();
    nodes.sort_unstable();
    let has_all = |node: &&u32| count_on_node(sysfs, **node, cpus) == Some(cpus.len());
    let home = nodes.iter().find(has_all)?;
    let row = fs::read_to_string(directory.join(format!("node{home}/distance"))).ok()?;
    let column = nodes.iter().position(|&node| node == far)?;
    row.split_whitespace().nth(column)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_confined_to_one_node_has_a_distance() {
        let sysfs = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("devices/system/node/node0/distance", "10 21\n"),
            ("devices/system/node/node0/cpu0", ""),
            ("devices/system/node/node0/cpu1", ""),
            ("devices/system/node/node4/distance", "21 10\n"),
            ("devices/system/node/node4/cpu2", ""),
            ("class/net/ib0/device/numa_node", "4\n"),
            ("class/net/eth0/device/numa_node", "-1\n"),
        ] {
            let path = sysfs.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let found = |device, cpus| {
            distance(
                sysfs.path(),
                node_of_device(sysfs.path(), "net", device)?,
                cpus,
            )
        };
        assert_eq!(found("ib0", &[0, 1]), Some(21));
        assert_eq!(found("ib0", &[2]), Some(10));
        assert_eq!(found("ib0", &[1, 2]), None);
        assert_eq!(found("eth0", &[0]), None);
    }
}
