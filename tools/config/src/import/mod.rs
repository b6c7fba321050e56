//! The sections of `lnetctl`'s YAML, of every release since 2.7.

mod global;
mod net;
mod peer;
mod route;
mod udsp;

use crate::diagnostic::unknown;
use crate::draft::Draft;
use crate::yaml::{Field, Node, Value};
use crate::{ActionKind, Error, Place, nearest, parse_net};

const SECTIONS: [&str; 11] = [
    "net", "ip2nets", "route", "peer", "routing", "buffers", "global", "numa", "udsp", "ping",
    "discover",
];
/// Output that configures nothing.
const REPORTS: [&str; 3] = ["statistics", "peer list", "forwarding"];
/// The top keys of `lnetctl`'s error blocks.
const VERBS: [&str; 8] = [
    "add",
    "del",
    "show",
    "configure",
    "unconfigure",
    "manage",
    "set",
    "import",
];
/// Keys that any entry may have, for the sake of its errors and of `import --show`.
const ANYWHERE: [&str; 2] = ["seq_no", "detail"];
/// What `show -v` adds to a local or a peer's interface.
const STATISTICS: [&str; 6] = [
    "statistics",
    "sent_stats",
    "received_stats",
    "dropped_stats",
    "health stats",
    "udsp info",
];

pub(crate) fn read(documents: &[Node], draft: &mut Draft) -> Result<(), Error> {
    let mut sections = Vec::new();
    for document in documents {
        let why = "expected a modprobe line (options lnet ...) or a YAML section (net:)";
        match &document.value {
            Value::Empty => {}
            Value::Map(fields) => sections.extend(fields),
            Value::Text(text) => return Err(document.place.says(text, why)),
            Value::List(_) => return Err(document.place.says('-', why)),
        }
    }
    let known = || SECTIONS.into_iter().chain(REPORTS).chain(VERBS);
    let is_ours = |section: &&Field| nearest(&section.key, known()).is_some();
    if let Some(first) = sections.first().filter(|_| !sections.iter().any(is_ours)) {
        let why = match parse_net(&first.key) {
            Ok(_) => {
                "invalid key: lnet_routes.conf has a line like tcp1: { gateway: NID } for each route"
            }
            Err(_) => "invalid key: the file has no LNet section, such as net:, route: or global:",
        };
        return Err(first.place().says(&first.key, why));
    }
    sections.iter().try_for_each(|field| section(field, draft))
}

fn section(field: &Field, draft: &mut Draft) -> Result<(), Error> {
    let read = match field.key.as_str() {
        "net" => net::net,
        "ip2nets" => net::rule,
        "route" => route::route,
        "peer" => peer::peer,
        "udsp" => udsp::udsp,
        "ping" => |entry: &Entry, draft: &mut Draft| peer::action(ActionKind::Ping, entry, draft),
        "discover" => {
            |entry: &Entry, draft: &mut Draft| peer::action(ActionKind::Discover, entry, draft)
        }
        "global" | "numa" | "routing" | "buffers" => return global::section(field, draft),
        key if REPORTS.contains(&key) => return Ok(()),
        key if VERBS.contains(&key) => {
            let why = "an error report of lnetctl, ignored; the output around it may be incomplete";
            draft.warn(field.place().says(key, why));
            return Ok(());
        }
        key if ANYWHERE.contains(&key) => return Ok(()),
        key => {
            let why = || format!("invalid key: {}", unknown("section", key, SECTIONS));
            draft.warn_with(|| field.place().says(key, why()));
            return Ok(());
        }
    };
    (field.items()).try_for_each(|item| read(&Entry::new(item, &field.key)?, draft))
}

fn skip<'a>(
    field: &Field,
    what: &str,
    known: impl IntoIterator<Item = &'a str>,
    draft: &mut Draft,
) {
    if !ANYWHERE.contains(&field.key.as_str()) {
        draft.warn_with(|| (field.place()).says(&field.key, unknown(what, &field.key, known)));
    }
}

/// One item of a section's list.
struct Entry<'a> {
    fields: &'a [Field],
    place: &'a Place,
    section: &'a str,
}

impl<'a> Entry<'a> {
    fn new(node: &'a Node, section: &'a str) -> Result<Self, Error> {
        Ok(Self {
            fields: node.fields(section)?,
            place: &node.place,
            section,
        })
    }

    /// Warns of every key that is in none of the lists.
    fn expect(&self, known: &[&[&str]], draft: &mut Draft) {
        let known = || known.iter().copied().flatten().copied();
        for field in self.fields {
            if known().all(|key| key != field.key) {
                skip(field, "key", known(), draft);
            }
        }
    }

    /// The fields under any of a key's spellings.
    fn all(&self, keys: &[&str]) -> impl Iterator<Item = &'a Field> {
        (self.fields.iter()).filter(|field| keys.contains(&field.key.as_str()))
    }

    /// The field of a key that has one value. Of several, Lustre 2.17 takes the last.
    fn one(&self, keys: &[&str], draft: &mut Draft) -> Option<&'a Field> {
        self.all(keys).reduce(|earlier, field| {
            let why = format_args!(
                "replaces the value on line {}; a new entry starts with a dash",
                earlier.place().line
            );
            draft.warn_with(|| field.place().says(&field.key, why));
            field
        })
    }

    fn required(&self, keys: &[&str], draft: &mut Draft) -> Result<&'a Field, Error> {
        self.one(keys, draft).ok_or_else(|| self.lacks(keys[0]))
    }

    fn lacks(&self, key: &str) -> Error {
        let present = self.fields.iter().map(|field| field.key.as_str());
        let token = nearest(key, present).unwrap_or(self.section);
        (self.place).says(token, format_args!("this entry needs the key {key:?}"))
    }

    /// A number in `low..=high` that may be absent or unset.
    fn number(
        &self,
        key: &str,
        low: u32,
        high: u32,
        draft: &mut Draft,
    ) -> Result<Option<u32>, Error> {
        let field = self.one(&[key], draft);
        field.map_or(Ok(None), |field| field.optional(low, high))
    }
}
