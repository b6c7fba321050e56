//! Keeps text from becoming markup.

use maud::{Markup, Render, html};
use ulnet_selftest::text::printable;

/// Text from a result file. Besides being escaped, it loses its control and bidirectional characters.
pub(super) struct Text<T>(pub T);

impl<T: AsRef<str>> Render for Text<T> {
    fn render_to(&self, out: &mut String) {
        for character in printable(self.0.as_ref()).chars() {
            match character {
                '&' | '<' | '>' | '"' | '\'' => *out += &format!("&#{};", u32::from(character)),
                _ => out.push(character),
            }
        }
    }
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
) -> Markup {
    let class = |column| (column >= words).then_some("n");
    html! {
        div.rows { table {
            thead { tr { @for (at, title) in titles.iter().enumerate() { th class=[class(at)] { (title) } } } }
            tbody { @for row in rows {
                tr { @for (at, cell) in row.iter().enumerate() { td class=[class(at)] { (Text(cell)) } } } "\n"
            } }
        } }
    }
}
