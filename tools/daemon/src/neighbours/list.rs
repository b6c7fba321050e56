//! The file that lists a router's neighbours, a NID on each line.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use ulnet::{Nid, Routing};

use crate::RequestQueue;

const INTERVAL: Duration = Duration::from_secs(1);
/// Former neighbours stay listed while they may still be pinged, in case this process ends too.
const FORMER_LIFETIME: Duration = Duration::from_secs(120);
const MAX_NIDS: usize = 1 << 16;
/// A large NID takes up to 49 bytes with its newline.
const MAX_BYTES: u64 = 64 * MAX_NIDS as u64;

#[derive(Debug)]
pub(super) struct List {
    path: PathBuf,
    /// What the file has.
    nids: BTreeSet<Nid>,
    is_failing: bool,
}

impl List {
    /// A file that cannot be read lists nobody.
    pub(super) fn read(path: PathBuf) -> Self {
        let nids = read(&path).unwrap_or_else(|cause| {
            if cause.kind() != ErrorKind::NotFound {
                tracing::warn!("ignoring the list of neighbours in {path:?}: {cause}");
            }
            BTreeSet::new()
        });
        Self {
            path,
            nids,
            is_failing: false,
        }
    }

    pub(super) fn nids(&self) -> impl Iterator<Item = Nid> {
        self.nids.iter().copied()
    }

    /// Keeps it up to date from a thread, which lasts as long as the process, so that no worker
    /// waits for a disk.
    pub(super) fn follow(mut self, queue: RequestQueue) {
        let (mut former, started) = (self.nids.clone(), Instant::now());
        let work = move || {
            loop {
                if started.elapsed() > FORMER_LIFETIME {
                    former.clear();
                }
                if let Some(nids) = connected(&queue) {
                    let all = nids.into_iter().chain(former.iter().copied());
                    self.replace(all.take(MAX_NIDS).collect());
                }
                thread::sleep(INTERVAL);
            }
        };
        if let Err(cause) = thread::Builder::new().name("neighbours".into()).spawn(work) {
            tracing::warn!("cannot start the thread that lists neighbours: {cause}");
        }
    }

    fn replace(&mut self, nids: BTreeSet<Nid>) {
        if nids == self.nids {
            return;
        }
        match write(&self.path, &nids) {
            Ok(()) => (self.nids, self.is_failing) = (nids, false),
            Err(_) if self.is_failing => {}
            Err(cause) => {
                self.is_failing = true;
                tracing::warn!(
                    "cannot write {:?}: {cause}; after a restart, kernel peers may take a minute \
                     to use this router again",
                    self.path
                );
            }
        }
    }
}

/// `None` unless the node routes, so that the list outlasts a drain.
///
/// Only PID 12345 counts. Any other is a ulnet process, which soon looks again by itself, and whose
/// port may be another program's by then.
fn connected(queue: &RequestQueue) -> Option<BTreeSet<Nid>> {
    let snapshot = &queue.sampler().read().ok()?.snapshot;
    let peers = snapshot.peers.iter();
    let peers = peers.filter(|peer| peer.connected && peer.id.user_port().is_none());
    (snapshot.router.routing == Routing::On).then(|| peers.map(|peer| peer.id.nid()).collect())
}

fn read(path: &Path) -> io::Result<BTreeSet<Nid>> {
    let text = io::read_to_string(File::open(path)?.take(MAX_BYTES))?;
    let nids = text.lines().take(MAX_NIDS).map(str::parse::<Nid>);
    (nids.collect::<Result<_, _>>()).map_err(io::Error::other)
}

/// The draft has a fixed name, so that kills do not leave more and more of them.
fn write(path: &Path, nids: &BTreeSet<Nid>) -> io::Result<()> {
    let text = String::from_iter(nids.iter().map(|nid| format!("{nid}\n")));
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_of_large_nids_is_read_whole() {
        let nid = |at| format!("2001:db8:ffff:ffff:ffff:ffff:ffff:{at:x}@tcp65535").parse();
        let nids = BTreeSet::from_iter((0..MAX_NIDS).map(|at| nid(at).unwrap()));
        let path = std::env::temp_dir().join(format!("ulnet-{}.neighbours", std::process::id()));
        write(&path, &nids).unwrap();
        let listed = read(&path);
        fs::remove_file(path).unwrap();
        assert!(listed.unwrap() == nids);
    }
}
