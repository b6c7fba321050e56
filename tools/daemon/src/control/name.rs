//! What tells one daemon from the others of its user.

use std::fmt;
use std::str::FromStr;

use ulnet::ProcessId;

/// The longest process id has 55.
const MAX_BYTES: usize = 56;

/// A daemon's name, which is fit to be a file's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl From<ProcessId> for Name {
    /// The id as users write it: a bare NID for PID 12345.
    fn from(id: ProcessId) -> Self {
        Self(ulnet_config::short_id(id))
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-@:".contains(c);
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == ':');
        if !starts_well || text.len() > MAX_BYTES || !text.chars().all(allowed) {
            return Err(format!(
                "a name is up to {MAX_BYTES} letters, digits or ._-@:, starting with a letter, digit or colon"
            ));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
