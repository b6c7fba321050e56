//! A call that `max_pages_per_rpc` has split: hands out its pieces, and gathers their results.

use std::mem;

use ulnet::{Error, Memory};

use super::Completion;
use super::rpc::{Outcome, Piece};
use super::spec::{Address, CallSpec, Ran, Reply};
use crate::bulk::cut::{self, Mds};
use crate::error::note;
use crate::{Body, Direction};

#[derive(Debug)]
pub(super) struct Split {
    pub(super) spec: CallSpec,
    pub(super) body: Body,
    pub(super) direction: Direction,
    piece_len: usize,
    pieces: Mds,
    /// The pieces that have been handed out, and those of them that have not come back.
    begun: usize,
    open: usize,
    /// No more pieces are to begin.
    is_stopped: bool,
    /// Where the bytes that are known to have moved end, at most.
    moved: u32,
    /// The offset of the first piece that was short or had a code.
    short_at: Option<u32>,
    reply: Reply,
    failure: Option<Error>,
    ran: Ran,
}

impl Split {
    pub(super) fn new(
        spec: CallSpec,
        body: &[u8],
        bulk: (Direction, Memory),
        piece_len: usize,
    ) -> Self {
        Self {
            spec,
            body: body.into(),
            direction: bulk.0,
            piece_len,
            pieces: cut::by_lengths(bulk.1, std::iter::repeat(piece_len)),
            begun: 0,
            open: 0,
            is_stopped: false,
            moved: spec.total,
            short_at: None,
            reply: Reply::default(),
            failure: None,
            ran: Ran::No,
        }
    }

    pub(super) fn has_more(&self) -> bool {
        !self.is_stopped && self.begun < self.pieces.len()
    }

    /// Whether all that has begun has come back.
    pub(super) fn is_at_rest(&self) -> bool {
        self.open == 0
    }

    pub(super) fn has_begun(&self) -> bool {
        self.begun > 0
    }

    /// The next piece, while it [has more](Self::has_more).
    pub(super) fn next_piece(&mut self) -> (Piece, Memory) {
        let piece = Piece {
            split: self.spec.id.index,
            index: self.begun as u32,
            offset: (self.begun * self.piece_len) as u32,
        };
        let memory = mem::take(&mut self.pieces[self.begun].memory);
        self.begun += 1;
        self.open += 1;
        (piece, memory)
    }

    /// Takes a piece's outcome before its memory is back, so that no other begins in its place.
    pub(super) fn note_outcome(&mut self, piece: Piece, outcome: &Outcome) {
        self.is_stopped |= match outcome {
            Outcome::Replied(reply) => self.is_last(piece, reply),
            Outcome::Failed(_) => true,
            Outcome::Again => false,
        };
    }

    /// Whether a reply ends the call early.
    fn is_last(&self, piece: Piece, reply: &Reply) -> bool {
        reply.code != 0 || (reply.moved as usize) < self.pieces[piece.index as usize].len
    }

    pub(super) fn take_back(
        &mut self,
        piece: Piece,
        memory: Memory,
        result: Result<Reply, Error>,
        ran: Ran,
    ) {
        let md = &mut self.pieces[piece.index as usize];
        let len = md.len as u32;
        md.memory = memory;
        self.open -= 1;
        // A piece that has run says nothing of how far the call came.
        self.ran = self
            .ran
            .max(if result.is_ok() { Ran::Perhaps } else { ran });
        match result {
            Ok(reply) if self.is_last(piece, &reply) => {
                self.moved = self.moved.min(piece.offset + reply.moved);
                if self.short_at.is_none_or(|offset| piece.offset < offset) {
                    (self.short_at, self.reply) = (Some(piece.offset), reply);
                }
            }
            Ok(reply) if piece.offset + len == self.spec.total && self.short_at.is_none() => {
                self.reply = reply;
            }
            Ok(_) => {}
            Err(cause) => {
                self.moved = self.moved.min(piece.offset);
                note(&mut self.failure, cause);
                self.is_stopped = true;
            }
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Fails it if it has pieces still to begin.
    pub(super) fn stop(&mut self, cause: Error) {
        if self.has_more() {
            note(&mut self.failure, cause);
            self.is_stopped = true;
        }
    }

    pub(super) fn finish(self, address: Address) -> Completion {
        let moved = self.moved.min((self.begun * self.piece_len) as u32);
        let status = (self.failure).map_or(Ok(()), |cause| Err(address.error(&cause, self.ran)));
        let reply = Reply {
            moved,
            ..self.reply
        };
        self.spec.completion(status, reply, cut::join(self.pieces))
    }
}
