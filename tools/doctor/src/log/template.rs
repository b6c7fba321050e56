//! Matches one wording against normalized text.
//!
//! A wording is words and holes. The words before the first hole are what the log is searched for.
//!
//! | Hole | Takes |
//! |---|---|
//! | `{nid}`, `{nid?}` | All up to and including the next NID, which is the subject; perhaps nothing |
//! | `{<nid}` | At the start only: the NID just before the words |
//! | `{n}`, `{code}` | A number, after any `:`, `=` or `rc =` |
//! | `{=7}` | Nothing, and sets the code |
//! | `{hex:L}`, `{id:L}`, `{word:L}` | Hex digits, digits or a word, added to the subject after `L` |
//! | `{ip}` | An IP address of either version, which is the subject |
//! | `{else}` | Nothing, and counts only in a message in which nothing else did |
//! | `{end}` | Nothing, at the end of a line |
//! | `{*}` | Anything |

use std::net::Ipv6Addr;
use std::ops::Range;

use super::Symptom;
use super::nid;
use super::normalized::{Normalized, normalize};

/// How often one match may try another length for a `{*}`.
const MAX_TRIES: u32 = 8;
const MAX_NAME: usize = 40;

#[derive(Debug)]
enum Piece {
    Words(Vec<u8>),
    Nid { is_optional: bool },
    NidBefore,
    Number,
    Code,
    Fixed(i64),
    Name(&'static str, Alphabet),
    Else,
    End,
    Anything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Alphabet {
    Hex,
    Digits,
    Address,
    Word,
}

#[derive(Debug)]
pub(super) struct Template {
    pub(super) symptom: Symptom,
    pub(super) anchor: Vec<u8>,
    /// Whether the words may also be those of a sentence, and must then not count.
    pub(super) may_be_prose: bool,
    pieces: Vec<Piece>,
}

/// What the holes took.
#[derive(Debug, Default)]
pub(super) struct Captures {
    /// Printable ASCII.
    pub(super) subject: Vec<u8>,
    pub(super) code: Option<i64>,
    pub(super) numbers: Vec<i64>,
    pub(super) is_fallback: bool,
    /// Keeps apart messages of one symptom, subject and code.
    pub(super) variant: u8,
    tries: u32,
}

impl Captures {
    pub(super) fn clear(&mut self) {
        self.subject.clear();
        self.numbers.clear();
        (self.code, self.is_fallback, self.variant, self.tries) = (None, false, 0, 0);
    }

    pub(super) fn has_values(&self) -> bool {
        !self.subject.is_empty() || !self.numbers.is_empty() || self.code.is_some()
    }
}

/// One message, with its header.
pub(super) struct Message<'a> {
    pub(super) original: &'a [u8],
    pub(super) normalized: &'a Normalized,
    /// In the normalized text.
    pub(super) range: Range<usize>,
}

impl Message<'_> {
    pub(super) fn rest(&self, at: usize) -> &[u8] {
        (self.normalized.text.get(at..self.range.end)).unwrap_or_default()
    }

    /// What was dropped before the byte at `at`.
    pub(super) fn gap(&self, at: usize) -> &[u8] {
        &self.original[self.normalized.origin(at - 1) + 1..self.normalized.origin(at)]
    }

    /// The length of a run. A line break may be inside it only if `may_wrap`, and a space never.
    pub(super) fn run(&self, at: usize, may_wrap: bool, is_in: impl Fn(u8) -> bool) -> usize {
        let is_joined = |gap: &[u8]| gap.is_empty() || may_wrap && gap.contains(&b'\n');
        let bytes = self.rest(at).iter().take(MAX_NAME).enumerate();
        bytes
            .take_while(|&(i, &byte)| is_in(byte) && (i == 0 || is_joined(self.gap(at + i))))
            .count()
    }

    pub(super) fn number(&self, mut at: usize, may_wrap: bool) -> Option<(i64, usize)> {
        let mut skip = |words: &[u8]| {
            let is_there = self.rest(at).starts_with(words);
            at += if is_there { words.len() } else { 0 };
            is_there
        };
        let _ = (skip(b":"), skip(b"rc"), skip(b"="));
        let sign = if skip(b"-") { -1 } else { 1 };
        let radix = if skip(b"0x") { 16 } else { 10 };
        let len = self.run(at, may_wrap, |byte| char::from(byte).is_digit(radix));
        let digits = self.rest(at)[..len].iter();
        let digits = digits.filter_map(|&byte| char::from(byte).to_digit(radix));
        let value = digits.fold(0i64, |sum, digit| {
            (sum.saturating_mul(radix.into())).saturating_add(digit.into())
        });
        (len > 0).then_some((sign * value, at + len))
    }
}

impl Template {
    pub(super) fn new(symptom: Symptom, wording: &'static str) -> Self {
        let mut pieces = Vec::new();
        for (index, part) in wording.split(['{', '}']).enumerate() {
            match (index % 2, normalize(part)) {
                (0, words) if words.is_empty() => {}
                (0, words) => pieces.push(Piece::Words(words)),
                _ => pieces.push(hole(part)),
            }
        }
        let first = usize::from(matches!(pieces[0], Piece::NidBefore));
        let Piece::Words(anchor) = pieces.remove(first) else {
            panic!("{wording:?} does not start with words");
        };
        Self {
            symptom,
            may_be_prose: first == 0 && anchor[0].is_ascii_alphabetic(),
            anchor,
            pieces,
        }
    }

    pub(super) fn in_any_text(mut self) -> Self {
        self.may_be_prose = false;
        self
    }

    /// Where the match ends, given that the anchor starts at `at`.
    pub(super) fn matches(
        &self,
        message: &Message,
        at: usize,
        got: &mut Captures,
    ) -> Option<usize> {
        got.clear();
        let mut pieces = &self.pieces[..];
        if let [Piece::NidBefore, rest @ ..] = pieces {
            nid::ending_at(message, at, &mut got.subject)?;
            pieces = rest;
        }
        follow(pieces, message, at + self.anchor.len(), got)
    }
}

fn hole(name: &'static str) -> Piece {
    match (name, name.split_once([':', '='])) {
        ("nid", _) => Piece::Nid { is_optional: false },
        ("nid?", _) => Piece::Nid { is_optional: true },
        ("<nid", _) => Piece::NidBefore,
        ("n", _) => Piece::Number,
        ("code", _) => Piece::Code,
        ("ip", _) => Piece::Name("host", Alphabet::Address),
        ("else", _) => Piece::Else,
        ("end", _) => Piece::End,
        ("*", _) => Piece::Anything,
        (_, Some(("hex", label))) => Piece::Name(label, Alphabet::Hex),
        (_, Some(("id", label))) => Piece::Name(label, Alphabet::Digits),
        (_, Some(("word", label))) => Piece::Name(label, Alphabet::Word),
        (_, Some(("", code))) => Piece::Fixed(code.parse().expect("a code is a number")),
        _ => panic!("there is no hole {name:?}"),
    }
}

fn follow(pieces: &[Piece], message: &Message, mut at: usize, got: &mut Captures) -> Option<usize> {
    for (index, piece) in pieces.iter().enumerate() {
        let later = &pieces[index + 1..];
        // Only the words after a number can tell its second half from the next line's start.
        let may_wrap = matches!(later, [Piece::Words(_), ..]);
        match piece {
            Piece::Words(words) if message.rest(at).starts_with(words) => at += words.len(),
            Piece::Words(_) | Piece::NidBefore => return None,
            Piece::Nid { is_optional } => match nid::next(message, at, &mut got.subject) {
                Some(end) => at = end,
                None if *is_optional => {}
                None => return None,
            },
            Piece::Number | Piece::Code => {
                let value;
                (value, at) = message.number(at, may_wrap)?;
                match piece {
                    Piece::Code => got.code = Some(value),
                    _ => got.numbers.push(value),
                }
            }
            Piece::Fixed(code) => got.code = Some(*code),
            Piece::Name(label, alphabet) => at = name(message, at, label, *alphabet, got)?,
            Piece::Else => got.is_fallback = true,
            Piece::End if message.rest(at).is_empty() || message.gap(at).contains(&b'\n') => {}
            Piece::End => return None,
            Piece::Anything => return skip_ahead(later, message, at, got),
        }
    }
    Some(at)
}

fn name(
    message: &Message,
    at: usize,
    label: &str,
    alphabet: Alphabet,
    got: &mut Captures,
) -> Option<usize> {
    if let Alphabet::Address = alphabet
        && let Some(address) = ipv6(message, at)
    {
        got.subject
            .extend([label.as_bytes(), b" ", address].concat());
        return Some(at + address.len());
    }
    let len = match alphabet {
        Alphabet::Hex => (message.run(at, true, |byte| byte.is_ascii_hexdigit())).min(16),
        Alphabet::Digits => message.run(at, false, |byte| byte.is_ascii_digit()),
        Alphabet::Address => message.run(at, false, |byte| matches!(byte, b'0'..=b'9' | b'.')),
        Alphabet::Word => message.run(at, false, |_| true),
    };
    let letter = |i| message.original[message.normalized.origin(at + i)];
    let is_mark = |&i: &usize| b":;,\"".contains(&letter(i));
    let first = (0..len).find(|i| !is_mark(i))?;
    let last = (0..len).rfind(|i| !is_mark(i))?;
    if !got.subject.is_empty() {
        got.subject.push(b' ');
    }
    got.subject.extend(label.as_bytes());
    got.subject.extend(match alphabet {
        Alphabet::Hex => &b" 0x"[..],
        _ => b" ",
    });
    got.subject.extend((first..=last).map(letter));
    Some(at + len)
}

/// The IPv6 address that starts at `at`. A colon may follow it.
fn ipv6<'a>(message: &'a Message, at: usize) -> Option<&'a [u8]> {
    let len = message.run(at, false, |byte| byte == b':' || byte.is_ascii_hexdigit());
    let text = str::from_utf8(&message.rest(at)[..len]).ok()?;
    let mut readings = [Some(text), text.strip_suffix(':')].into_iter().flatten();
    let address = readings.find(|one| one.parse::<Ipv6Addr>().is_ok());
    address.map(str::as_bytes)
}

fn skip_ahead(
    later: &[Piece],
    message: &Message,
    mut at: usize,
    got: &mut Captures,
) -> Option<usize> {
    let [Piece::Words(words), ..] = later else {
        return None;
    };
    let (subject, numbers) = (got.subject.len(), got.numbers.len());
    while got.tries < MAX_TRIES {
        got.tries += 1;
        let rest = message.rest(at);
        at += memchr::memchr_iter(words[0], rest).find(|&i| rest[i..].starts_with(words))?;
        if let Some(end) = follow(later, message, at, got) {
            return Some(end);
        }
        got.subject.truncate(subject);
        got.numbers.truncate(numbers);
        at += 1;
    }
    None
}
