//! Makes memory for a node, and checks it when it comes back and for a while after.

use std::collections::VecDeque;
use std::sync::LazyLock;

use ulnet::{Buffer, Error, MAX_FRAGMENTS, Memory, Node};
use ulnet_memory::{InFlight, Span};

use super::Layout;
use crate::violation::{Checked, ensure};

const PAGE: usize = 4096;
const GAP: usize = 24;
const POISON: [u8; PAGE] = [0xdb; PAGE];
/// Returned memory is watched until this many more lists have come back.
const QUARANTINE: usize = 6;
const PATTERN_BYTES: usize = 24 << 20;

/// Each job's data is another stretch of this.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; PATTERN_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
});

pub(super) fn data(job: usize, offset: usize, len: usize) -> &'static [u8] {
    &PATTERN[job * 4099 % (PATTERN_BYTES / 2) + offset..][..len]
}

/// Where the buffers of one list lie. The gaps between them stay here.
#[derive(Debug)]
pub(super) struct Extents {
    pub(super) whole: Span,
    pieces: Vec<Span>,
    gaps: Vec<Buffer>,
}

impl Extents {
    fn scattered(&self) -> usize {
        usize::from(self.pieces.len() > MAX_FRAGMENTS) * self.whole.len as usize
    }
}

#[derive(Debug, Default)]
pub(super) struct Checker {
    quarantine: VecDeque<(usize, Span, Vec<Buffer>)>,
    /// With the node and in quarantine, with the most padding.
    pub(super) bytes: usize,
    /// In lists of more buffers than one message takes, which the RPC layer may have to copy.
    pub(super) scattered: usize,
    /// Several workers have shut down at once. Each frees what it still had of another's operations.
    pub(super) may_lose_memory: bool,
}

fn spans(memory: &Memory) -> Vec<Span> {
    memory.spans(0, memory.len() as u32).collect()
}

fn is_poison(bytes: &[u8]) -> bool {
    (bytes.chunks(PAGE)).all(|chunk| chunk == &POISON[..chunk.len()])
}

/// Whether `memory` has `expected`, and poison from `written` on.
pub(super) fn holds(memory: &Memory, mut expected: &[u8], mut written: usize) -> bool {
    let is_right = memory.buffers().iter().all(|buffer| {
        let (head, tail) = expected.split_at(expected.len().min(buffer.len()));
        let touched = written.min(buffer.len());
        (expected, written) = (tail, written - touched);
        buffer.starts_with(head) && is_poison(&buffer[touched..])
    });
    is_right && expected.is_empty()
}

impl Checker {
    /// `len` bytes that hold `content`, or else poison.
    pub(super) fn allocate(
        &mut self,
        node: &mut Node,
        (len, layout): (usize, Layout),
        content: Option<&[u8]>,
    ) -> Result<(Memory, Extents), Error> {
        let pieces = layout.pieces.min(len);
        let mut rest = node.buffer(layout.offset + len + (pieces + 1) * GAP)?;
        rest.fill(POISON[0]);
        let alone = Memory::from(rest);
        let whole = spans(&alone)[0];
        let mut rest = alone.into_buffer().expect("it is one buffer");
        let mut cut = |len| {
            let after = rest.split_off(len);
            std::mem::replace(&mut rest, after)
        };
        let mut gaps = Vec::from_iter((layout.offset > 0).then(|| cut(layout.offset)));
        let mut buffers = Vec::new();
        for piece in 0..pieces {
            let range = len * piece / pieces..len * (piece + 1) / pieces;
            let mut buffer = cut(range.len());
            if let Some(content) = content {
                buffer.copy_from_slice(&content[range]);
            }
            buffers.push(buffer);
            gaps.push(cut(GAP));
        }
        gaps.push(rest);
        self.bytes += whole.len as usize + PAGE;
        let memory = Memory::from(buffers);
        let pieces = spans(&memory);
        let extents = Extents {
            whole,
            pieces,
            gaps,
        };
        self.scattered += extents.scattered();
        Ok((memory, extents))
    }

    /// Whether some of a list has stayed with another worker, which only a shutdown allows.
    pub(super) fn has_lost(&self, memory: &Memory, len: usize) -> bool {
        self.may_lose_memory && memory.len() < len
    }

    pub(super) fn take_back(&mut self, job: usize, memory: Memory, extents: Extents) -> Checked {
        let returned = spans(&memory);
        let end = |span: &Span| span.address + u64::from(span.len);
        let lies_in =
            |span: &Span, piece: &Span| piece.address <= span.address && end(span) <= end(piece);
        let is_part = || {
            (returned.iter()).all(|span| extents.pieces.iter().any(|piece| lies_in(span, piece)))
        };
        ensure!(
            returned == extents.pieces || (self.may_lose_memory && is_part()),
            "job {job} got other memory back than it gave"
        );
        self.scattered -= extents.scattered();
        let mut buffers = memory.into_buffers();
        (buffers.iter_mut()).for_each(|buffer| buffer.fill(POISON[0]));
        buffers.extend(extents.gaps);
        self.quarantine.push_back((job, extents.whole, buffers));
        self.release(QUARANTINE)
    }

    /// Frees all but the newest `kept` of what is in quarantine.
    pub(super) fn release(&mut self, kept: usize) -> Checked {
        let due = self.quarantine.len().saturating_sub(kept);
        for (job, whole, buffers) in self.quarantine.drain(..due) {
            ensure!(
                buffers.iter().all(|buffer| is_poison(buffer)),
                "bytes were written beside the memory of job {job}, or after it came back"
            );
            self.bytes -= whole.len as usize + PAGE;
        }
        Ok(())
    }
}
