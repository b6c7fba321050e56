//! Names of nets and interfaces, which both formats spell alike.

use ulnet::{Net, Nid, ProcessId};

use crate::limits::INTERFACES;
use crate::{Error, Ni, Place, nearest, parse_cpts};

/// Types that old files name and no current kernel has.
const RETIRED: [&str; 10] = [
    "elan", "gm", "mx", "ptl", "ra", "vib", "iib", "cib", "openib", "qsw",
];
/// The longest alternative name that Linux gives an interface.
const INTERFACE_BYTES: usize = 127;

/// A net such as `o2ib1`. The error says why not, and leaves it to the caller to quote the text.
pub fn parse_net(text: &str) -> Result<Net, String> {
    text.parse().map_err(|_| {
        let kind = text.trim_end_matches(|c: char| c.is_ascii_digit());
        if kind == "lo" {
            return "lo takes no number".into();
        }
        if kind.parse::<Net>().is_ok() {
            return "the network number must be 0 to 65535".into();
        }
        if RETIRED.contains(&kind) {
            return format!("unsupported network type {kind}; use o2ib or tcp");
        }
        match nearest(kind, ["o2ib", "tcp"]) {
            Some(name) => format!("unsupported network type; did you mean {name}?"),
            None => "unsupported network type; write a net like o2ib, o2ib1 or tcp".into(),
        }
    })
}

/// A process as files name it: by its NID alone, if its PID is 12345.
pub fn short_id(id: ProcessId) -> String {
    if id == id.nid().into() {
        id.nid().to_string()
    } else {
        id.to_string()
    }
}

pub(crate) fn is_loopback(net: Net) -> bool {
    net == Nid::LOOPBACK.net()
}

/// The interfaces of a list like `ib0[0],ib1`, each with its CPU partitions.
pub fn parse_interfaces(text: &str, place: &Place) -> Result<Vec<Ni>, Error> {
    let items = split_outside_brackets(text, |c| c == ',');
    if items.len() > INTERFACES {
        return Err(place.says(text, format_args!("more than {INTERFACES} interfaces")));
    }
    let one = |item: &str| {
        let (name, cpts) = item.split_at(item.find('[').unwrap_or(item.len()));
        let name = name.trim_end();
        if name.is_empty() {
            return Err(place.says(text, "an interface's name is missing"));
        }
        let allowed = |c: char| c.is_ascii_graphic() && !"()[],/\"'=;".contains(c);
        if name.len() > INTERFACE_BYTES || !name.chars().all(allowed) {
            let why = "not an interface name; list names like ib0,ib1";
            return Err(place.says(name, why));
        }
        let mut ni = Ni::new(place.clone());
        ni.interface = Some(name.into());
        if !cpts.is_empty() {
            ni.cpts = parse_cpts(cpts).map_err(|why| place.says(cpts, why))?;
        }
        Ok(ni)
    };
    items.into_iter().map(one).collect()
}

/// Splits at separators that no bracket or parenthesis encloses, and trims the pieces.
pub(crate) fn split_outside_brackets(text: &str, separates: impl Fn(char) -> bool) -> Vec<&str> {
    let mut depth = 0_usize;
    let at_separator = |c: char| {
        match c {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && separates(c)
    };
    text.split(at_separator).map(str::trim).collect()
}
