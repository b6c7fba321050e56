//! Pools and owned buffers.
//!
//! A [`Pool`] lies in a sealed, sparse memory file, which a process on the same host may map read-only, or
//! in [huge pages](Backing). A card registers it one [`Region`] at a time. It can also [adopt](Pool::adopt)
//! memory that the caller allocated. Its owner [sweeps](Pool::sweep) it, so that idle pages go back
//! to the kernel.
//!
//! While an operation owns a [`Buffer`], a device or
//! the node may be changing its bytes, so the engine only ever copies through [`RawBytes`].

mod adopted;
mod allocator;
mod arena;
mod buffer;
mod error;
mod fork;
mod gaps;
mod idle;
mod list;
mod memory;
mod pool;
mod raw;
mod regions;
mod ring;
mod slab;
mod spares;
mod view;

pub use arena::Backing;
pub use buffer::Buffer;
pub use error::MemoryError;
pub use fork::Birth;
pub use list::{Links, List};
pub use memory::{InFlight, Memory};
pub use pool::Pool;
pub use raw::RawBytes;
pub use regions::{Region, RegionTable, Span};
pub use ring::{Ring, Vacancy};
pub use slab::{Key, Slab};
pub use spares::Spares;
pub use view::View;
