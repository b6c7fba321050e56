//! Loses a gateway, a rail or a node behind a router under load, in real processes, namespaces and guests.

mod calls;
mod ctl;
mod doctor;
mod gateways;
#[path = "../cli/harness.rs"]
#[allow(dead_code)]
mod harness;
mod load;
mod namespaces;
mod rails;
mod resends;
mod routers;
mod site;
