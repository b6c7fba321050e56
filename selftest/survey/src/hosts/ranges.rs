//! Lists like `c[01-64],r[1-2]n[1-8,12]`, as pdsh and Slurm write them.
//!
//! The crates that read these expand first and count afterwards, so a slip like `c[1-9999999999]`
//! would take all memory.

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
    let too_many = || format!("{} makes more than {MAX_MEMBERS} hosts", quoted(item));
    let mut names = vec![String::new()];
    let mut rest = item;
    while let Some((text, bracket)) = rest.split_once('[') {
        let (bracket, after) = bracket.split_once(']').unwrap_or((bracket, ""));
        let mut numbers = Vec::new();
        for range in bracket.split(',').map(str::trim) {
            let range = Range::parse(range).map_err(|why| format!("{}: {why}", quoted(item)))?;
            numbers.extend(range.numbers().take(room + 1));
            if numbers.len() * names.len() > room {
                return Err(too_many());
            }
        }
        check_length(item, names[0].len() + text.len())?;
        let join = |name| (numbers.iter()).map(move |number| format!("{name}{text}{number}"));
        names = names.iter().flat_map(join).collect();
        rest = after;
    }
    if names.len() > room {
        return Err(too_many());
    }
    check_length(item, names[0].len() + rest.len())?;
    names.iter_mut().for_each(|name| name.push_str(rest));
    Ok(names)
}

/// Before a name is multiplied. There is room for a user and a host.
fn check_length(item: &str, bytes: usize) -> Result<(), String> {
    if bytes > 2 * MAX_NAME_BYTES {
        return Err(format!("{} is too long for a name", quoted(item)));
    }
    Ok(())
}

struct Range {
    first: u64,
    last: u64,
    stride: usize,
    width: usize,
}

impl Range {
    /// Reads `7`, `01-64`, or `1-9/2` as lst and ClusterShell write a stride.
    fn parse(text: &str) -> Result<Self, String> {
        let (span, stride) = text.split_once('/').unwrap_or((text, "1"));
        let (low, high) = span.split_once('-').unwrap_or((span, span));
        let stride = number(stride).filter(|&stride| stride > 0);
        let (Some(first), Some(last), Some(stride)) = (number(low), number(high), stride) else {
            return Err(format!(
                "{} is not a number or a range, like 7, 01-64 or 1-9/2",
                quoted(text)
            ));
        };
        let width = low.len();
        if first > last {
            return Err(format!("the range {text} runs backwards"));
        }
        if format!("{last:0width$}") != high {
            return Err(format!("the ends of {text} are not padded alike"));
        }
        Ok(Self {
            first,
            last,
            stride: usize::try_from(stride).unwrap_or(usize::MAX),
            width,
        })
    }

    fn numbers(&self) -> impl Iterator<Item = String> {
        let numbers = (self.first..=self.last).step_by(self.stride);
        numbers.map(|number| format!("{number:0width$}", width = self.width))
    }
}

fn number(text: &str) -> Option<u64> {
    let is_plain = text.len() < 20 && text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_plain)
}
