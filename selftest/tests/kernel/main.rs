//! The framework in each of its roles, against a scripted kernel on shared memory.

// The recording is of little-endian hosts, and is compared byte for byte.
#![cfg(target_endian = "little")]

mod console;
mod lone_client;
mod message;
mod outcomes;
mod peer;
mod recording;
mod replay;
mod rig;
