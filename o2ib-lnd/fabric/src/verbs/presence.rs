//! Tells when a device's removal is complete.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

const PATIENCE: Duration = Duration::from_secs(2);

/// A device's entry in sysfs. The kernel removes that after it has destroyed every object of the device.
#[derive(Clone, Debug)]
pub struct Presence {
    path: PathBuf,
    /// A device that is reset comes back under its name, with another.
    inode: Option<u64>,
    has_gone: Arc<OnceLock<bool>>,
}

impl Presence {
    pub fn of(path: PathBuf) -> Self {
        Self {
            inode: fs::metadata(&path).ok().map(|found| found.ino()),
            path,
            has_gone: Arc::default(),
        }
    }

    /// From the start of a removal or a firmware reset, destroying anything fails with `EIO`. That is
    /// a success once the device has gone, which the first such failure waits for.
    pub fn excuse(&self, destroyed: io::Result<()>) -> io::Result<()> {
        destroyed.or_else(|error| {
            let is_removal = error.raw_os_error() == Some(libc::EIO) && self.inode.is_some();
            if is_removal && (*self.has_gone.get_or_init(|| self.wait()) || !self.is_there()) {
                return Ok(());
            }
            Err(error)
        })
    }

    fn is_there(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| Some(found.ino()) == self.inode)
    }

    fn wait(&self) -> bool {
        let end = Instant::now() + PATIENCE;
        while self.is_there() && Instant::now() < end {
            thread::sleep(Duration::from_millis(10));
        }
        !self.is_there()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_device_that_has_gone_excuses_a_failure_to_destroy() {
        let path = std::env::temp_dir().join(format!("ulnet-device-{}", std::process::id()));
        fs::create_dir(&path).unwrap();
        let presence = Presence::of(path.clone());
        let excuses = |errno| {
            presence
                .excuse(Err(io::Error::from_raw_os_error(errno)))
                .is_ok()
        };
        assert!(!excuses(libc::EIO));
        fs::remove_dir(&path).unwrap();
        assert!(excuses(libc::EIO) && !excuses(libc::EBUSY));
    }
}
