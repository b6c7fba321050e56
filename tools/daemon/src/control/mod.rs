//! The control socket: where it is, both of its ends, and what passes between them.

mod client;
mod connection;
mod directory;
mod listener;
mod name;
pub(crate) mod wire;

pub use client::{Selector, call};
pub use listener::ControlSocket;
pub use name::Name;
