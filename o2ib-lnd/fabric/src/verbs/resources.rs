//! What all the queue pairs of a fabric share.

use ulnet_memory::Pool;

use super::chain::Chain;
use super::completions::Completions;
use super::device::Device;
use super::regions::Regions;
use super::staging::Staging;
use super::windows::Windows;
use super::{Options, WindowUse, pinned};
use crate::{Costs, FabricError, Limits};

/// The fields are in the order in which they must be destroyed.
#[derive(Debug)]
pub struct Resources {
    pub limits: Limits,
    pub inline: bool,
    pub chains: Vec<Chain>,
    pub windows: Windows,
    /// Revoked keys that a peer may still write with.
    pub reserved_keys: Vec<u32>,
    pub staging: Vec<Staging>,
    pub regions: Regions,
    pub completions: Completions,
    pub device: Device,
}

impl Resources {
    pub fn new(device: Device, pool: &Pool, options: Options) -> Result<Self, FabricError> {
        let completions = Completions::new(&device)
            .map_err(FabricError::system("create a completion channel"))?;
        let wanted = match options.windows {
            WindowUse::IfExact => device.enforces_window_bounds(),
            WindowUse::IfPresent => true,
            WindowUse::Never => false,
        };
        let windows = if wanted {
            Windows::probe(&device)
        } else {
            Windows::default()
        };
        let costs = Costs::measure(pinned::pinning_time(&device));
        tracing::debug!(device = device.name, ?costs, "measured");
        Ok(Self {
            limits: device.limits(windows.enabled(), costs),
            inline: options.inline,
            regions: Regions::new(pool, windows.enabled()),
            windows,
            reserved_keys: Vec::new(),
            staging: Vec::new(),
            chains: Vec::new(),
            completions,
            device,
        })
    }
}
