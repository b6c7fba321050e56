//! A node's RPC clients and servers. It routes events to them, and queues what they report.

use std::collections::VecDeque;

use foldhash::HashMap;
use ulnet::{Event, Node};
use ulnet_rpc::{Body, Client, Completion, Moved, RequestId, Server, Step};

use crate::error::{Result, ULNET_E_EXHAUSTED, failure};
use crate::handle::{Table, bad_handle};
use crate::server::Served;

/// Its slot, plus one, is its token space.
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

/// Something for the caller. The numbers are request handles.
pub enum Report {
    Done(Completion),
    Request(u64, Body),
    Moved(u64, Moved),
}

pub struct Endpoints {
    pub table: Table<Endpoint>,
    pub requests: Table<Served>,
    pub reports: VecDeque<Report>,
}

impl Endpoints {
    pub fn new() -> Self {
        Self {
            table: Table::new("client or server"),
            requests: Table::new("request"),
            reports: VecDeque::new(),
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

    pub fn close(&mut self, bits: u64) -> Result<()> {
        self.table.get(bits)?.is_open = false;
        self.collect(bits);
        Ok(())
    }

    /// Takes an event, or hands it back if it is of a bare PUT, GET or entry.
    #[inline]
    pub fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        let Some(slot) = ((event.token >> 48) as u32).checked_sub(1) else {
            return Some(event);
        };
        let bits = self.table.handle_at(slot);
        // What comes back was left by a server that failed to open, and is only dropped.
        match self.role(bits, false)? {
            Role::Client(client) => client.handle(node, event),
            Role::Server(serving) => serving.server.handle(node, event),
        };
        self.collect(bits);
        None
    }

    /// Queues what an endpoint has to report, after anything that may have moved it.
    #[inline]
    pub fn collect(&mut self, bits: u64) {
        let Some(endpoint) = self.table.find(bits) else {
            return;
        };
        let has_ended = match &mut endpoint.role {
            Role::Client(client) => {
                let completions = std::iter::from_fn(|| client.next_completion());
                self.reports.extend(completions.map(Report::Done));
                client.is_idle()
            }
            Role::Server(serving) => {
                while let Some(step) = serving.server.next_step() {
                    (self.reports).extend(serving.report(bits, step, &mut self.requests));
                }
                serving.server.has_ended()
            }
        };
        if has_ended && !endpoint.is_open {
            let _ = self.table.remove(bits);
        }
    }
}

impl Serving {
    #[inline]
    fn report(&mut self, server: u64, step: Step, requests: &mut Table<Served>) -> Option<Report> {
        match step {
            Step::Request(request) => {
                let bits = requests.insert(Served::new(server, self, &request));
                self.handles.insert(request.id, bits);
                Some(Report::Request(bits, request.body))
            }
            Step::Moved(moved) => {
                let bits = match moved.status {
                    Ok(()) => self.handles.get(&moved.id).copied(),
                    Err(_) => self.handles.remove(&moved.id),
                };
                Some(Report::Moved(bits.expect("it had a transfer"), moved))
            }
            _ => None,
        }
    }
}
