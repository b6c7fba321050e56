//! The families of requests.

use serde::{Deserialize, Serialize};
use ulnet_config::Layout;
use ulnet_selftest::console;

use crate::ctl;

/// What a client asks of a daemon. Each family has its own type of answer.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The answer is a [`Sample`](crate::sample::Sample).
    Sample,
    /// The answer is a [`ctl::Outcome`].
    Ctl(ctl::Command, Layout),
    /// The answer is a [`Host`](crate::Host), or a [`ctl::Problem`], as a `Result`.
    Host,
    /// The answer is a [`console::Outcome`].
    Lst(console::Command),
}
