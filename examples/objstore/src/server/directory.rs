//! The files. Every call here blocks, and none can reach outside the directory.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, Dir, FileType, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::protocol::invalid;

/// Holds objects while they are written. No object's name starts with a dot.
const INCOMING: &str = ".incoming";

/// The name of one entry of the directory, which can be printed on a line.
#[derive(Clone, Debug)]
pub struct Name(String);

impl Name {
    pub fn new(name: &str) -> io::Result<Self> {
        let why = if !(1..=255).contains(&name.len()) {
            "it must have 1 to 255 bytes"
        } else if name.starts_with('.') {
            "it starts with a dot"
        } else if name.contains(|c: char| c == '/' || c.is_control()) {
            "it has a slash or a control character"
        } else {
            return Ok(Self(name.into()));
        };
        let start: String = name.chars().take(40).collect();
        Err(invalid(format!("{start:?} is no object's name: {why}")))
    }

    fn missing(&self) -> io::Error {
        let text = format!("there is no object {:?}", self.0);
        io::Error::new(ErrorKind::NotFound, text)
    }
}

#[derive(Debug)]
pub struct Directory {
    root: OwnedFd,
    incoming: OwnedFd,
}

/// An object that is being written. It is removed if it is dropped before its commit.
#[derive(Debug)]
pub struct Draft {
    directory: Arc<Directory>,
    temporary: String,
    name: Name,
    pub file: File,
}

impl Directory {
    /// Takes an existing directory for this process alone, and removes what a crash left in it.
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = fs::open(path, flags, Mode::empty())?;
        match fs::flock(&root, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return Err(io::Error::other("another server is using it")),
            locked => locked?,
        }
        match fs::mkdirat(&root, INCOMING, Mode::RWXU) {
            Err(Errno::EXIST) => {}
            made => made?,
        }
        let incoming = fs::openat(&root, INCOMING, flags | OFlags::NOFOLLOW, Mode::empty())?;
        for entry in Dir::read_from(&incoming)? {
            match fs::unlinkat(&incoming, entry?.file_name(), AtFlags::empty()) {
                Err(Errno::ISDIR) => {}
                removed => removed?,
            }
        }
        Ok(Arc::new(Self { root, incoming }))
    }

    pub fn create(self: &Arc<Self>, name: Name) -> io::Result<Draft> {
        let temporary = format!("{:032x}", fastrand::u128(..));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.incoming, &temporary, flags, Mode::from(0o644))?;
        Ok(Draft {
            directory: self.clone(),
            temporary,
            name,
            file: file.into(),
        })
    }

    /// Only a regular file is an object. A link is not followed, and a pipe is not waited for.
    pub fn read(&self, name: &Name) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = match fs::openat(&self.root, &name.0, flags, Mode::empty()) {
            Err(Errno::NOENT | Errno::LOOP | Errno::NXIO) => return Err(name.missing()),
            opened => File::from(opened?),
        };
        (file.metadata()?.is_file().then_some(file)).ok_or_else(|| name.missing())
    }

    pub fn delete(&self, name: &Name) -> io::Result<()> {
        let removed = match self.has(name)? {
            true => fs::unlinkat(&self.root, &name.0, AtFlags::empty()),
            false => Err(Errno::NOENT),
        };
        // Also if it is gone, since whoever removed it may not have got this far.
        fs::fsync(&self.root)?;
        match removed {
            Err(Errno::NOENT) => Err(name.missing()),
            removed => Ok(removed?),
        }
    }

    fn has(&self, name: &Name) -> io::Result<bool> {
        match fs::statat(&self.root, &name.0, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(false),
            status => Ok(FileType::from_raw_mode(status?.st_mode).is_file()),
        }
    }

    /// The first names after `last` that fit in `room` bytes, each followed by a newline.
    pub fn list(&self, last: &str, room: usize) -> io::Result<String> {
        let (mut page, mut len, mut cut) = (BTreeSet::new(), 0, None::<String>);
        for entry in Dir::read_from(&self.root)? {
            let entry = entry?;
            let name = entry.file_name().to_str().ok();
            let Some(name) = name.and_then(|name| Name::new(name).ok()) else {
                continue;
            };
            let is_wanted = *name.0 > *last && cut.as_ref().is_none_or(|cut| name.0 < *cut);
            if is_wanted && self.has(&name)? {
                len += name.0.len() + 1;
                page.insert(name.0);
            }
            while len > room {
                cut = page.pop_last();
                len -= cut.as_ref().map_or(len, |name| name.len() + 1);
            }
        }
        Ok(page.into_iter().map(|name| name + "\n").collect())
    }
}

impl Draft {
    /// The bytes are on disk before the name is, and the name before this returns.
    pub fn commit(self, size: u64) -> io::Result<()> {
        let (Directory { root, incoming }, found) = (&*self.directory, self.file.metadata()?.len());
        if found != size {
            return Err(invalid(format!("{found} bytes of {size} were written")));
        }
        self.file.sync_all()?;
        fs::renameat(incoming, &self.temporary, root, &self.name.0)?;
        Ok(fs::fsync(root)?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // It is gone after a commit, and otherwise the next start tries again.
        let _ = fs::unlinkat(&self.directory.incoming, &self.temporary, AtFlags::empty());
    }
}
