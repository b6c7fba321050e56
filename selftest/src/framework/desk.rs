//! Receives framework requests, and sends their replies.

use ulnet::{Error, Event, Nid, Node, ProcessId, Put};

use super::calls::filled;
use super::{Incoming, PORTAL, Reply, RpcCounters, Service};
use crate::inlet::{self, Inlet};
use crate::lane::{self, Replies};
use crate::message::REPLY_PORTAL;
use crate::token::{Space, split};

/// The steps below it are those of the inlets.
const REPLY: u8 = 8;
/// This step and those above it are left to the desk's owner.
pub(crate) const OWN_STEP: u8 = 9;

/// A request, and where it came from.
#[derive(Clone, Debug)]
pub(crate) struct Visit {
    pub(crate) peer: ProcessId,
    pub(crate) via: Nid,
    pub(crate) incoming: Incoming,
}

#[derive(Debug)]
pub(crate) struct Desk {
    space: Space,
    inlets: Vec<(Service, Inlet)>,
    pub(crate) replies: Replies,
    pub(crate) counters: RpcCounters,
}

impl Desk {
    pub(crate) fn open(node: &mut Node, space: Space, services: &[Service]) -> Result<Self, Error> {
        node.set_lazy(PORTAL, true)?;
        let inlets = (0..).zip(services).map(|(step, &service)| {
            let address = (PORTAL, service as u64);
            Ok((
                service,
                Inlet::open(node, address, (space, step), inlet::QUIET)?,
            ))
        });
        Ok(Self {
            space,
            inlets: inlets.collect::<Result<_, Error>>()?,
            replies: Replies::default(),
            counters: RpcCounters::default(),
        })
    }

    pub(crate) fn close(&mut self, node: &mut Node) {
        for (_, inlet) in &mut self.inlets {
            inlet.close(node);
        }
    }

    /// Takes an event of a step below [`OWN_STEP`].
    pub(crate) fn handle(&mut self, node: &mut Node, event: Event) -> Option<Visit> {
        let (lane, step) = split(event.token);
        if step == REPLY {
            self.replies.remove(lane);
            self.counters.errors += u64::from(event.status.is_err());
            return None;
        }
        let (peer, via) = (event.peer, event.via);
        let (service, inlet) = &mut self.inlets[usize::from(step)];
        let message = inlet.take(node, event)?;
        self.counters.received += 1;
        let incoming = Incoming::decode(*service, &message).filter(|_| self.replies.has_room(peer));
        self.counters.dropped += u64::from(incoming.is_none());
        incoming.map(|incoming| Visit {
            peer,
            via,
            incoming,
        })
    }

    pub(crate) fn reply(&mut self, node: &mut Node, visit: &Visit, reply: &Reply) {
        let put = Put::new(visit.peer, REPLY_PORTAL, visit.incoming.reply_id).via(visit.via);
        let lane = lane::of(visit.peer);
        let put = put.token(self.space.slot(lane).token(REPLY));
        let buffer = filled(node, &reply.encode(visit.incoming.request.service()));
        match buffer.and_then(|buffer| Ok(node.put(put, buffer)?)) {
            Ok(_) => self.replies.add(lane),
            Err(cause) => {
                self.counters.dropped += 1;
                tracing::warn!("cannot answer {}: {cause}", visit.peer);
            }
        }
    }
}
