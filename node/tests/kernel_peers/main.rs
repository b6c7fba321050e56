//! A whole node against kernels: scripted, recorded, and in `tests/kernel/run` real.

mod dialects;
mod discovery;
mod live;
mod offsets;
mod recorded;
mod rig;
mod scattered;
