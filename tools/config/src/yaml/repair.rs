//! Makes valid YAML of what `lnetctl` prints and people paste, keeping every line in its place.

use crate::Place;
use crate::draft::Draft;

pub(super) fn repair(text: &str, file: &Place, draft: &mut Draft) -> String {
    let mut repaired = String::with_capacity(text.len());
    for (number, line) in (1..).zip(text.lines().map(str::trim_end)) {
        let (key, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.trim_start();
        let name = key.trim_start_matches([' ', '\t', '-']);
        if line.trim_start().starts_with('#') {
            // Left out, since a comment's indentation may hold tabs.
        } else if name == "descr" && is_whole(value) {
            repaired += &quoted(key, value);
        } else if name == "nid" && value.starts_with(['{', '%', '@']) {
            // A template's placeholder, such as `{{ address }}@tcp`.
            repaired += &quoted(key, value);
        } else if let Some(pattern) = bare_pattern(value) {
            let why = "accepted, but lnetctl needs quotes around a value that starts with * or [";
            draft.warn(file.at(number).says(pattern, why));
            repaired += &quoted(key, pattern);
        } else {
            repaired += line;
        }
        repaired.push('\n');
    }
    repaired
}

/// Before 2.17 an error's text is printed as it is; 2.17 quotes it properly, and may fold it.
fn is_whole(description: &str) -> bool {
    !description.starts_with(['!', '"', '\'', '|', '>'])
        || (description.starts_with('"') && description.ends_with('"'))
}

/// An address pattern that YAML would take for an alias or a list.
fn bare_pattern(value: &str) -> Option<&str> {
    let word = value.split_whitespace().next()?;
    let after = value[word.len()..].trim_start();
    let is_pattern = match word.as_bytes() {
        [b'*', b'.' | b'@', ..] => true,
        [b'[', ..] => word.split_once(']')?.1.starts_with(['.', '@']),
        _ => false,
    };
    (is_pattern && (after.is_empty() || after.starts_with('#'))).then_some(word)
}

fn quoted(key: &str, value: &str) -> String {
    format!("{key}: '{}'", value.replace('\'', "''"))
}

/// What a tab stands for.
#[derive(Clone, Copy)]
pub(super) enum Tab {
    /// Blanks up to the next multiple of this, as in an editor.
    Stop(usize),
    /// This many blanks, as after a search and replace.
    Blanks(usize),
}

/// YAML forbids tabs in indentation.
pub(super) fn expand_tabs(text: &str, tab: Tab) -> impl Iterator<Item = char> {
    let mut column = 0;
    text.chars().flat_map(move |c| {
        let (c, count) = match (c, tab) {
            ('\t', Tab::Stop(width)) => (' ', width - column % width),
            ('\t', Tab::Blanks(count)) => (' ', count),
            _ => (c, 1),
        };
        column = if c == '\n' { 0 } else { column + count };
        std::iter::repeat_n(c, count)
    })
}
