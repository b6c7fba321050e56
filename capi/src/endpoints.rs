//! A node's RPC clients and servers. It brings each its events, and takes what they report.

use std::collections::VecDeque;

use foldhash::HashMap;
use ulnet::{Event, Node};
use ulnet_rpc::{Client, Completion, RequestId, Server, Step};

use crate::error::{Result, ULNET_E_EXHAUSTED, ULNET_OK, failure};
use crate::handle::{Table, bad_handle};
use crate::request::Served;

/// The top 16 bits of its events' tokens are its slot, plus one.
pub struct Endpoint {
    /// After its handle has ended, it stays until the node owes it no event.
    pub is_open: bool,
    pub role: Role,
}

pub enum Role {
    Client(Box<Client>),
    Server(Box<Serving>),
}

pub struct Serving {
    pub server: Server,
    pub portal: u32,
    pub token: u64,
    /// The handles of its requests.
    pub handles: HashMap<RequestId, u64>,
}

pub struct Endpoints {
    pub table: Table<Endpoint>,
    pub requests: Table<Served>,
    pub completions: VecDeque<Completion>,
}

impl Endpoints {
    pub fn new() -> Self {
        Self {
            table: Table::new("client or server"),
            requests: Table::new("request"),
            completions: VecDeque::new(),
        }
    }

    /// Returns the handle of what `open` makes of a token space.
    pub fn open(&mut self, open: impl FnOnce(u16) -> Result<Role>) -> Result<u64> {
        let space = u16::try_from(self.table.vacancy()? + 1).map_err(|_| {
            let text = "the node has 65535 clients and servers already";
            failure(ULNET_E_EXHAUSTED, text)
        })?;
        let (role, is_open) = (open(space)?, true);
        Ok(self.table.insert(Endpoint { is_open, role }))
    }

    #[inline]
    fn role(&mut self, bits: u64, must_be_open: bool) -> Option<&mut Role> {
        let endpoint = self.table.find(bits)?;
        (endpoint.is_open || !must_be_open).then_some(&mut endpoint.role)
    }

    #[inline]
    pub fn client(&mut self, bits: u64, must_be_open: bool) -> Result<&mut Client> {
        match self.role(bits, must_be_open) {
            Some(Role::Client(client)) => Ok(client),
            _ => Err(bad_handle("client", bits)),
        }
    }

    #[inline]
    pub fn server(&mut self, bits: u64, must_be_open: bool) -> Result<&mut Serving> {
        match self.role(bits, must_be_open) {
            Some(Role::Server(serving)) => Ok(serving),
            _ => Err(bad_handle("server", bits)),
        }
    }

    pub fn close(&mut self, bits: u64) -> Result {
        self.table.get(bits)?.is_open = false;
        self.settle(bits);
        Ok(ULNET_OK)
    }

    /// The handle of the endpoint that an event is for. A bare PUT, GET or entry has none.
    #[inline]
    pub fn owner_of(&self, event: &Event) -> Option<u64> {
        let slot = ((event.token >> 48) as u32).checked_sub(1)?;
        Some(self.table.handle_at(slot))
    }

    /// Gives an endpoint its event, and returns a server's next step.
    ///
    /// The other steps stay with the server, which asks for another event. So the node moves between
    /// them, and a request whose client gives up in the meantime is never shown.
    #[inline]
    pub fn handle(&mut self, node: &mut Node, bits: u64, event: Event) -> Option<Step> {
        // What is handed back was left by an earlier endpoint in the slot, and is only dropped.
        match self.role(bits, false)? {
            Role::Client(client) => client.handle(node, event).and(None),
            Role::Server(serving) => match serving.server.handle(node, event) {
                None => serving.server.next_step(),
                Some(_) => None,
            },
        }
    }

    /// Follows anything that may have moved an endpoint: queues a client's completions, and frees an
    /// endpoint that is closed and has ended.
    #[inline]
    pub fn settle(&mut self, bits: u64) {
        let Some(endpoint) = self.table.find(bits) else {
            return;
        };
        let has_ended = match &mut endpoint.role {
            Role::Client(client) => {
                (self.completions).extend(std::iter::from_fn(|| client.next_completion()));
                client.is_idle()
            }
            Role::Server(serving) => serving.server.has_ended(),
        };
        if has_ended && !endpoint.is_open {
            let _ = self.table.remove(bits);
        }
    }
}
