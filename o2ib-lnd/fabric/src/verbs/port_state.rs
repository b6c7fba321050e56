//! Names the state of the local port when it explains why a peer cannot be reached.

use std::fmt::Display;
use std::fs;
use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use super::Verbs;
use crate::{ConnectStep, FabricError, Qp};

pub const RESOLVING_ADDRESS: &str = "resolving the address";
pub const RESOLVING_ROUTE: &str = "resolving the route";

/// Asking can cost a firmware command, and a thousand attempts may fail together.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct PortState {
    read_at: Instant,
    trouble: Option<String>,
}

impl Verbs {
    #[cold]
    pub(super) fn unreachable(
        &mut self,
        address: SocketAddrV4,
        step: ConnectStep,
        what: impl Display,
    ) -> FabricError {
        let reason = match self.trouble() {
            Some(trouble) => format!("{what}; {trouble}"),
            None => what.to_string(),
        };
        FabricError::Unreachable {
            address,
            step,
            reason,
        }
    }

    pub(super) fn unresolved(&mut self, qp: Qp) -> Option<FabricError> {
        let active = self.table.at(qp.0)?.active.as_ref()?;
        let (to, step) = (active.to, active.step);
        let doing = match step {
            ConnectStep::Address => RESOLVING_ADDRESS,
            ConnectStep::Route => RESOLVING_ROUTE,
            ConnectStep::Connect => return None,
        };
        Some(self.unreachable(to, step, format_args!("{doing}: no answer yet")))
    }

    pub(super) fn trouble(&mut self) -> Option<&str> {
        (self.port_state).take_if(|state| state.read_at.elapsed() >= FRESH_FOR);
        let (device, port) = (&self.shared.device.name, self.port);
        let read = |file| {
            let path = format!("/sys/class/infiniband/{device}/ports/{port}/{file}");
            fs::read_to_string(path).unwrap_or_default()
        };
        let state = self.port_state.get_or_insert_with(|| PortState {
            read_at: Instant::now(),
            trouble: trouble(&read("state"), &read("link_layer"), &read("sm_lid"))
                .map(|what| format!("local port {port} of {device} {what}")),
        });
        state.trouble.as_deref()
    }
}

/// From the contents of a port's files in sysfs. Only InfiniBand has a subnet manager.
fn trouble(state: &str, link_layer: &str, sm_lid: &str) -> Option<String> {
    let state = state.split_once(": ")?.1.trim();
    let is_unmanaged = link_layer.trim() == "InfiniBand" && sm_lid.trim() == "0x0";
    match state {
        "DOWN" => Some("is DOWN".into()),
        _ if is_unmanaged => Some(format!("is {state}, and has no subnet manager")),
        "ACTIVE" => None,
        _ => Some(format!("is {state}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_port_in_trouble_is_named() {
        let of_ib = |state, sm_lid| trouble(state, "InfiniBand\n", sm_lid);
        assert_eq!(of_ib("4: ACTIVE\n", "0x1\n"), None);
        assert_eq!(trouble("4: ACTIVE\n", "Ethernet\n", "0x0\n"), None);
        assert_eq!(trouble("", "", ""), None);
        assert_eq!(of_ib("1: DOWN\n", "0x0\n").unwrap(), "is DOWN");
        assert_eq!(of_ib("3: ARMED\n", "0x1\n").unwrap(), "is ARMED");
        let unmanaged = of_ib("2: INIT\n", "0x0\n").unwrap();
        assert_eq!(unmanaged, "is INIT, and has no subnet manager");
    }
}
