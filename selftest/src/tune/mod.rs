//! Sweeps `max_pages_per_rpc` and its neighbours with Lustre's own reads and writes, and gives advice.

mod advice;
mod exports;
mod job;
mod load;
mod plot;
mod private_node;
mod protocol;
mod results;
mod service;
mod session;
mod setting;
mod sweep;
mod tester;
mod transfers;
mod workload;

pub use advice::{Advice, Gain, Verdict};
pub use job::{Clients, Facts, Gate, Job, Measured, Order, Pace, Stage, Watcher};
pub use plot::{COLOURS, plot};
pub use protocol::SHARED;
pub use results::{Results, Run};
pub(crate) use service::Service;
pub use setting::Setting;
pub use sweep::{Current, MAX_MEMORY, MAX_PAGES, MAX_RPCS_IN_FLIGHT, MAX_RUNS, Sweep};
pub use tester::Tester;
pub use workload::{Workload, ZFS_INCIDENT_OFFSET};

pub use crate::ptlrpc::Direction;
