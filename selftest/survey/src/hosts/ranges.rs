//! Lists like `c[01-64],r[1-2]n[1-8,12]`, as pdsh and Slurm write them.
//!
//! The crates that read these expand first and count afterwards, so a slip like `c[1-9999999999]`
//! would take all memory.

use ulnet_types::range::{self, ExpandError, Syntax};

use super::{MAX_MEMBERS, MAX_NAME_BYTES, quoted};

/// Splits a list at the commas and spaces that are outside brackets.
pub fn items(list: &str) -> Result<Vec<&str>, String> {
    let mut is_inside = false;
    let mut items = Vec::new();
    let mut start = 0;
    for (at, c) in list.char_indices() {
        match c {
            '[' if !is_inside => is_inside = true,
            ']' if is_inside => is_inside = false,
            '[' | ']' => return Err(format!("{} has a stray '{c}'", quoted(&list[start..]))),
            _ if !is_inside && (c == ',' || c.is_whitespace()) => {
                items.push(&list[start..at]);
                start = at + c.len_utf8();
            }
            _ => {}
        }
    }
    if is_inside {
        return Err(format!("{} lacks a ']'", quoted(&list[start..])));
    }
    items.push(&list[start..]);
    items.retain(|item| !item.is_empty());
    Ok(items)
}

/// The names in one of [`items`], if they are at most `room`. The last bracket varies fastest.
pub fn expand(item: &str, room: usize) -> Result<Vec<String>, String> {
    // There is room for a user and a host.
    range::expand(item, Syntax::Hosts, room, 2 * MAX_NAME_BYTES).map_err(|error| match error {
        ExpandError::TooMany => format!("{} makes more than {MAX_MEMBERS} hosts", quoted(item)),
        ExpandError::TooLong => format!("{} is too long for a name", quoted(item)),
        ExpandError::Malformed(why) => format!("{}: {why}", quoted(item)),
    })
}
