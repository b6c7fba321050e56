//! Tells the core that the port is down, and why.

use std::time::Duration;

use ulnet_core::{LndContext, Time};
use ulnet_fabric::Fabric;

use super::O2ib;

/// No event says that a port has gone from DOWN to INIT.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

impl<F: Fabric> O2ib<F> {
    pub(super) fn port_changed(&mut self, core: &mut LndContext, up: bool) {
        core.link_changed(self.ni, up);
        self.next_port_look = if up { Time::NEVER } else { core.now() };
        self.watch_port(core);
    }

    pub(super) fn watch_port(&mut self, core: &mut LndContext) {
        if self.next_port_look <= core.now() {
            self.next_port_look = core.now() + LOOK_INTERVAL;
            if let Some(trouble) = self.io.fabric.port_trouble() {
                core.explain_link(self.ni, &trouble);
            }
        }
        self.io.wake_at(self.next_port_look);
    }
}
