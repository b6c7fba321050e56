//! libulnet, the C API. `include/ulnet.h` is its reference, and `docs/c.md` its manual.
//!
//! Whatever the header declares has the same name here. `tests/c_api/header.rs` translates these
//! declarations to C and compares them with the header's.

#![allow(non_camel_case_types)]

mod buffers;
mod client;
mod endpoints;
mod error;
mod event;
mod handle;
mod id;
mod node;
mod operations;
mod pointer;
mod registry;
mod request;
mod server;
mod stage;
mod state;
mod stats;
mod waiting;
