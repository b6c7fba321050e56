//! `ulnet lst`, on several daemons.

mod bad_input;
mod cluster;
mod faults;
mod scripts;
mod sessions;
mod workers;
