//! The pipes to a child, none of which blocks.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::rc::Rc;

/// All that a pipe holds, so one read after its writer's exit misses nothing.
const PIPE_BYTES: usize = 1 << 20;

/// Cuts a pipe's bytes into lines.
#[derive(Debug)]
pub struct Reader<R> {
    pipe: Option<R>,
    partial: Vec<u8>,
    limit: usize,
}

impl<R: Read> Reader<R> {
    /// A line of more than `limit` bytes is cut to one more than that.
    pub fn new(pipe: R, limit: usize) -> Self {
        Self {
            pipe: Some(pipe),
            partial: Vec::new(),
            limit,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.pipe.is_none()
    }

    /// The line that has begun and not ended.
    pub fn partial(&self) -> &[u8] {
        &self.partial
    }

    /// The lines that have been completed since the last call. At its end, the pipe is returned.
    pub fn read(&mut self) -> (Vec<Vec<u8>>, Option<R>) {
        let mut lines = Vec::new();
        let Some(pipe) = &mut self.pipe else {
            return (lines, None);
        };
        let mut bytes = Vec::new();
        let has_ended = match pipe.take(PIPE_BYTES as u64).read_to_end(&mut bytes) {
            Ok(count) => count < PIPE_BYTES,
            Err(cause) => cause.kind() != ErrorKind::WouldBlock,
        };
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let text = piece.strip_suffix(b"\n").unwrap_or(piece);
            let room = self.limit + 1 - self.partial.len();
            self.partial.extend(&text[..text.len().min(room)]);
            if text.len() < piece.len() {
                lines.push(std::mem::take(&mut self.partial));
            }
        }
        (lines, self.pipe.take_if(|_| has_ended))
    }
}

/// Bytes that wait for room in a pipe. What goes to every host is held once.
#[derive(Debug, Default)]
pub struct Backlog {
    pieces: VecDeque<Rc<[u8]>>,
    /// Of the first piece.
    written: usize,
    bytes: usize,
}

impl Backlog {
    pub fn push(&mut self, piece: Rc<[u8]>) {
        self.bytes += piece.len();
        self.pieces.push_back(piece);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Writes until nothing is left, or the pipe is full or broken.
    pub fn write(&mut self, pipe: &mut impl Write) -> io::Result<()> {
        while let Some(piece) = self.pieces.front() {
            let count = pipe.write(&piece[self.written..])?;
            self.written += count;
            self.bytes -= count;
            if self.written == piece.len() {
                self.pieces.pop_front();
                self.written = 0;
            }
        }
        Ok(())
    }
}
