//! From files to a [`Config`]: decoding, telling the formats apart, and combining them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::draft::Draft;
use crate::limits::FILE_BYTES;
use crate::modprobe::{self, Modprobe};
use crate::{Config, Error, Place, import, routes_file, transcript, yaml};

/// Combines files of any format. Module parameters are defaults beneath YAML, whichever comes
/// first; within a format, files count in the order given.
#[derive(Debug, Default)]
#[must_use]
pub struct Reader {
    draft: Draft,
    modprobe: Modprobe,
}

impl Reader {
    /// Nothing read yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies the options of an alias such as `ko2iblnd-opa`, as loading by that name would.
    pub fn load_as(mut self, alias: &str) -> Self {
        self.modprobe.loaded_as.push(alias.into());
        self
    }

    /// Takes host names for peers and gateways, as in `oss1@o2ib`. Reading then blocks on the
    /// system's resolver. Without this, such a name is an error.
    pub fn look_up_names(mut self) -> Self {
        self.draft.looks_up_names = true;
        self
    }

    /// Reads a file, or a directory's `*.conf` files in the order of their names.
    pub fn path(self, path: &Path) -> Result<Self, Error> {
        if !path.is_dir() {
            return self.file(path);
        }
        let entries = fs::read_dir(path).map_err(|cause| unreadable(path, &cause))?;
        let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
        let mut paths = paths.map_err(|cause| unreadable(path, &cause))?;
        paths.retain(|path| path.extension().is_some_and(|end| end == "conf") && !path.is_dir());
        paths.sort();
        if paths.is_empty() {
            let place = Place::named(&path.to_string_lossy());
            return Err(place.says("", "this directory has no *.conf file; name the files"));
        }
        paths
            .iter()
            .try_fold(self, |reader, path| reader.file(path))
    }

    fn file(self, path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| unreadable(path, &cause))?;
        self.text(&path.to_string_lossy(), bytes)
    }

    /// Reads what a file holds. `name` is for messages.
    pub fn text(mut self, name: &str, content: impl AsRef<[u8]>) -> Result<Self, Error> {
        let file = Place::named(name);
        let mut text = decode(content.as_ref(), &file)?;
        if let Some(line) = text.lines().position(|line| line.contains('\u{a0}')) {
            let why = "no-break spaces are read as spaces; a kernel node would not do so";
            self.draft.warn(file.at(line + 1).says("", why));
            text = text.replace('\u{a0}', " ");
        }
        if text.starts_with(Config::EXPORT_HEADING) {
            self.draft.config.own_exports.push(file.file.clone());
        }
        let text = transcript::strip(&text, &file, &mut self.draft)?;
        if modprobe::recognises(&text) {
            self.modprobe.read(&text, &file, &mut self.draft)?;
        } else if routes_file::recognises(&text) {
            import::read(&[routes_file::parse(&text, &file)?], &mut self.draft)?;
        } else {
            let documents = yaml::parse(&text, &file, &mut self.draft)?;
            import::read(&documents, &mut self.draft)?;
        }
        Ok(self)
    }

    /// What the files say together.
    pub fn finish(mut self) -> Result<Config, Error> {
        self.modprobe.apply(&mut self.draft)?;
        Ok(self.draft.finish())
    }
}

impl Config {
    /// Reads one file's content, in any format. `name` is for messages.
    pub fn parse(name: &str, content: impl AsRef<[u8]>) -> Result<Self, Error> {
        Reader::new().text(name, content)?.finish()
    }
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    Place::named(&path.to_string_lossy()).says("", format_args!("cannot read it: {cause}"))
}

/// Reads UTF-8, or UTF-16 after a byte order mark.
///
/// Gives text with plain newlines and no byte order marks, which joined files have in the middle.
/// Bytes that are not UTF-8 are harmless in a comment, and no name or number admits their stand-in.
fn decode(bytes: &[u8], file: &Place) -> Result<String, Error> {
    if bytes.len() > FILE_BYTES {
        let why = format_args!("it is larger than the limit of {} MiB", FILE_BYTES >> 20);
        return Err(file.says("", why));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(line) = text.lines().position(|line| line.contains('\0')) {
        let why = "this is not a text file; give a modprobe file or lnetctl's YAML";
        return Err(file.at(line + 1).says('\0', why));
    }
    Ok(text.replace('\u{feff}', ""))
}
