//! How far a failed operation had come.

use std::ffi::{CStr, c_char};

use ulnet::{Error, Stage};

pub const ULNET_STAGE_NONE: u32 = 0;
pub const ULNET_STAGE_SELECTION: u32 = 1;
pub const ULNET_STAGE_ADDRESS: u32 = 2;
pub const ULNET_STAGE_ROUTE: u32 = 3;
pub const ULNET_STAGE_CONNECT: u32 = 4;
pub const ULNET_STAGE_NO_LISTENER: u32 = 5;
pub const ULNET_STAGE_REJECTED: u32 = 6;
pub const ULNET_STAGE_WAITING: u32 = 7;
pub const ULNET_STAGE_TRANSFER: u32 = 8;
pub const ULNET_STAGE_SILENT: u32 = 9;

const STAGES: [(u32, Stage, &CStr); 9] = [
    (ULNET_STAGE_SELECTION, Stage::Selection, c"selection"),
    (ULNET_STAGE_ADDRESS, Stage::Address, c"address"),
    (ULNET_STAGE_ROUTE, Stage::Route, c"route"),
    (ULNET_STAGE_CONNECT, Stage::Connect, c"connect"),
    (ULNET_STAGE_NO_LISTENER, Stage::NoListener, c"no_listener"),
    (ULNET_STAGE_REJECTED, Stage::Rejected, c"rejected"),
    (ULNET_STAGE_WAITING, Stage::Waiting, c"waiting"),
    (ULNET_STAGE_TRANSFER, Stage::Transfer, c"transfer"),
    (ULNET_STAGE_SILENT, Stage::Silent, c"silent"),
];

pub fn stage_of(error: &Error) -> u32 {
    let known = STAGES.iter().find(|row| Some(row.1) == error.stage());
    known.map_or(ULNET_STAGE_NONE, |row| row.0)
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_stage_name(stage: u32) -> *const c_char {
    let name = match STAGES.iter().find(|row| row.0 == stage) {
        Some(row) => row.2,
        None if stage == ULNET_STAGE_NONE => c"none",
        None => c"unknown",
    };
    name.as_ptr()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_names_are_those_of_the_logs() {
        for (_, stage, name) in super::STAGES {
            assert_eq!(name.to_str(), Ok(stage.name()));
        }
    }
}
