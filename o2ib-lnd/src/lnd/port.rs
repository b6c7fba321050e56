//! Tells the core that the port is down, and why.

use std::time::Duration;

use ulnet_core::{LndContext, NiId, Time};
use ulnet_fabric::Fabric;

/// No event says that a port has gone from DOWN to INIT.
const QUERY_INTERVAL: Duration = Duration::from_secs(1);

/// When to query the port again, while it is down.
#[derive(Debug)]
pub(super) struct PortWatch(Time);

impl PortWatch {
    pub(super) const UP: Self = Self(Time::NEVER);

    pub(super) fn changed(&mut self, core: &mut LndContext, ni: NiId, up: bool) {
        core.link_changed(ni, up);
        self.0 = if up { Time::NEVER } else { core.now() };
    }

    /// Returns when to call it again.
    pub(super) fn poll(
        &mut self,
        core: &mut LndContext,
        ni: NiId,
        fabric: &mut impl Fabric,
    ) -> Time {
        if self.0 <= core.now() {
            self.0 = core.now() + QUERY_INTERVAL;
            if let Some(trouble) = fabric.port_trouble() {
                core.explain_link(ni, &trouble);
            }
        }
        self.0
    }
}
