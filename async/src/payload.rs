//! An operation's memory on its way to the node, and how a `Bytes` becomes that.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use ulnet::{Buffer, Error, ErrorKind, Memory, Refused};

use crate::driver::{BufferClass, Charge, JobClass};
use crate::link::Shared;
use crate::memory::sealed::Given;
use crate::{Failed, Source};

/// Below this, a copy is cheaper than a registration.
const ADOPT_FROM: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Payload {
    pub(crate) memory: Memory,
    pub(crate) backing: Backing,
}

/// What a payload's memory depends on. It must be kept until the node [gives that back](Self::end).
#[derive(Default)]
pub(crate) enum Backing {
    /// The memory is the user's.
    #[default]
    None,
    /// It stands in for a `Bytes`.
    Copy(Option<Charge>),
    /// It is an alias of these bytes.
    Of(Bytes),
}

/// Whom an operation is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    TopLevel,
    /// A request's handler waits for it.
    Request,
}

impl Payload {
    pub(crate) fn new(memory: impl Into<Memory>) -> Self {
        let (memory, backing) = (memory.into(), Backing::None);
        Self { memory, backing }
    }

    /// Takes the time that it needs out of `timeout`. `most` is the operation's limit.
    pub(crate) async fn of(
        source: impl Source,
        node: &Shared,
        (most, purpose): (usize, Purpose),
        timeout: &mut Duration,
    ) -> Result<Self, Failed> {
        let bytes = match source.give() {
            Given::Memory(memory) => return Ok(Self::new(memory)),
            Given::Bytes(bytes) if bytes.is_empty() => return Ok(Self::default()),
            Given::Bytes(bytes) => bytes,
        };
        if bytes.len() > most {
            let text = format_args!("{} bytes are more than the limit of {most}", bytes.len());
            let cause = Error::new(ErrorKind::InvalidInput, text);
            return Err(Failed::bare(cause.before_running()));
        }
        #[allow(unsafe_code)]
        // SAFETY: a `Bytes` keeps its bytes allocated and unchanged, and the backing keeps it until the
        // alias has been dropped, or the node has. The node only reads a source, and `Backing::end`
        // keeps the alias from the user.
        if let Some(alias) = unsafe { node.pool.alias(&bytes) } {
            let (memory, backing) = (alias.into(), Backing::Of(bytes));
            return Ok(Self { memory, backing });
        }
        let started = Instant::now();
        let payload = Box::pin(adopt_or_copy(bytes, node, purpose, *timeout)).await;
        *timeout = timeout.saturating_sub(started.elapsed());
        payload.map_err(|cause| Failed::bare(cause.before_running()))
    }

    pub(crate) fn fail(self, cause: Error) -> Failed {
        Failed::new(cause, self.backing.end(self.memory))
    }
}

async fn adopt_or_copy(
    mut bytes: Bytes,
    node: &Shared,
    purpose: Purpose,
    timeout: Duration,
) -> Result<Payload, Error> {
    let stand_in = |buffer: Buffer, charge| Payload {
        memory: buffer.into(),
        backing: Backing::Copy(charge),
    };
    if bytes.len() >= ADOPT_FROM && bytes.is_unique() {
        let (class, nothing) = (JobClass::Control, Payload::default());
        let adopting = node.run(class, timeout, nothing, |cx, _, answer| {
            let adopt = |own| (cx.node.adopt::<BytesMut>(own)).map_err(|kept| kept.memory.freeze());
            answer.finish(Ok(bytes.try_into_mut().and_then(adopt)));
        });
        match adopting.await? {
            Ok(buffer) => return Ok(stand_in(buffer, None)),
            Err(refused) => bytes = refused,
        }
    }
    let class = BufferClass::of(bytes.len(), purpose == Purpose::TopLevel);
    let (mut copy, charge) = node.unzeroed_buffer(class, bytes.len(), timeout).await?;
    copy.copy_from_slice(&bytes);
    Ok(stand_in(copy, charge))
}

impl Backing {
    /// What the user may have of the memory that the node gave back.
    pub(crate) fn end(self, memory: Memory) -> Memory {
        match self {
            Self::None => return memory,
            // A device would not let go.
            Self::Of(bytes) if memory.len() != bytes.len() => std::mem::forget(bytes),
            Self::Of(_) => drop(memory),
            Self::Copy(charge) => drop((memory, charge)),
        }
        Memory::default()
    }

    pub(crate) fn fail(self, refused: Refused) -> Failed {
        Failed::new(refused.error, self.end(refused.memory))
    }
}
