//! RPC clients.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use ulnet::{Node, ProcessId};
use ulnet_rpc::{Call, CallId, Client, ClientOptions};

use crate::endpoints::{Endpoints, Role};
use crate::error::invalid;
use crate::handle::{ulnet_buffer_t, ulnet_client_t, ulnet_node_t, ulnet_op_t, ulnet_request_t};
use crate::id::ulnet_id_t;
use crate::operations::{Operation, Work};
use crate::pointer::{Count, Growing, In, Out, flags, given, millis};
use crate::registry::with;

pub const ULNET_BULK_NONE: u32 = 0;
pub const ULNET_BULK_WRITE: u32 = 1;
pub const ULNET_BULK_READ: u32 = 2;

pub const ULNET_CALL_IDEMPOTENT: u32 = 1;
pub const ULNET_CALL_LONG_REPLY: u32 = 2;

/// A call in progress.
pub struct Calling {
    client: u64,
    id: CallId,
    pub server: ProcessId,
    pub portal: u32,
    pub direction: u32,
    pub takes_long_reply: bool,
}

impl Calling {
    pub fn cancel(&self, node: &mut Node, endpoints: &mut Endpoints) {
        // A closed client has gone once its last completion is queued.
        if let Ok(client) = endpoints.client(self.client, false) {
            client.cancel(node, self.id);
            endpoints.settle(self.client);
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_client_options_t {
    size: usize,
    max_pages_per_rpc: u32,
    max_rpcs_in_flight: u32,
    max_queued: u32,
    max_attempts: u32,
    timeout_ms: u32,
    replay_after_ms: u32,
}

// SAFETY: it has only numbers and pointers, and the header's test finds padding.
unsafe impl Growing for ulnet_client_options_t {}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_call_t {
    size: usize,
    server: ulnet_id_t,
    body: In<c_void>,
    body_length: Count,
    token: u64,
    portal: u32,
    direction: u32,
    timeout_ms: u32,
    flags: u32,
    on_behalf_of: ulnet_request_t,
}

// SAFETY: as above.
unsafe impl Growing for ulnet_call_t {
    const FIRST_SIZE: usize = offset_of!(Self, on_behalf_of);
}

impl ulnet_client_options_t {
    fn over(&self, mut options: ClientOptions) -> ClientOptions {
        for (asked, option) in [
            (self.max_pages_per_rpc, &mut options.max_pages_per_rpc),
            (self.max_rpcs_in_flight, &mut options.max_rpcs_in_flight),
            (self.max_queued, &mut options.max_queued),
        ] {
            *option = given(asked as usize).unwrap_or(*option);
        }
        options.max_replays = (self.max_attempts.checked_sub(1)).unwrap_or(options.max_replays);
        options.timeout = millis(self.timeout_ms).unwrap_or(options.timeout);
        options.replay_after = millis(self.replay_after_ms).or(options.replay_after);
        options
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_client_open(
    node: ulnet_node_t,
    options: In<ulnet_client_options_t>,
    client: Out<ulnet_client_t>,
) -> c_int {
    with(node, |state| {
        let place = client.required("client")?;
        let asked = options.fields_or_defaults("options")?;
        let bits = state.endpoints.open(|space| {
            let client = Client::new(asked.over(ClientOptions::new(space)))?;
            Ok(Role::Client(Box::new(client)))
        })?;
        Ok(place.set(ulnet_client_t { bits }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_client_close(node: ulnet_node_t, client: ulnet_client_t) -> c_int {
    with(node, |state| {
        state.endpoints.client(client.bits, true)?;
        state.endpoints.close(client.bits)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_call(
    node: ulnet_node_t,
    client: ulnet_client_t,
    call: In<ulnet_call_t>,
    buffers: In<ulnet_buffer_t>,
    count: Count,
    op: Out<ulnet_op_t>,
) -> c_int {
    with(node, |state| {
        let (place, slot) = (op.optional("op")?, state.operations.vacancy()?);
        let fields = call.fields("call")?;
        let has = flags(fields.flags, ULNET_CALL_IDEMPOTENT | ULNET_CALL_LONG_REPLY)?;
        let (portal, direction) = (fields.portal, fields.direction);
        let has_buffers = !buffers.slice(count, "buffers")?.is_empty();
        if direction > ULNET_BULK_READ || (direction == ULNET_BULK_NONE && has_buffers) {
            return Err(invalid(format_args!(
                "direction is {direction}; give ULNET_BULK_WRITE or ULNET_BULK_READ, \
                 or ULNET_BULK_NONE and no buffers"
            )));
        }
        let server = fields.server.exact("server")?;
        let body = fields.body.bytes(fields.body_length, "body")?;
        let call = Call::new(server, portal).body(body).token(slot.into());
        let mut call = millis(fields.timeout_ms).map_or(call, |timeout| call.timeout(timeout));
        if has(ULNET_CALL_IDEMPOTENT) {
            call = call.idempotent();
        }
        if let Some(parent) = given(fields.on_behalf_of.bits) {
            call = call.on_behalf_of(&state.endpoints.requests.get(parent)?.request);
        }
        let caller = state.endpoints.client(client.bits, true)?;
        let (id, lent) = (state.buffers).lend(buffers, count, |memory| match direction {
            ULNET_BULK_READ => caller.read(&mut state.node, call, memory),
            _ => caller.write(&mut state.node, call, memory),
        })?;
        let work = Work::Call(Calling {
            client: client.bits,
            id,
            server,
            portal,
            direction,
            takes_long_reply: has(ULNET_CALL_LONG_REPLY),
        });
        let token = fields.token;
        let bits = state.operations.insert(Operation { token, lent, work });
        state.endpoints.settle(client.bits);
        Ok(place.set(ulnet_op_t { bits }))
    })
}
