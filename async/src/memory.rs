//! The types of memory that operations take, and give back.

use bytes::Bytes;
use ulnet::{Buffer, Error, ErrorKind, Memory};

use self::sealed::{Given, Sealed};
use crate::Failed;

/// Memory that can be sent: a [`Buffer`], a `Vec` of them, a [`Memory`], or a [`Bytes`].
///
/// Buffers are never copied, and come back in the type that they were given in. A `Bytes` does not
/// come back, and is treated by where its bytes are:
///
/// | Its bytes | It is |
/// |---|---|
/// | Lie in a buffer that this node allocated, as after `Bytes::from_owner(buffer)` | Sent in place, however many clones and slices share it |
/// | Are 256 KiB or more on the heap, and it has no clone | [Adopted](ulnet::Node::adopt): on verbs that registers it, and on shared memory the node copies it |
/// | Are anywhere else, or cannot be adopted | Copied once, by the calling task, which may wait for a [buffer](crate::AsyncNode::buffer) |
pub trait Source: Sealed + Send + 'static {
    /// What comes back: the same type, or `()` for a `Bytes`.
    type Spent: Send + 'static;

    #[doc(hidden)]
    fn spent(memory: Memory) -> Result<Self::Spent, Failed>;
}

/// Memory that can be filled: any [`Source`] but a [`Bytes`], which others may be reading.
///
/// ```compile_fail,E0277
/// # async fn f(node: ulnet_async::AsyncNode, get: ulnet::Get) {
/// node.get(get, ulnet_async::Bytes::from_static(b"shared")).await;
/// # }
/// ```
pub trait Sink: Source<Spent = Self> + Into<Memory> {}

pub(crate) mod sealed {
    #[derive(Debug)]
    pub enum Given {
        Memory(ulnet::Memory),
        Bytes(bytes::Bytes),
    }

    pub trait Sealed {
        fn give(self) -> Given;
    }
}

macro_rules! sinks {
    ($($name:ty => $restore:expr),*) => {$(
        impl Sealed for $name {
            fn give(self) -> Given {
                Given::Memory(self.into())
            }
        }

        impl Source for $name {
            type Spent = Self;

            fn spent(memory: Memory) -> Result<Self, Failed> {
                $restore(memory)
            }
        }

        impl Sink for $name {}
    )*};
}
sinks!(
    Buffer => |memory: Memory| memory.into_buffer().map_err(lost),
    Vec<Buffer> => |memory: Memory| Ok(memory.into_buffers()),
    Memory => Ok
);

impl Sealed for Bytes {
    fn give(self) -> Given {
        Given::Bytes(self)
    }
}

impl Source for Bytes {
    type Spent = ();

    #[inline]
    fn spent(_: Memory) -> Result<(), Failed> {
        Ok(())
    }
}

#[cold]
pub(crate) fn lost(rest: Memory) -> Failed {
    let text = "a device would not let go of the memory, which is lost";
    Failed::new(Error::new(ErrorKind::Unavailable, text), rest)
}
