//! YAML as `lnetctl` writes it, which repeats keys and is not always valid.

mod node;
mod parse;
mod repair;
mod write;

pub(crate) use node::{Field, NO_VALUE, Node, Value};
pub(crate) use parse::parse;
pub use write::{Layout, Yaml};
