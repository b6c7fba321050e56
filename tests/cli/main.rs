//! Drives the `ulnet` program, over shared memory.

mod bad_input;
mod config;
mod ctl;
mod daemon;
mod doctor;
mod faults;
mod frags;
mod gone;
mod harness;
mod host_names;
mod lst;
mod manual;
mod monitoring;
mod reports;
mod results;
mod routers;
mod serving;
mod sim;
mod survey;
mod tcp;
mod tune;
