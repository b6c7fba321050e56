//! RPC servers.

use std::ffi::c_int;

use ulnet_rpc::{Server, ServerOptions};

use crate::endpoints::{Role, Serving};
use crate::handle::{ulnet_node_t, ulnet_server_t};
use crate::pointer::{Growing, In, Out, flags, given, millis};
use crate::registry::with;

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

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_server_open(
    node: ulnet_node_t,
    options: In<ulnet_server_options_t>,
    server: Out<ulnet_server_t>,
) -> c_int {
    with(node, |state| {
        let (place, asked) = (server.required("server")?, options.fields("options")?);
        let (_, portal) = (flags(asked.flags, 0)?, asked.portal);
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
        state.endpoints.close(server.bits)
    })
}
