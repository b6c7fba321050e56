//! Maps the pools of peers, as far as the kernel allows.
//!
//! No process sends its pool. It says which of its fds that is, and the peer opens
//! `/proc/PID/fd/N`. The kernel allows that only after the check in ptrace(2), "Ptrace access mode
//! checking": the same user and group ids, a dumpable owner, and no capability that the peer lacks;
//! or else `CAP_SYS_PTRACE`. So a peer gets nothing that it could not take by itself.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Weak};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::ProtFlags;
use ulnet_memory::Pool;

use crate::FabricError;
use crate::mapping::Mapping;

/// Where a peer's pool is.
#[derive(Clone, Copy, Debug)]
pub struct PoolLocation {
    /// The sender of the handshake, on the kernel's word. It is 0 if this process cannot see it.
    pub pid: i32,
    pub fd: u32,
    /// Its [`Pool::id`].
    pub id: u64,
}

impl PoolLocation {
    fn open(self) -> Result<OwnedFd, Errno> {
        // Not opened yet: the peer may have named a device.
        let path = format!("/proc/{}/fd/{}", self.pid, self.fd);
        let found = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let path = format!("/proc/self/fd/{}", found.as_raw_fd());
        // The pid may have passed to another program since, whose pool the sender must not have us
        // read for it. The sender cannot have known the id of that one.
        let expected = format!("/memfd:{} (deleted)", Pool::file_name(self.id));
        if fs::readlink(&path, Vec::new())?.as_bytes() != expected.as_bytes() {
            return Err(Errno::NOENT);
        }
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        fs::open(path, flags, Mode::empty())
    }
}

/// Each is mapped once, however many connections lead to it.
#[derive(Debug, Default)]
pub struct PeerPools(HashMap<(u64, u64), Weak<Mapping>>);

impl PeerPools {
    /// `None` if this process may not read the pool.
    pub fn map(&mut self, pool: PoolLocation) -> Result<Option<Arc<Mapping>>, FabricError> {
        let file = match pool.open() {
            Ok(file) => file,
            // A passing shortage must not leave a connection slow for good.
            Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
                return Err(FabricError::system("open a peer's pool")(errno));
            }
            Err(errno) => {
                tracing::debug!(pool.pid, %errno, "cannot open a peer's pool; it will copy its bulk data");
                return Ok(None);
            }
        };
        let stat = fs::fstat(&file).map_err(FabricError::system("inspect a peer's pool"))?;
        // The id tells files apart when the kernel's 32-bit inode numbers come round.
        let key = (pool.id, stat.st_ino);
        if let Some(mapping) = self.0.get(&key).and_then(Weak::upgrade) {
            return Ok(Some(mapping));
        }
        let mapping = Arc::new(Mapping::of_file(file.as_fd(), ProtFlags::READ)?);
        self.0.retain(|_, mapping| mapping.strong_count() > 0);
        self.0.insert(key, Arc::downgrade(&mapping));
        Ok(Some(mapping))
    }
}
