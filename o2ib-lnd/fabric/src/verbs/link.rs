//! The state of the port that has the fabric's address.

use std::net::SocketAddrV4;

use super::Verbs;
use super::cm::Owner;
use super::progress::Item;
use crate::{FabricError, Link};

impl Verbs {
    /// Waiting for the retries would keep messages from another interface for many seconds.
    #[cold]
    pub(super) fn port_changed(&mut self, port: u8, up: bool) {
        if port != self.port || self.lost.is_some() {
            return;
        }
        let name = self.shared.device.name.clone();
        self.items
            .push_back(Item::Link(Box::new(Link::Port { up })));
        if up {
            return tracing::info!(device = name, port, "the port came up");
        }
        tracing::warn!(device = name, port, "the port went down");
        self.fail_all(&format!(
            "port {port} of {name} went down; see `rdma link`, the cable and the switch"
        ));
    }

    /// A bond has failed over. The paths of the connections are stale, wherever the address went.
    #[cold]
    pub(super) fn address_changed(&mut self) {
        let Ok(probe) = self.channel.create_id(Owner::Fabric) else {
            return;
        };
        let bound = probe.bind(SocketAddrV4::new(self.address, 0));
        if bound.is_ok() && probe.device() != self.bound_id.device() {
            return self.lose_device("its address moved to another device");
        }
        self.fail_all(&format!("{} moved to another link", self.address));
        if bound.is_ok() {
            self.port = probe.device_port();
            self.port_changed(self.port, true);
        }
    }

    /// Fails every connection, and refuses new ones.
    #[cold]
    pub(super) fn lose_device(&mut self, reason: &'static str) {
        if self.lost.is_some() {
            return;
        }
        self.lost = Some(reason);
        let name = self.shared.device.name.clone();
        tracing::error!(device = name, "{reason}");
        let link = Link::Port { up: false };
        self.items.push_back(Item::Link(Box::new(link)));
        self.fail_all(&format!(
            "{name}: {reason}; see dmesg, then restart the node"
        ));
    }

    fn fail_all(&mut self, why: &str) {
        for slot in 0..self.table.slot_count() {
            self.fail(slot, Some(FabricError::Broken(why.into())));
        }
    }
}
