//! The counters of nodes, clients and servers.

use std::ffi::c_int;

use crate::handle::{ulnet_client_t, ulnet_node_t, ulnet_server_t};
use crate::pointer::{Growing, Out};
use crate::registry::with;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_node_stats_t {
    size: usize,
    messages_sent: u64,
    bytes_sent: u64,
    messages_received: u64,
    bytes_received: u64,
    messages_dropped: u64,
    bytes_dropped: u64,
    messages_failed: u64,
    messages_resent: u64,
    credit_waits: u64,
    timeouts: u64,
    connections_opened: u64,
    connections_closed: u64,
    connect_failures: u64,
    connections_rejected: u64,
    malformed: u64,
    handles: u64,
    messages: u64,
    peak_messages: u64,
    parked: u64,
    buffer_bytes: u64,
}

// SAFETY: it has only numbers, and the header's test finds padding.
unsafe impl Growing for ulnet_node_stats_t {}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_node_stats(node: ulnet_node_t, stats: Out<ulnet_node_stats_t>) -> c_int {
    with(node, |state| {
        let from = state.node.stats();
        Ok(stats.fields("stats")?.set(&ulnet_node_stats_t {
            size: 0,
            messages_sent: from.messages_sent,
            bytes_sent: from.bytes_sent,
            messages_received: from.messages_received,
            bytes_received: from.bytes_received,
            messages_dropped: from.messages_dropped,
            bytes_dropped: from.bytes_dropped,
            messages_failed: from.messages_failed,
            messages_resent: from.messages_resent,
            credit_waits: from.credit_waits,
            timeouts: from.timeouts,
            connections_opened: from.connections_opened,
            connections_closed: from.connections_closed,
            connect_failures: from.connect_failures,
            connections_rejected: from.connections_rejected,
            malformed: from.malformed,
            handles: from.handles,
            messages: from.messages,
            peak_messages: from.peak_messages,
            parked: from.parked,
            buffer_bytes: from.buffer_bytes,
        }))
    })
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_client_stats_t {
    size: usize,
    rpcs: u64,
    replays: u64,
    busy: u64,
    resends: u64,
}

// SAFETY: it has only numbers, and the header's test finds padding.
unsafe impl Growing for ulnet_client_stats_t {}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_client_stats(
    node: ulnet_node_t,
    client: ulnet_client_t,
    stats: Out<ulnet_client_stats_t>,
) -> c_int {
    with(node, |state| {
        let from = state.endpoints.client(client.bits, true)?.stats();
        Ok(stats.fields("stats")?.set(&ulnet_client_stats_t {
            size: 0,
            rpcs: from.rpcs,
            replays: from.replays,
            busy: from.busy,
            resends: from.resends,
        }))
    })
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_server_stats_t {
    size: usize,
    requests: u64,
    repeats: u64,
    busy: u64,
    malformed: u64,
    abandoned: u64,
    failed_transfers: u64,
    lost_replies: u64,
    waited: u64,
}

// SAFETY: it has only numbers, and the header's test finds padding.
unsafe impl Growing for ulnet_server_stats_t {}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_server_stats(
    node: ulnet_node_t,
    server: ulnet_server_t,
    stats: Out<ulnet_server_stats_t>,
) -> c_int {
    with(node, |state| {
        let from = state.endpoints.server(server.bits, true)?.server.stats();
        Ok(stats.fields("stats")?.set(&ulnet_server_stats_t {
            size: 0,
            requests: from.requests,
            repeats: from.repeats,
            busy: from.busy,
            malformed: from.malformed,
            abandoned: from.abandoned,
            failed_transfers: from.failed_transfers,
            lost_replies: from.lost_replies,
            waited: from.waited,
        }))
    })
}
