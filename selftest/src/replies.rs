//! Bounds the replies to control requests that have not left yet.

use ulnet::{Buffer, Error, Node, ProcessId, Put};

use crate::per_client::PerClient;
use crate::token::Space;

/// A client's requests are dropped while it has this many, or all clients have the second number.
const MAX_PER_CLIENT: usize = 1024;
const MAX_IN_ALL: usize = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct Replies {
    counts: PerClient<usize>,
    total: usize,
}

impl Replies {
    pub(crate) fn has_room(&self, client: ProcessId) -> bool {
        let own = self.counts.get(client).copied().unwrap_or(0);
        own < MAX_PER_CLIENT && self.total < MAX_IN_ALL
    }

    /// Its event will have a token of `step` in `space`, whose slot is for [`ended`](Self::ended).
    pub(crate) fn send(
        &mut self,
        node: &mut Node,
        (client, put): (ProcessId, Put),
        (space, step): (Space, u8),
        reply: Buffer,
    ) -> Result<(), Error> {
        let index = self.counts.open(client);
        self.counts[index] += 1;
        self.total += 1;
        let sent = node.put(put.token(space.slot(index).token(step)), reply);
        Ok(sent.map(drop).inspect_err(|_| self.ended(index))?)
    }

    pub(crate) fn ended(&mut self, index: usize) {
        self.total -= 1;
        self.counts[index] -= 1;
        if self.counts[index] == 0 {
            self.counts.remove(index);
        }
    }

    pub(crate) fn total(&self) -> usize {
        self.total
    }
}
