//! Loses a gateway or a rail under load, in real processes, namespaces and guests.

mod gateways;
#[path = "../cli/harness.rs"]
#[allow(dead_code)]
mod harness;
mod load;
mod namespaces;
mod rails;
