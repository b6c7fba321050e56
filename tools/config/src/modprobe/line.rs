//! Logical lines as kmod joins them, and parameters as the kernel splits them.

use crate::draft::Draft;
use crate::limits::LINE_BYTES;
use crate::{Diagnostic, Error, Place};

/// One line with its continuations.
#[derive(Debug)]
pub(super) struct Line {
    pub(super) text: String,
    first: Place,
    /// Where in `text` each further line of the file begins.
    continuations: Vec<usize>,
}

/// `name=value`, or a bare word.
#[derive(Clone, Copy)]
pub(super) struct Assignment<'a> {
    pub(super) line: &'a Line,
    pub(super) name: &'a str,
    pub(super) value: Option<&'a str>,
    pub(super) single_quoted: bool,
}

impl Line {
    /// Takes the next logical line from a file's numbered lines.
    pub(super) fn next<'a>(
        lines: &mut impl Iterator<Item = (usize, &'a str)>,
        file: &Place,
        draft: &mut Draft,
    ) -> Result<Option<Self>, Error> {
        let Some((mut number, mut physical)) = lines.next() else {
            return Ok(None);
        };
        let mut line = Self {
            text: String::new(),
            first: file.at(number),
            continuations: Vec::new(),
        };
        loop {
            let continues = line.append(physical.trim_end());
            if line.text.len() > LINE_BYTES {
                let why = format_args!("a line may be {LINE_BYTES} bytes long");
                return Err(line.first.says(&line.text, why));
            }
            let Some(next) = continues.then(|| lines.next()).flatten() else {
                return Ok(Some(line));
            };
            if line.is_comment() && !physical.ends_with('\\') {
                line.text.clear();
                line.continuations.clear();
                line.first = file.at(next.0);
            } else {
                line.warn_of_continuation(physical, next.1, &file.at(number), draft);
                line.continuations.push(line.text.len());
            }
            (number, physical) = next;
        }
    }

    fn warn_of_continuation(&self, physical: &str, next: &str, place: &Place, draft: &mut Draft) {
        let next = next.trim();
        if self.is_comment() && !next.is_empty() && !next.starts_with('#') {
            let why = "this is part of the comment above, which ends in a backslash";
            draft.warn(place.at(place.line + 1).says(next, why));
        } else if !physical.ends_with('\\') {
            let why = "read as a continuation; modprobe needs the blanks after it removed";
            draft.warn(place.says('\\', why));
        }
    }

    /// Drops each backslash and keeps its successor. True if the last has none.
    fn append(&mut self, physical: &str) -> bool {
        let mut chars = physical.chars();
        while let Some(c) = chars.next() {
            match if c == '\\' { chars.next() } else { Some(c) } {
                Some(kept) => self.text.push(kept),
                None => return true,
            }
        }
        false
    }

    pub(super) fn is_comment(&self) -> bool {
        self.text.trim_start().starts_with('#')
    }

    /// Where `token`, a slice of the text, was written. Any other text is on the first line.
    pub(super) fn place(&self, token: &str) -> Place {
        let offset = (token.as_ptr().addr()).wrapping_sub(self.text.as_ptr().addr());
        let offset = if offset > self.text.len() { 0 } else { offset };
        let further = self.continuations.partition_point(|&start| start <= offset);
        self.first.at(self.first.line + further)
    }

    pub(super) fn says(&self, token: &str, message: impl ToString) -> Diagnostic {
        self.place(token).says(token, message)
    }

    /// The command, the word after it, and the rest.
    pub(super) fn words(&self) -> (&str, &str, &str) {
        let (command, rest) = first_word(&self.text);
        let (subject, rest) = first_word(rest);
        (command, subject, rest)
    }

    /// Splits `text`, a slice of the line, at blanks outside quotes (Linux: `next_arg`).
    pub(super) fn assignments<'a>(&'a self, text: &'a str) -> Result<Vec<Assignment<'a>>, Error> {
        let (mut all, mut rest, mut in_comment) = (Vec::new(), text.trim_start(), false);
        while !rest.is_empty() {
            in_comment |= rest.starts_with('#');
            let end = match word_end(rest, !in_comment) {
                Some(end) => end,
                None if in_comment => rest.len(),
                None => return Err(self.says(rest, "a quote is not closed")),
            };
            let (word, outer) = unquote(&rest[..end]);
            let (name, value) = match word.split_once('=') {
                Some((name, value)) => (name, Some(unquote(value))),
                None => (word, None),
            };
            all.push(Assignment {
                line: self,
                name,
                value: value.map(|(value, _)| value),
                single_quoted: outer || value.is_some_and(|(_, single)| single),
            });
            rest = rest[end..].trim_start();
        }
        Ok(all)
    }
}

pub(super) fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}

/// None if a quote stays open.
fn word_end(text: &str, single_quotes: bool) -> Option<usize> {
    let (mut open, mut previous) = (None, '=');
    for (index, c) in text.char_indices() {
        match open {
            Some(quote) if c == quote => open = None,
            None if c == '"' || (c == '\'' && single_quotes && previous == '=') => open = Some(c),
            None if c.is_whitespace() => return Some(index),
            _ => {}
        }
        previous = c;
    }
    open.is_none().then_some(text.len())
}

/// The text within its quotes, and whether they were single ones.
fn unquote(text: &str) -> (&str, bool) {
    fn within(text: &str, quote: char) -> Option<&str> {
        text.strip_prefix(quote)?.strip_suffix(quote)
    }
    let single = within(text, '\'');
    let text = single.unwrap_or(text);
    (within(text, '"').unwrap_or(text), single.is_some())
}
