//! Errors and warnings, and where in which file they arose.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const TOKEN_CHARS_SHOWN: usize = 80;

/// Where something was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The file's name, or that of another source such as a flag.
    pub file: Arc<str>,
    /// Counted from 1; 0 for the source as a whole.
    pub line: usize,
}

impl Place {
    /// A source without lines, such as `--nid`.
    pub fn named(source: &str) -> Self {
        Self {
            file: source.replace(char::is_control, "?").into(),
            line: 0,
        }
    }

    pub(crate) fn at(&self, line: usize) -> Self {
        let file = self.file.clone();
        Self { file, line }
    }

    /// An error or a warning about `token`, which stands here.
    pub fn says(&self, token: impl ToString, message: impl ToString) -> Diagnostic {
        Diagnostic {
            place: self.clone(),
            token: token.to_string(),
            message: message.to_string(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

impl Serialize for Place {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Place {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::named(&String::deserialize(deserializer)?))
    }
}

/// An error or a warning. It prints on one line, as `file:line: "token": message`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Where the cause is.
    pub place: Place,
    /// The text at fault; empty if that is the whole source.
    pub token: String,
    /// What is wrong with it, and what to do.
    pub message: String,
}

/// Why a configuration cannot be read or used.
pub type Error = Diagnostic;

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.place)?;
        match self.token.char_indices().nth(TOKEN_CHARS_SHOWN) {
            Some((end, _)) => write!(f, "{:?}...: ", &self.token[..end])?,
            None if self.token.is_empty() => {}
            None => write!(f, "{:?}: ", self.token)?,
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// The known name most like `word`, if one is close enough to be what was meant.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (distance, name) = closest(word, known)?;
    (distance <= (word.len() / 3).max(1)).then_some(name)
}

fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<(usize, &'a str)> {
    let word = word.chars().take(TOKEN_CHARS_SHOWN).collect::<String>();
    let word = word.to_lowercase();
    let distance = |name: &str| strsim::osa_distance(&word, &name.to_lowercase());
    let scored = known.into_iter().map(|name| (distance(name), name));
    scored.min_by_key(|(distance, _)| *distance)
}

/// The message for a name that is skipped.
pub(crate) fn unknown<'a>(
    what: &str,
    word: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    match closest(word, known) {
        Some((_, name)) => format!("unknown {what}, ignored; the nearest known one is {name:?}"),
        None => format!("unknown {what}, ignored"),
    }
}
