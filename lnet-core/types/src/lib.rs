//! What every layer of ulnet names: NIDs and sets of them, time, and errors.

#![forbid(unsafe_code)]

mod error;
mod net_pattern;
mod nid;
mod nid_pattern;
mod stage;
mod time;

pub use error::{Error, ErrorKind, error, invalid};
pub use net_pattern::NetPattern;
pub use nid::{Net, Nid, ProcessId};
pub use nid_pattern::NidPattern;
pub use stage::Stage;
pub use time::Time;
