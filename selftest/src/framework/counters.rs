//! The counters in a stat reply (Lustre: `lnetst.h`).

use serde::{Deserialize, Serialize};

use crate::message::{Reader, Writer};

/// What one part of a node has counted of its RPCs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RpcCounters {
    pub(crate) errors: u64,
    pub(crate) sent: u64,
    pub(crate) received: u64,
    pub(crate) dropped: u64,
    pub(crate) expired: u64,
    pub(crate) bytes_fetched: u64,
    pub(crate) bytes_put: u64,
}

macro_rules! counters {
    ($(#[$doc:meta] $at:literal $name:ident: $width:ident,)*) => {
        /// A node's counters. Those of 32 bits wrap.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct Counters {
            $(#[$doc] pub $name: $width,)*
        }

        impl Counters {
            pub(super) fn write(&self, writer: &mut Writer<'_>) {
                $(writer.$width($at, self.$name);)*
            }

            pub(crate) fn plus(self, other: Self) -> Self {
                Self { $($name: self.$name.wrapping_add(other.$name),)* }
            }

            pub(super) fn read(reader: &Reader<'_>) -> Self {
                Self { $($name: reader.$width($at),)* }
            }
        }
    };
}

counters! {
    /// Milliseconds since the session began on the node.
    44 running_ms: u32,
    /// Batches that are running.
    48 active_batches: u32,
    /// Earlier sessions that still have RPCs in flight.
    52 ending_sessions: u32,
    /// Failed brw RPCs of this session, as a client.
    56 brw_errors: u32,
    /// Failed ping RPCs of this session, as a client.
    60 ping_errors: u32,
    /// RPCs that LNet failed, since the node started.
    64 rpc_errors: u32,
    /// Requests sent.
    68 rpcs_sent: u32,
    /// Requests received.
    72 rpcs_received: u32,
    /// Requests received that got no reply.
    76 rpcs_dropped: u32,
    /// Requests sent that timed out.
    80 rpcs_expired: u32,
    /// Bulk bytes fetched as a responder.
    84 bulk_fetched: u64,
    /// Bulk bytes put as a responder.
    92 bulk_put: u64,
    /// LNet messages in progress.
    100 messages: u32,
    /// The most that there have been.
    104 peak_messages: u32,
    /// LNet messages that failed.
    108 messages_failed: u32,
    /// LNet messages sent.
    112 messages_sent: u32,
    /// LNet messages received.
    116 messages_received: u32,
    /// LNet messages routed.
    120 messages_routed: u32,
    /// LNet messages dropped.
    124 messages_dropped: u32,
    /// Payload bytes sent.
    128 bytes_sent: u64,
    /// Payload bytes received.
    136 bytes_received: u64,
    /// Payload bytes routed.
    144 bytes_routed: u64,
    /// Payload bytes dropped.
    152 bytes_dropped: u64,
}

impl Counters {
    /// The counters that outlast sessions.
    pub(crate) fn of_node(node: &ulnet::Node, parts: [&RpcCounters; 3]) -> Self {
        let (lnet, router) = (node.stats(), node.router());
        let sum = |field: fn(&RpcCounters) -> u64| parts.map(field).iter().sum::<u64>();
        Self {
            rpc_errors: sum(|part| part.errors) as u32,
            rpcs_sent: sum(|part| part.sent) as u32,
            rpcs_received: sum(|part| part.received) as u32,
            rpcs_dropped: sum(|part| part.dropped) as u32,
            rpcs_expired: sum(|part| part.expired) as u32,
            bulk_fetched: sum(|part| part.bytes_fetched),
            bulk_put: sum(|part| part.bytes_put),
            messages: lnet.messages as u32,
            peak_messages: lnet.peak_messages as u32,
            messages_failed: lnet.messages_failed as u32,
            messages_sent: lnet.messages_sent as u32,
            messages_received: lnet.messages_received as u32,
            messages_routed: router.messages_forwarded as u32,
            messages_dropped: lnet.messages_dropped as u32,
            bytes_sent: lnet.bytes_sent,
            bytes_received: lnet.bytes_received,
            bytes_routed: router.bytes_forwarded,
            bytes_dropped: lnet.bytes_dropped,
            ..Self::default()
        }
    }
}
