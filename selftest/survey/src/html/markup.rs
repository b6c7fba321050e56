//! Keeps text from becoming markup.

use std::fmt::Write;

use ulnet_selftest::text::printable;

/// Safe between tags, and in a quoted attribute.
pub(super) fn escape(text: impl AsRef<str>) -> String {
    let mut escaped = String::new();
    for character in printable(text.as_ref()).chars() {
        match character {
            '&' | '<' | '>' | '"' | '\'' => _ = write!(escaped, "&#{};", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// An element that holds only text.
pub(super) fn tag(name: &str, text: impl AsRef<str>) -> String {
    format!("<{name}>{}</{name}>\n", escape(text))
}

/// At most `most` characters. The middle goes, since names differ at their ends.
pub(super) fn shorten(text: &str, most: usize) -> String {
    let all = Vec::from_iter(printable(text).chars());
    if all.len() <= most {
        return String::from_iter(all);
    }
    let (head, tail) = (&all[..most / 2], &all[all.len() - (most - 1) / 2..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

/// The first `words` columns hold words, and the others figures.
pub(super) fn table(
    titles: &[&str],
    words: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let row = |name: &str, cells: &mut dyn Iterator<Item = &str>| {
        let cells = cells.enumerate().map(|(column, cell)| {
            let class = if column < words { "" } else { " class=n" };
            format!("<{name}{class}>{}</{name}>", escape(cell))
        });
        format!("<tr>{}</tr>\n", String::from_iter(cells))
    };
    let head = row("th", &mut titles.iter().copied());
    let body = (rows.into_iter()).map(|cells| row("td", &mut cells.iter().map(String::as_str)));
    let body = String::from_iter(body);
    format!("<div class=rows><table><thead>{head}</thead><tbody>\n{body}</tbody></table></div>\n")
}
