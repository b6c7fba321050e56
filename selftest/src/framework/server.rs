//! Receives framework requests, and sends their replies.

use ulnet::{Error, Event, Nid, Node, ProcessId, Put};

use super::calls::filled;
use super::{Incoming, PORTAL, Reply, RpcCounters, Service};
use crate::message::REPLY_PORTAL;
use crate::replies::Replies;
use crate::request_buffers::{self, RequestBuffers};
use crate::token::{Space, split};

/// The steps below it are those of the services' request buffers.
const REPLY: u8 = 8;
/// This step and those above it are left to the server's owner.
pub(crate) const OWN_STEP: u8 = 9;

/// A request, and where it came from.
#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub(crate) peer: ProcessId,
    pub(crate) via: Nid,
    pub(crate) incoming: Incoming,
}

#[derive(Debug)]
pub(crate) struct FrameworkServer {
    space: Space,
    services: Vec<(Service, RequestBuffers)>,
    pub(crate) replies: Replies,
    pub(crate) counters: RpcCounters,
}

impl FrameworkServer {
    pub(crate) fn open(node: &mut Node, space: Space, services: &[Service]) -> Result<Self, Error> {
        node.set_lazy(PORTAL, true)?;
        let services = (0..).zip(services).map(|(step, &service)| {
            let address = (PORTAL, service as u64);
            let buffers =
                RequestBuffers::open(node, address, (space, step), request_buffers::QUIET)?;
            Ok((service, buffers))
        });
        Ok(Self {
            space,
            services: services.collect::<Result<_, Error>>()?,
            replies: Replies::default(),
            counters: RpcCounters::default(),
        })
    }

    pub(crate) fn close(&mut self, node: &mut Node) {
        for (_, buffers) in &mut self.services {
            buffers.close(node);
        }
    }

    /// Takes an event of a step below [`OWN_STEP`].
    pub(crate) fn handle(&mut self, node: &mut Node, event: Event) -> Option<Received> {
        let (index, step) = split(event.token);
        if step == REPLY {
            self.replies.ended(index);
            self.counters.errors += u64::from(event.status.is_err());
            return None;
        }
        let (peer, via) = (event.peer, event.via);
        let (service, buffers) = &mut self.services[usize::from(step)];
        let message = buffers.take(node, event)?;
        self.counters.received += 1;
        let incoming = Incoming::decode(*service, &message).filter(|_| self.replies.has_room(peer));
        self.counters.dropped += u64::from(incoming.is_none());
        incoming.map(|incoming| Received {
            peer,
            via,
            incoming,
        })
    }

    pub(crate) fn reply(&mut self, node: &mut Node, received: &Received, reply: &Reply) {
        let put =
            Put::new(received.peer, REPLY_PORTAL, received.incoming.reply_id).via(received.via);
        let buffer = filled(node, &reply.encode(received.incoming.request.service()));
        let (to, tokens) = ((received.peer, put), (self.space, REPLY));
        if let Err(cause) = buffer.and_then(|buffer| self.replies.send(node, to, tokens, buffer)) {
            self.counters.dropped += 1;
            tracing::warn!("cannot answer {}: {cause}", received.peer);
        }
    }
}
