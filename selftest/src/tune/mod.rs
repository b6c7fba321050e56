//! Sweeps `max_pages_per_rpc` and its neighbours with real bulk RPCs, and recommends a setting.

mod plot;
mod private_node;
mod protocol;
mod results;
mod service;
mod sweep;
mod trial;
mod workload;

pub use plot::{COLOURS, plot};
pub use results::{Results, Run};
pub(crate) use service::Service;
pub use sweep::{MAX_MEMORY, MAX_PAGES, MAX_RPCS_IN_FLIGHT, MAX_RUNS, Setting, Sweep};
pub use ulnet_rpc::Direction;
pub use workload::{Workload, ZFS_INCIDENT_OFFSET};

const PORTAL: u32 = 54;
