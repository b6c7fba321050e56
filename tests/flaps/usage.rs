//! What a process holds, as Linux counts it.

use std::time::{Duration, Instant};
use std::{fmt, fs};

use ulnet_testkit::PATIENCE;

use crate::harness::status_field;

/// Tables keep the size of their busiest moment, and pools do for seconds. A lost connection or
/// buffer in each round would soon take more than this.
const HEAP_SLACK_KIB: u64 = 2 << 10;
const POOL_SLACK_KIB: u64 = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    descriptors: usize,
    /// Of rings and pools, its own and its peers'.
    mappings: usize,
    heap_kib: u64,
    pool_kib: u64,
}

impl Usage {
    pub fn of(pid: u32) -> Self {
        let kib = |name| status_field(pid, name).trim_end_matches(" kB").parse();
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let files = maps.lines().filter(|line| line.contains("/memfd:"));
        let inodes = files.map(|line| line.split_whitespace().nth(4));
        Self {
            descriptors: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
            mappings: std::collections::HashSet::<_>::from_iter(inodes).len(),
            heap_kib: kib("RssAnon").unwrap(),
            pool_kib: kib("RssShmem").unwrap(),
        }
    }

    /// Waits until the process holds no more than this again.
    pub fn regained_by(self, pid: u32, mut turn: impl FnMut()) -> Self {
        let began = Instant::now();
        loop {
            let now = Self::of(pid);
            if now.descriptors <= self.descriptors
                && now.mappings <= self.mappings
                && now.heap_kib <= self.heap_kib + HEAP_SLACK_KIB
                && now.pool_kib <= self.pool_kib + POOL_SLACK_KIB
            {
                return now;
            }
            assert!(began.elapsed() < PATIENCE, "{self} grew to {now}");
            turn();
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            descriptors,
            mappings,
            heap_kib,
            pool_kib,
        } = self;
        write!(
            f,
            "{descriptors} descriptors, {mappings} shared files, {heap_kib} KiB private, {pool_kib} KiB shared"
        )
    }
}
