//! What turns the names of interfaces into NIDs.

use serde::{Deserialize, Serialize};
use ulnet_config::{Diagnostic, LocalInterface, Place};

/// The network namespace that a node is in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    /// Those that have an IP address.
    pub interfaces: Vec<LocalInterface>,
    /// Whether `lnet configure --large` has asked for an interface's IPv6 address.
    pub prefers_large_nids: bool,
}

impl Host {
    /// That of this process.
    pub(crate) fn here(prefers_large_nids: bool) -> Result<Self, Diagnostic> {
        let interfaces = ulnet_config::local_interfaces().map_err(|cause| {
            Place::named("this host").says("", format_args!("cannot list its interfaces: {cause}"))
        })?;
        Ok(Self {
            interfaces,
            prefers_large_nids,
        })
    }
}
