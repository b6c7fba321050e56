//! LNet's configuration files, modprobe text and `lnetctl` YAML, read into one typed [`Config`].
//!
//! ```
//! use ulnet_config::{Config, LocalInterface};
//!
//! # fn main() -> Result<(), ulnet_config::Error> {
//! let text = "options lnet networks=o2ib1(ib0)\noptions ko2iblnd peer_credits=32\n";
//! let config = Config::parse("lustre.conf", text)?;
//! assert!(config.unsupported().is_empty());
//!
//! let ib0 = LocalInterface {
//!     name: "ib0".into(),
//!     addresses: vec![[192, 0, 2, 1].into()],
//!     up: true,
//! };
//! let resolved = config.resolve(&[ib0])?;
//! assert_eq!(resolved.nis[0].nid.to_string(), "192.0.2.1@o2ib1");
//! assert_eq!(resolved.nis[0].tunables.value("peer_credits"), Some(32));
//! # Ok(())
//! # }
//! ```
//!
//! Reading opens no device, and sends nothing unless it is to [look up names](Reader::look_up_names).
//! It gives a whole `Config` or an error, never a part.

#![forbid(unsafe_code)]

pub mod check;
mod diagnostic;
pub mod diff;
mod draft;
mod effective;
mod host;
mod host_names;
mod import;
pub mod limits;
mod model;
mod modprobe;
mod names;
mod number;
mod parameters;
mod policy;
mod ranges;
mod reader;
mod routes_file;
mod set;
mod transcript;
mod tunables;
pub mod values;
mod yaml;

pub use diagnostic::{Diagnostic, Error, Place, nearest};
pub use effective::{Effective, Table};
pub use host::{LocalInterface, Resolved, ResolvedNi, local_interfaces};
pub use model::{
    Action, ActionKind, Alias, Buffers, Config, Ip2Nets, Matching, Network, Ni, Parameters, Peer,
    Route, Udsp,
};
pub use names::{parse_interfaces, parse_net, short_id};
pub use number::parse_integer;
pub use parameters::{
    BUFFER_KEYS, COMMON_KEYS, GLOBAL_KEYS, LND_KEYS, Module, Parameter, own_global_keys,
};
pub use ranges::{AddressPattern, expand_nids, parse_cpts};
pub use reader::Reader;
pub use tunables::{Asked, Tunables};
pub use yaml::{Layout, Yaml};
