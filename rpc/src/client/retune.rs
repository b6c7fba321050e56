//! The settings that can change while calls are in progress.

use ulnet::{Error, Node};

use super::{Client, ClientOptions};

impl Client {
    /// Changes [`ClientOptions::max_pages_per_rpc`] for the calls that start from now on.
    pub fn set_max_pages_per_rpc(&mut self, pages: usize) -> Result<(), Error> {
        self.change(|options| options.max_pages_per_rpc = pages)
    }

    /// Changes [`ClientOptions::max_rpcs_in_flight`]. Above a lower value, the RPCs in progress go
    /// on; a higher one starts those that wait.
    pub fn set_max_rpcs_in_flight(&mut self, node: &mut Node, rpcs: usize) -> Result<(), Error> {
        self.change(|options| options.max_rpcs_in_flight = rpcs)?;
        for server in self.lanes.keys().copied().collect::<Vec<_>>() {
            self.advance(node, server);
        }
        Ok(())
    }

    fn change(&mut self, edit: impl FnOnce(&mut ClientOptions)) -> Result<(), Error> {
        let mut options = self.options;
        edit(&mut options);
        options.check().map(|()| self.options = options)
    }
}
