//! Finds a port in sysfs. `class` is `/sys/class`.

use std::fs;
use std::path::{Path, PathBuf};

/// What a file has, unless that is nothing.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    (fs::read_dir(directory).into_iter().flatten()).filter_map(|entry| Some(entry.ok()?.path()))
}

/// The last part of a path.
pub fn name_of(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into())
}

/// A RoCE port names its interface. An IPoIB interface names its device, and has the port's number less one.
pub fn rdma_port(class: &Path, interface: &str) -> Option<PathBuf> {
    let ports = entries(class.join("infiniband")).flat_map(|device| entries(device.join("ports")));
    let has_it =
        |port: &PathBuf| text(port.join("gid_attrs/ndevs/0")).as_deref() == Some(interface);
    { ports }.find(has_it).or_else(|| {
        let own = class.join("net").join(interface);
        let number: u32 = text(own.join("dev_port"))?.parse().ok()?;
        let device = entries(own.join("device/infiniband")).next()?;
        Some(device.join(format!("ports/{}", number + 1)))
    })
}
