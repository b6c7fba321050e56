//! RPC servers and their requests.

use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

use ulnet::{Nid, ProcessId};
use ulnet_rpc::{Direction, Request, RequestId, Server, ServerOptions};

use crate::buffers::Loan;
use crate::client::{ULNET_BULK_NONE, ULNET_BULK_READ, ULNET_BULK_WRITE};
use crate::endpoints::{Endpoints, Role, Serving};
use crate::error::{Result, ULNET_E_IN_USE, ULNET_OK, failure, invalid};
use crate::handle::{ulnet_buffer_t, ulnet_node_t, ulnet_request_t, ulnet_server_t};
use crate::pointer::{Count, Growing, In, Out, flags, given, millis};
use crate::registry::with;

/// What a `ulnet_request_t` names.
pub struct Served {
    server: u64,
    id: RequestId,
    /// The server's, and then its transfer's.
    pub token: u64,
    /// From its transfer until the caller has taken the `MOVED` event.
    pub loan: Option<Loan>,
    pub client: ProcessId,
    pub via: Nid,
    pub portal: u32,
    pub direction: u32,
    pub offset: usize,
    pub len: usize,
    pub total: usize,
    pub is_replay: bool,
    pub timeout: Duration,
}

impl Served {
    #[inline]
    pub fn new(server: u64, serving: &Serving, request: &Request) -> Self {
        Self {
            server,
            id: request.id,
            token: serving.token,
            loan: None,
            client: request.client,
            via: request.via,
            portal: serving.portal,
            direction: match request.direction {
                None => ULNET_BULK_NONE,
                Some(Direction::Write) => ULNET_BULK_WRITE,
                Some(Direction::Read) => ULNET_BULK_READ,
            },
            offset: request.offset,
            len: request.len,
            total: request.total,
            is_replay: request.is_replay,
            timeout: request.timeout,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_server_options_t {
    size: usize,
    token: u64,
    max_bulk_bytes: usize,
    portal: u32,
    max_requests: u32,
    timeout_ms: u32,
    flags: u32,
}

// SAFETY: it has only numbers, and the header's test finds padding.
unsafe impl Growing for ulnet_server_options_t {}

impl Endpoints {
    fn is_served(&self, portal: u32) -> bool {
        self.table.slab.iter().any(|(_, endpoint)| {
            endpoint.is_open && matches!(&endpoint.role, Role::Server(it) if it.portal == portal)
        })
    }

    /// The server's handle and the id of a request that has no transfer in progress.
    #[inline]
    fn at_rest(&mut self, request: ulnet_request_t) -> Result<(u64, RequestId)> {
        let served = self.requests.get(request.bits)?;
        if served.loan.is_some() {
            let text = "the request's transfer has not had its ULNET_EVENT_MOVED";
            return Err(failure(ULNET_E_IN_USE, text));
        }
        Ok((served.server, served.id))
    }

    /// Ends a request, if `send` succeeds.
    #[inline]
    fn answer(
        &mut self,
        request: ulnet_request_t,
        send: impl FnOnce(&mut Server, RequestId) -> Result<()>,
    ) -> Result {
        let (server, id) = self.at_rest(request)?;
        let serving = self.server(server, false)?;
        send(&mut serving.server, id)?;
        serving.handles.remove(&id);
        self.requests.remove(request.bits)?;
        self.collect(server);
        Ok(ULNET_OK)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_server_open(
    node: ulnet_node_t,
    options: In<ulnet_server_options_t>,
    server: Out<ulnet_server_t>,
) -> c_int {
    with(node, |state| {
        let (place, asked) = (server.required("server")?, options.fields("options")?);
        let (_, portal) = (flags(asked.flags, 0)?, asked.portal);
        if state.endpoints.is_served(portal) {
            return Err(invalid(format_args!("portal {portal} has a server")));
        }
        let bits = state.endpoints.open(|space| {
            let mut options = ServerOptions::new(space, portal);
            options.max_requests =
                given(asked.max_requests as usize).unwrap_or(options.max_requests);
            options.max_bulk_bytes = given(asked.max_bulk_bytes).unwrap_or(options.max_bulk_bytes);
            options.timeout = millis(asked.timeout_ms).unwrap_or(options.timeout);
            Ok(Role::Server(Box::new(Serving {
                server: Server::open(&mut state.node, options)?,
                portal,
                token: asked.token,
                handles: Default::default(),
            })))
        })?;
        Ok(place.set(ulnet_server_t { bits }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_server_close(node: ulnet_node_t, server: ulnet_server_t) -> c_int {
    with(node, |state| {
        let serving = state.endpoints.server(server.bits, true)?;
        serving.server.close(&mut state.node);
        state.endpoints.close(server.bits)?;
        Ok(ULNET_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_transfer(
    node: ulnet_node_t,
    request: ulnet_request_t,
    buffers: In<ulnet_buffer_t>,
    count: Count,
    token: u64,
) -> c_int {
    with(node, |state| {
        let (server, id) = state.endpoints.at_rest(request)?;
        let serving = state.endpoints.server(server, false)?;
        let start = |memory| serving.server.transfer(&mut state.node, id, memory);
        let ((), loan) = state.buffers.lend(buffers, count, start)?;
        let served = state.endpoints.requests.get(request.bits)?;
        (served.loan, served.token) = (Some(loan), token);
        state.endpoints.collect(server);
        Ok(ULNET_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_reply(
    node: ulnet_node_t,
    request: ulnet_request_t,
    code: u32,
    body: In<c_void>,
    length: Count,
) -> c_int {
    with(node, |state| {
        state.endpoints.answer(request, |server, id| {
            Ok(server.reply(&mut state.node, id, code, body.bytes(length, "body")?)?)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_fail(
    node: ulnet_node_t,
    request: ulnet_request_t,
    why: In<c_char>,
) -> c_int {
    with(node, |state| {
        state.endpoints.answer(request, |server, id| {
            Ok(server.fail(&mut state.node, id, why.text("why")?)?)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_request_is_awaited(node: ulnet_node_t, request: ulnet_request_t) -> c_int {
    with(node, |state| {
        let &mut Served { server, id, .. } = state.endpoints.requests.get(request.bits)?;
        // A closed server has gone once its last transfer has failed.
        let serving = state.endpoints.server(server, false);
        Ok(serving.is_ok_and(|it| it.server.is_awaited(id)).into())
    })
}
