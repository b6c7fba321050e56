//! What a test must satisfy before any node hears of it.

use ulnet::ProcessId;

use super::TestPlan;
use crate::MAX_CONCURRENCY;
use crate::framework::{IDS_PER_PAGE, UlnetPeers};

impl TestPlan {
    /// Why no nodes can be given this test, if the group of servers is of that size.
    pub(super) fn fault(&self, servers: usize, features: u32) -> Option<String> {
        let ((a, b), concurrency) = (self.distribute, self.concurrency);
        Some(if self.loops == 0 {
            "--loop must be a number of RPCs, or -1 for no end".into()
        } else if !(1..=MAX_CONCURRENCY).contains(&concurrency) {
            format!("--concurrency is {concurrency}, and must be 1 to {MAX_CONCURRENCY}")
        } else if a == 0 || b == 0 {
            format!("--distribute is {a}:{b}, and both numbers must be at least 1")
        } else if b as usize > servers {
            format!(
                "--distribute {a}:{b} needs {b} servers, and group {} has {servers}",
                self.to
            )
        } else if b as usize > IDS_PER_PAGE {
            format!("--distribute {a}:{b}: a client's list holds at most {IDS_PER_PAGE} servers")
        } else if features == 0 && self.brw.is_some_and(|brw| brw.offset > 0) {
            "a session with features 0 has no off=".into()
        } else {
            self.brw?.fault()?
        })
    }

    /// Why one of the clients that are not known to be `ours` must not be given it.
    pub(super) fn kernel_fault(
        &self,
        (clients, servers): (&[ProcessId], &[ProcessId]),
        ours: &UlnetPeers,
    ) -> Option<String> {
        let numbered = clients.iter().enumerate();
        let mut kernels = numbered.filter(|(_, id)| !ours.contains(id));
        kernels.find_map(|(number, client)| {
            let mut own = self.servers_of(number, servers).into_iter();
            let why = match own.find(|server| server.user_port().is_some()) {
                Some(server) => format!("it cannot reach {server}; serve on the service port"),
                None => self.brw?.kernel_client_fault()?,
            };
            Some(format!("{client} is a kernel node, and {why}"))
        })
    }
}
