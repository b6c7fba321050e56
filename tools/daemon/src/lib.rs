//! What `ulnet serve` runs. This crate is internal, and has no stable API.
//!
//! One thread, in [`Daemon::run`], runs the first worker and handles whatever concerns all workers.
//! Other threads read [`Request`]s from the [`ControlSocket`] and post them to its
//! [`RequestQueue`]. Another process sends them with [`call`].

#![forbid(unsafe_code)]

mod control;
pub mod ctl;
mod daemon;
mod host;
mod lst;
mod metrics;
mod neighbours;
pub mod rates;
mod request;
mod request_queue;
pub mod sample;
mod sampler;
mod setup;
pub mod systemd;
mod threads;

pub use control::{ControlSocket, Name, Selector, call};
pub use daemon::Daemon;
pub use host::Host;
pub use metrics::serve_metrics;
pub use request::Request;
pub use request_queue::RequestQueue;
pub use setup::{Setup, Values};
