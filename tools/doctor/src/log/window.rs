//! A window that slides over a log, and undoes what mail, terminals and Windows did to it.

use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2};

const STEP: usize = 128 << 10;
/// What is kept on either side of the part in hand, so that a message is always seen whole.
const MARGIN: usize = 4 << 10;

const COMPRESSED: [(&[u8], &str); 4] = [
    (b"\x1f\x8b\x08", "zcat"),
    (b"\xfd7zXZ\0", "xzcat"),
    (b"\x28\xb5\x2f\xfd", "zstdcat"),
    (b"BZh91AY&SY", "bzcat"),
];
const JOURNAL: &[u8] = b"LPKSHHRH";

pub(super) struct Window<R> {
    input: R,
    /// Lines end in `\n`, and colours and mail's quoting are blanked.
    pub(super) text: Vec<u8>,
    /// The part that is in hand. These parts tile the log.
    pub(super) fresh: Range<usize>,
    /// The bytes before `text`.
    pub(super) offset: u64,
    /// A place in `text`, and the line that it is in.
    counted: (usize, u64),
    is_at_end: bool,
}

impl<R: Read> Window<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            // So that the first line starts like any other.
            text: vec![b'\n'],
            fresh: 0..0,
            offset: 0,
            counted: (0, 0),
            is_at_end: false,
        }
    }

    /// False at the end of the log.
    pub(super) fn slide(&mut self) -> io::Result<bool> {
        if self.is_at_end {
            return Ok(false);
        }
        let gone = self.fresh.end.saturating_sub(MARGIN);
        self.counted = (0, self.line_of(gone));
        self.text.drain(..gone);
        self.offset += gone as u64;
        let (start, kept) = (self.fresh.end - gone, self.text.len());
        let mut input = self.input.by_ref().take(STEP as u64);
        self.is_at_end = input.read_to_end(&mut self.text)? < STEP;
        if self.offset == 0 && kept == 1 {
            refuse_compressed(&self.text[1..])?;
        }
        drop_nuls(&mut self.text, kept);
        replace_no_break_spaces(&mut self.text, kept);
        if self.is_at_end && !self.text.ends_with(b"\n") {
            self.text.push(b'\n');
        }
        blank_controls(&mut self.text[start..]);
        blank_quoting(&mut self.text[start..]);
        let margin = if self.is_at_end { 0 } else { MARGIN };
        self.fresh = start..self.text.len().saturating_sub(margin).max(start);
        Ok(true)
    }

    /// Counted from 1.
    pub(super) fn line_of(&mut self, at: usize) -> u64 {
        let (from, line) = self.counted;
        let between = memchr_iter(b'\n', &self.text[from.min(at)..from.max(at)]).count() as u64;
        let line = if at < from {
            line - between
        } else {
            line + between
        };
        self.counted = (at, line);
        line
    }
}

fn refuse_compressed(start: &[u8]) -> io::Result<()> {
    let packer = COMPRESSED
        .iter()
        .find(|(magic, _)| start.starts_with(magic));
    let (what, reader) = match packer {
        Some(&(_, reader)) => ("compressed", reader),
        None if start.starts_with(JOURNAL) => ("a binary journal", "journalctl --file"),
        None => return Ok(()),
    };
    let text = format!("it is {what}; use `{reader} FILE | ulnet doctor --log -`");
    Err(io::Error::new(io::ErrorKind::InvalidData, text))
}

/// A crash leaves runs of NULs in a log. Without them UTF-16 is ASCII too, as far as messages go.
fn drop_nuls(text: &mut Vec<u8>, from: usize) {
    let Some(first) = memchr(0, &text[from..]) else {
        return;
    };
    let mut kept = from + first;
    for at in from + first..text.len() {
        text[kept] = text[at];
        kept += usize::from(text[at] != 0);
    }
    text.truncate(kept);
}

/// Mail makes no-break spaces of plain ones, as in `Mar  5`. They are in UTF-8 or in Latin-1.
fn replace_no_break_spaces(text: &mut Vec<u8>, from: usize) {
    let (mut kept, mut at) = (from, from);
    while let Some(found) = memchr(0xa0, &text[at..]) {
        text.copy_within(at..=at + found, kept);
        (kept, at) = (kept + found + 1, at + found + 1);
        match text[kept - 2] {
            0xc2 => kept -= 1,
            // The end of another character.
            0x80.. => continue,
            _ => {}
        }
        text[kept - 1] = b' ';
    }
    text.drain(kept..at);
}

fn blank_controls(text: &mut [u8]) {
    let mut at = 0;
    while let Some(found) = memchr2(b'\r', 0x1b, &text[at..]) {
        at += found;
        match &text[at..] {
            [b'\r', b'\n' | b'\r', ..] => text[at] = b' ',
            [b'\r', _, ..] => text[at] = b'\n',
            [0x1b, b'[', rest @ ..] => {
                let is_parameter = |byte: &&u8| matches!(byte, b'0'..=b'9' | b';');
                let len = rest.iter().take(32).take_while(is_parameter).count();
                if matches!(rest.get(len), Some(b'm' | b'K')) {
                    text[at..at + len + 3].fill(b' ');
                }
            }
            _ => {}
        }
        at += 1;
    }
}

/// Bytes beyond ASCII there are a byte order mark.
fn blank_quoting(text: &mut [u8]) {
    let mut at = 0;
    while let Some(found) = memchr(b'\n', &text[at..]) {
        at += found + 1;
        while let Some(byte @ (b'>' | b' ' | b'\t' | 0x80..)) = text.get_mut(at) {
            *byte = b' ';
            at += 1;
        }
    }
}
