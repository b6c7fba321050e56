//! What turns the names of interfaces into NIDs.

use serde::{Deserialize, Serialize};
use ulnet_config::{Diagnostic, LocalInterface, Place};

/// The network namespace that a node is in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    /// Those that have an IP address.
    pub interfaces: Vec<LocalInterface>,
}

impl Host {
    /// That of this process. After `lnet configure --large`, an interface's IPv6 addresses come first.
    pub(crate) fn here(prefers_large_nids: bool) -> Result<Self, Diagnostic> {
        let mut interfaces = ulnet_config::local_interfaces().map_err(|cause| {
            Place::named("this host").says("", format_args!("cannot list its interfaces: {cause}"))
        })?;
        for one in &mut interfaces {
            one.addresses
                .sort_by_key(|address| address.is_ipv6() != prefers_large_nids);
        }
        Ok(Self { interfaces })
    }
}
