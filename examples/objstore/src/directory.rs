//! The files. Every call here blocks, and none can reach outside the directory.
//!
//! A file has an object's bytes, then its version, and then a mark. One with no mark is an object of
//! version 0.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use crate::protocol::{Entry, Name, Part, Then};

const STORED: [u8; 16] = *b"objstore:stored\n";
const DELETED: [u8; 16] = *b"objstore:deleted";
/// A draft that has not grown for this long has lost its client.
const DRAFT_LIFE: Duration = Duration::from_secs(3600);

/// One server's objects.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    /// Has the drafts of objects while they are written. No object's name starts with a dot.
    incoming: PathBuf,
    root: File,
    /// Held from comparing a draft's version until it has replaced the object.
    commit: Mutex<()>,
}

impl Directory {
    /// Takes an existing directory for this process alone, and removes what a crash left in it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (root, incoming) = (File::open(path)?, path.join(".incoming"));
        root.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => io::Error::other("another server is using it"),
            TryLockError::Error(cause) => cause,
        })?;
        let _ = fs::remove_dir_all(&incoming);
        fs::create_dir(&incoming)?;
        Ok(Self {
            path: path.into(),
            incoming,
            root,
            commit: Mutex::new(()),
        })
    }

    /// Fills as much of `data` as the object has from `offset` on.
    pub(crate) fn read(&self, name: &Name, offset: u64, data: &mut [u8]) -> io::Result<Entry> {
        let path = self.path.join(&name.0);
        // Only a regular file is an object: a link is not followed, and a pipe is not waited for.
        let file = match fs::symlink_metadata(&path) {
            Ok(found) if found.is_file() => File::open(path)?,
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
            _ => return Ok(Entry::default()),
        };
        let (len, mut trailer) = (file.metadata()?.len(), [[0; 16]; 2]);
        if len >= 32 {
            file.read_exact_at(trailer.as_flattened_mut(), len - 32)?;
        }
        let (version, size) = match trailer {
            [version, STORED] => (u128::from_le_bytes(version), Some(len - 32)),
            [version, DELETED] => (u128::from_le_bytes(version), None),
            _ => (0, Some(len)),
        };
        let entry = Entry { version, size };
        let len = entry.part_len(offset).min(data.len());
        file.read_exact_at(&mut data[..len], offset)?;
        Ok(entry)
    }

    pub(crate) fn list(&self) -> io::Result<Vec<(Name, Entry)>> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.path)? {
            if let Ok(Ok(name)) = file?.file_name().into_string().map(Name::try_from) {
                let entry = self.read(&name, 0, &mut [])?;
                entries.push((name, entry));
            }
        }
        Ok(entries)
    }

    /// Each version has a draft of its own, so writes never mix, and repeating one changes nothing.
    pub(crate) fn write(&self, part: &Part, data: &[u8]) -> io::Result<()> {
        let draft = self.incoming.join(format!("{:032x}", part.version));
        let written = self.add_to(&draft, part, data);
        if written.is_err() || part.then != Then::AwaitMore {
            let _commit = self.commit.lock();
            let _ = fs::remove_file(draft);
        } else if part.offset == 0 {
            self.remove_old_drafts()?;
        }
        written
    }

    fn add_to(&self, draft: &Path, part: &Part, data: &[u8]) -> io::Result<()> {
        let is_late = || io::Result::Ok(self.read(&part.name, 0, &mut [])?.version >= part.version);
        if is_late()? {
            // Whoever committed the later one may not have got this far.
            return self.root.sync_all();
        }
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o644)
            .open(draft)?;
        if file.metadata()?.len() < part.offset {
            return Err(io::Error::other(
                "the server has missed a part of the object",
            ));
        }
        file.write_all_at(data, part.offset)?;
        let mark = match part.then {
            Then::AwaitMore => return Ok(()),
            Then::Commit => STORED,
            Then::Delete => DELETED,
        };
        let trailer = [part.version.to_le_bytes(), mark];
        file.write_all_at(trailer.as_flattened(), part.offset + data.len() as u64)?;
        // The bytes are on disk before the name is, and the name before this returns.
        file.sync_all()?;
        let commit = self.commit.lock();
        if !is_late()? {
            if fs::metadata(draft)?.ino() != file.metadata()?.ino() {
                return Err(io::Error::other("the draft was removed, and begun again"));
            }
            fs::rename(draft, self.path.join(&part.name.0))?;
        }
        drop(commit);
        self.root.sync_all()
    }

    fn remove_old_drafts(&self) -> io::Result<()> {
        for draft in fs::read_dir(&self.incoming)?.flatten() {
            let written = draft.metadata().and_then(|found| found.modified());
            if written.is_ok_and(|time| time.elapsed().unwrap_or_default() > DRAFT_LIFE) {
                let _ = fs::remove_file(draft.path());
            }
        }
        Ok(())
    }
}
