//! A server's requests: their transfers, and the ways to end them.

use std::ffi::{c_char, c_int, c_void};

use smallvec::SmallVec;
use ulnet_rpc::{Request, RequestId, Server};

use crate::buffers::LentList;
use crate::endpoints::Endpoints;
use crate::error::{Result, ULNET_E_IN_USE, ULNET_OK, failure};
use crate::handle::{ulnet_buffer_t, ulnet_node_t, ulnet_request_t};
use crate::pointer::{Count, In};
use crate::registry::with;
use crate::state::State;

/// What a `ulnet_request_t` names.
pub struct Served {
    server: u64,
    pub portal: u32,
    pub request: Request,
    /// Those whose `MOVED` event the caller has not taken.
    transfers: SmallVec<[Transfer; 1]>,
    pub watch_token: u64,
}

/// A request has one at a time for each offset, which is all that tells their ends apart.
pub struct Transfer {
    offset: usize,
    pub token: u64,
    pub lent: LentList,
}

impl Served {
    #[inline]
    pub fn end_transfer(&mut self, offset: usize) -> Transfer {
        let place = self.transfers.iter().position(|one| one.offset == offset);
        self.transfers.swap_remove(place.expect("it has started"))
    }

    #[inline]
    pub fn is_at_rest(&self) -> bool {
        self.transfers.is_empty()
    }

    /// Refuses if it has a transfer at `offset`, or with none, anywhere.
    #[inline]
    fn check_no_transfer(&self, offset: Option<usize>) -> Result<()> {
        let is_in_the_way = |one: &&Transfer| offset.is_none_or(|offset| offset == one.offset);
        let Some(Transfer { offset, .. }) = self.transfers.iter().find(is_in_the_way) else {
            return Ok(());
        };
        let text =
            format_args!("the request's transfer at offset {offset} has not had its MOVED event");
        Err(failure(ULNET_E_IN_USE, text))
    }
}

impl Endpoints {
    /// Gives a handle to a new request of that server.
    #[inline]
    pub fn begin_request(&mut self, server: u64, request: Request) -> Result<u64> {
        self.requests.vacancy()?;
        let (id, portal) = (request.id, self.server(server, false)?.portal);
        let bits = self.requests.insert(Served {
            server,
            portal,
            request,
            transfers: SmallVec::new(),
            watch_token: 0,
        });
        self.server(server, false)?.handles.insert(id, bits);
        Ok(bits)
    }

    #[inline]
    pub fn end_request(&mut self, bits: u64) -> Result<()> {
        let served = self.requests.remove(bits)?;
        let serving = self.server(served.server, false)?;
        serving.handles.remove(&served.request.id);
        Ok(())
    }

    /// Does something to a request at its server.
    #[inline]
    fn act_on<T>(
        &mut self,
        request: ulnet_request_t,
        act: impl FnOnce(&mut Server, RequestId) -> Result<T>,
    ) -> Result<T> {
        let served = self.requests.get(request.bits)?;
        let (server, id) = (served.server, served.request.id);
        act(&mut self.server(server, false)?.server, id)
    }

    /// Ends a request, if `send` succeeds.
    #[inline]
    fn answer(
        &mut self,
        request: ulnet_request_t,
        send: impl FnOnce(&mut Server, RequestId) -> Result<()>,
    ) -> Result {
        let served = self.requests.get(request.bits)?;
        let server = served.server;
        served.check_no_transfer(None)?;
        self.act_on(request, send)?;
        self.end_request(request.bits)?;
        self.settle(server);
        Ok(ULNET_OK)
    }
}

impl State {
    /// Starts a transfer: of a range if it has an `offset`, and else the request's only one.
    #[inline]
    fn transfer(
        &mut self,
        request: ulnet_request_t,
        offset: Option<usize>,
        (buffers, count): (In<ulnet_buffer_t>, Count),
        token: u64,
    ) -> Result {
        (self.endpoints.requests.get(request.bits)?).check_no_transfer(offset)?;
        let ((), lent) = self.endpoints.act_on(request, |server, id| {
            self.buffers.lend(buffers, count, |memory| match offset {
                Some(offset) => server.transfer_range(&mut self.node, id, offset, memory),
                None => server.transfer(&mut self.node, id, memory),
            })
        })?;
        let served = self.endpoints.requests.get(request.bits)?;
        served.transfers.push(Transfer {
            offset: offset.unwrap_or(0),
            token,
            lent,
        });
        Ok(ULNET_OK)
    }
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
        state.transfer(request, None, (buffers, count), token)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_transfer_range(
    node: ulnet_node_t,
    request: ulnet_request_t,
    offset: usize,
    buffers: In<ulnet_buffer_t>,
    count: Count,
    token: u64,
) -> c_int {
    with(node, |state| {
        state.transfer(request, Some(offset), (buffers, count), token)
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
pub extern "C" fn ulnet_busy(node: ulnet_node_t, request: ulnet_request_t) -> c_int {
    with(node, |state| {
        (state.endpoints).answer(request, |server, id| Ok(server.busy(&mut state.node, id)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_request_is_awaited(node: ulnet_node_t, request: ulnet_request_t) -> c_int {
    with(node, |state| {
        (state.endpoints).act_on(request, |server, id| Ok(server.is_awaited(id).into()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_request_watch(
    node: ulnet_node_t,
    request: ulnet_request_t,
    token: u64,
) -> c_int {
    with(node, |state| {
        let endpoints = &mut state.endpoints;
        endpoints.act_on(request, |server, id| Ok(server.watch(&mut state.node, id)?))?;
        endpoints.requests.get(request.bits)?.watch_token = token;
        Ok(ULNET_OK)
    })
}
