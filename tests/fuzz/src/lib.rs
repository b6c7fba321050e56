//! What the fuzz targets share. A panic here is a finding.

mod input;
mod subject;
mod subnet;

use std::path::Path;
use std::{env, fs};

pub use input::Input;
pub use subject::{BULK, Neighbour, Subject};
pub use subnet::{BYSTANDER, FAR_SIDE, NEAR_SIDE, PEER, Subnet};

/// Writes first inputs to the folder that `ULNET_FUZZ_SEEDS` names.
pub fn sow(seeds: impl IntoIterator<Item = Vec<u8>>) {
    let Some(folder) = env::var_os("ULNET_FUZZ_SEEDS") else {
        return;
    };
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).unwrap();
    }
}

/// For the targets that read their input as a list of choices, where any bytes are a start.
pub fn sow_noise() {
    let mut random = fastrand::Rng::with_seed(1);
    sow((1..=200).map(|len| (0..4 * len).map(|_| random.u8(..)).collect()));
}

/// A node dials the addresses that its input names, so it must have no network to reach.
pub fn require_isolation() {
    let is_isolated = env::var_os("ULNET_FUZZ_ISOLATED").is_some();
    assert!(is_isolated, "run this target under fuzz/isolated");
}
