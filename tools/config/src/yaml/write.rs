//! An ordered tree that prints in the block layouts of `lnetctl`.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};
use ulnet::{Net, Nid};

/// The release of `lnetctl` whose output is imitated. Scripts that grep depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// That of 2.12 and 2.15.
    #[default]
    V2_15,
    /// A list starts in its key's column, and switches are in lower case.
    V2_17,
}

/// The columns by which each level is indented.
#[derive(Clone, Copy)]
enum Indent {
    /// 4 for a map, and 2 for a list within one.
    Classic,
    /// None for a list, and this for its items and for a map.
    Even(usize),
}

impl Layout {
    /// 2.17 prints its sections by several means.
    fn indent(self, section: &str) -> Indent {
        match (self, section) {
            (Self::V2_17, "net" | "peer" | "route") => Indent::Even(6),
            (Self::V2_17, "ping" | "discover" | "udsp") => Indent::Even(2),
            _ => Indent::Classic,
        }
    }
}

/// A YAML value. It prints one key per line, with NIDs and plain names bare and any other text
/// quoted, so that text never reads back as something else.
///
/// ```
/// use ulnet_config::Yaml;
///
/// let ni = Yaml::map().with("status", "up").with("CPT", "[0]");
/// let net = Yaml::map().with("net type", "o2ib").with("local NI(s)", vec![ni]);
/// let text = "\
/// net:
///     - net type: o2ib
///       local NI(s):
///         - status: up
///           CPT: \"[0]\"
/// ";
/// assert_eq!(Yaml::map().with("net", vec![net]).to_string(), text);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Yaml {
    /// A number.
    Integer(i64),
    /// A number that is printed in hexadecimal.
    Hex(u64),
    /// `True` or `False`.
    Switch(bool),
    /// Any text.
    Text(String),
    /// Items. An empty list or map prints as a key with nothing after it.
    List(Vec<Yaml>),
    /// Keys in order, which may repeat.
    Map(Vec<(String, Yaml)>),
}

impl Yaml {
    /// A tunable's value: a number, or the name of a choice.
    pub fn of_tunable(name: &str, value: i64) -> Self {
        let choice = ulnet::tunable(name).filter(|tunable| !tunable.choices.is_empty());
        choice.map_or(value.into(), |tunable| tunable.format(value).into())
    }

    /// An empty map.
    pub fn map() -> Self {
        Self::Map(Vec::new())
    }

    /// Appends a key to a map.
    ///
    /// # Panics
    /// If this is not a map.
    #[must_use]
    pub fn with(mut self, key: impl ToString, value: impl Into<Self>) -> Self {
        let Self::Map(fields) = &mut self else {
            panic!("only a map has keys");
        };
        fields.push((key.to_string(), value.into()));
        self
    }

    /// As [`with`](Self::with), unless there is no value, or it is an empty list or map.
    #[must_use]
    pub fn with_some(self, key: impl ToString, value: Option<impl Into<Self>>) -> Self {
        match value.map(Into::into).filter(|value| !value.is_empty()) {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// Appends several keys.
    #[must_use]
    pub fn with_all(
        self,
        pairs: impl IntoIterator<Item = (impl ToString, impl Into<Self>)>,
    ) -> Self {
        (pairs.into_iter()).fold(self, |map, (key, value)| map.with(key, value))
    }

    /// A map keyed 0, 1 and so on, as `interfaces` is.
    pub fn numbered(values: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::map().with_all(values.into_iter().enumerate())
    }

    /// Whether this is a list or map with nothing in it.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::List(items) => items.is_empty(),
            Self::Map(fields) => fields.is_empty(),
            _ => false,
        }
    }

    /// Its text. [`Display`](fmt::Display) gives that of the default layout.
    pub fn in_layout(&self, layout: Layout) -> String {
        let mut text = String::new();
        (self.write_document(&mut text, layout)).expect("a string takes any text");
        text
    }

    fn write_document(&self, f: &mut dyn Write, layout: Layout) -> fmt::Result {
        match self {
            _ if self.is_empty() => Ok(()),
            Self::Map(sections) => (sections.iter())
                .try_for_each(|(key, value)| value.write_under(key, f, 0, layout.indent(key))),
            _ => self.write(f, 0, Indent::Classic),
        }
    }

    /// Writes whole lines at `column`, the first of which is already indented.
    fn write(&self, f: &mut dyn Write, column: usize, style: Indent) -> fmt::Result {
        let indent = |f: &mut dyn Write, index: usize| match index {
            0 => Ok(()),
            _ => write!(f, "{:column$}", ""),
        };
        match self {
            Self::Integer(value) => writeln!(f, "{value}"),
            Self::Hex(value) => writeln!(f, "{value:#x}"),
            Self::Switch(value) if matches!(style, Indent::Even(_)) => writeln!(f, "{value}"),
            Self::Switch(value) => writeln!(f, "{}", if *value { "True" } else { "False" }),
            Self::Text(text) if is_plain_value(text) => writeln!(f, "{text}"),
            Self::Text(text) => writeln!(f, "{}", Quoted(text)),
            Self::List(items) if items.is_empty() => writeln!(f, "[]"),
            Self::Map(fields) if fields.is_empty() => writeln!(f, "{{}}"),
            Self::List(items) => items.iter().enumerate().try_for_each(|(index, item)| {
                indent(f, index)?;
                let width = match style {
                    Indent::Classic => 2,
                    Indent::Even(width) => width,
                };
                write!(f, "{:width$}", '-')?;
                item.write(f, column + width, style)
            }),
            Self::Map(fields) => fields.iter().enumerate().try_for_each(|(index, field)| {
                indent(f, index)?;
                field.1.write_under(&field.0, f, column, style)
            }),
        }
    }

    fn write_under(
        &self,
        key: &str,
        f: &mut dyn Write,
        column: usize,
        style: Indent,
    ) -> fmt::Result {
        if is_plain_key(key) {
            write!(f, "{key}:")?
        } else {
            write!(f, "{}:", Quoted(key))?
        }
        let inner = match (self, style) {
            _ if self.is_empty() => return writeln!(f),
            (Self::List(_), Indent::Even(_)) => column,
            (Self::Map(_), Indent::Even(width)) => column + width,
            (Self::List(_), Indent::Classic) if column > 0 => column + 2,
            (Self::List(_) | Self::Map(_), Indent::Classic) => column + 4,
            _ => {
                return f
                    .write_char(' ')
                    .and_then(|()| self.write(f, column, style));
            }
        };
        write!(f, "\n{:inner$}", "")?;
        self.write(f, inner, style)
    }
}

impl fmt::Display for Yaml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_document(f, Layout::default())
    }
}

/// Words that YAML 1.1 or 1.2 reads as something other than text.
fn is_reserved(text: &str) -> bool {
    let words = ["true", "false", "yes", "no", "on", "off", "y", "n", "null"];
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
        && !is_reserved(text)
}

fn is_plain_value(text: &str) -> bool {
    let no_number = text.starts_with(|c: char| c.is_ascii_alphabetic()) || text.contains('@');
    // Scripts search for a large NID as `lnetctl` prints it.
    let is_large_nid = text.contains(':') && text.parse::<ulnet::ProcessId>().is_ok();
    no_number && is_made_of(text, "._-@") || is_large_nid
}

fn is_plain_key(key: &str) -> bool {
    is_made_of(key, "._-@ ()[]") && !key.ends_with(' ')
}

struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                ' '..='~' => f.write_char(c)?,
                '\0'..='\u{ffff}' => write!(f, "\\u{:04x}", u32::from(c))?,
                _ => write!(f, "\\U{:08x}", u32::from(c))?,
            }
        }
        f.write_char('"')
    }
}

macro_rules! yaml_from {
    ($($($source:ty),+ => |$value:ident| $made:expr;)+) => {$($(
        impl From<$source> for Yaml {
            fn from($value: $source) -> Self {
                $made
            }
        }
    )+)+};
}

yaml_from! {
    i64 => |value| Self::Integer(value);
    i32, u32, u16, u8 => |value| Self::Integer(value.into());
    // Monitoring reads every number as an i64.
    u64, usize => |value| Self::Integer(value.try_into().unwrap_or(i64::MAX));
    bool => |value| Self::Switch(value);
    String => |value| Self::Text(value);
    &str, Net, Nid => |value| Self::Text(value.to_string());
    Vec<Yaml> => |value| Self::List(value);
}
