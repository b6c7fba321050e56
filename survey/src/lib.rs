//! Load-tests a whole cluster, and reports on it. This crate is internal, and has no stable API.

#![forbid(unsafe_code)]

pub mod analysis;
pub mod hosts;
pub mod html;
pub mod launch;
pub mod results;
