//! What every layer of ulnet names: NIDs and sets of them, ranges, sizes, time and errors.

#![forbid(unsafe_code)]

mod error;
mod failure;
pub mod host_name;
mod net_pattern;
mod nid;
mod nid_pattern;
pub mod range;
#[cfg(feature = "serde")]
mod serialize;
pub mod size;
mod stage;
pub mod text;
mod time;

pub use error::{Error, ErrorKind, error, invalid};
pub use failure::Failure;
pub use net_pattern::NetPattern;
pub use nid::{Net, Nid, ProcessId};
pub use nid_pattern::NidPattern;
pub use stage::Stage;
pub use time::Time;
