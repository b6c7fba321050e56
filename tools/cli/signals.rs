//! Which signals end a command.

use std::ffi::c_int;
use std::fs;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// A hangup is among them unless it is ignored, as under `nohup`, which a handler would undo.
pub fn ending() -> impl Iterator<Item = c_int> {
    let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    [SIGINT, SIGTERM].into_iter().chain(hangup)
}

fn is_ignored(signal: c_int) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|digits| u128::from_str_radix(digits.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}
