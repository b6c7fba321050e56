//! Counts the connections that each address has made to this node, or is making.
//!
//! A peer's name is its own word, so a limit for each name alone would bound nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Debug, Default)]
pub(crate) struct Hosts(BTreeMap<IpAddr, u32>);

impl Hosts {
    /// Counts a connection, or says why there is no room for it.
    pub(crate) fn enter(&mut self, host: IpAddr, limit: u32) -> Result<(), String> {
        let count = self.0.entry(host).or_default();
        if *count >= limit {
            return Err(format!(
                "its address has {count} connections already; see max_conns_per_host"
            ));
        }
        *count += 1;
        Ok(())
    }

    pub(crate) fn leave(&mut self, host: IpAddr) {
        let count = self.0.get_mut(&host).expect("it was counted");
        *count -= 1;
        if *count == 0 {
            self.0.remove(&host);
        }
    }
}
