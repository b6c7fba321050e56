//! Kills and stops real processes, and cuts links, at random moments under fully checked load.
//!
//! Each test measures its own process, so only one may run at a time.

#[path = "../cli/harness.rs"]
#[allow(dead_code)]
mod harness;
mod links;
mod load;
mod round;
mod signals;
mod usage;
