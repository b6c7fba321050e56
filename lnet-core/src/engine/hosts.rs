//! Counts the connections that each address has made to this node.
//!
//! A peer's name is its own word, so a limit for each name alone would bound nothing.

use std::net::Ipv4Addr;

use super::Core;

impl Core {
    /// Counts a connection from `host`, or says why there is no room for it.
    pub fn enter_host(&mut self, host: Ipv4Addr) -> Result<(), String> {
        let count = self.hosts.entry(host).or_default();
        if *count >= self.parameters.conns_per_host {
            return Err(format!(
                "its address has {count} connections already; see max_conns_per_host"
            ));
        }
        *count += 1;
        Ok(())
    }

    /// A connection that was counted has ended.
    pub fn leave_host(&mut self, host: Ipv4Addr) {
        let count = self.hosts.get_mut(&host).expect("it was counted");
        *count -= 1;
        if *count == 0 {
            self.hosts.remove(&host);
        }
    }
}
