//! Keeps the requests in progress, and sends replies.

mod ended;
mod intake;
mod transfer;
mod types;

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

use foldhash::HashMap;
use slab::Slab;
use ulnet::{Error, Event, Handle, Nid, Node, ProcessId, Put};

use self::ended::Ended;
use self::transfer::Bulk;
pub use self::types::{Moved, Request, RequestId, ServerOptions, ServerStats, Step};
use crate::error::{invalid, within};
use crate::outbox::Outbox;
use crate::token::{self, Space};
use crate::wire::{self, Bits, Lengths, MAX_MESSAGE, Status};
use crate::{Direction, MAX_BODY, REPLY_PORTAL};

/// While one is full and waits for its last event to be seen, the others take requests.
const REQUEST_BUFFERS: usize = 4;
const REQUEST_BUFFER_BYTES: usize = 32 << 10;
/// Refusals that may wait to leave, beyond `max_requests`.
const MAX_REFUSALS: usize = 1024;

/// Serves one portal of one node, for any number of clients.
///
/// Give it the node's events with [`handle`](Self::handle). After that or a
/// [`transfer`](Self::transfer), take what is to be done with [`next_step`](Self::next_step).
/// A handler may keep requests for as long as it likes, and answer them in any order.
#[derive(Debug)]
pub struct Server {
    options: ServerOptions,
    space: Space,
    /// `None` where a request buffer has ended for good.
    inlets: [Option<Handle>; REQUEST_BUFFERS],
    is_closed: bool,
    requests: Slab<Served>,
    slots: HashMap<RpcKey, usize>,
    ended: Ended,
    bulk_bytes: usize,
    scratch: Vec<u8>,
    outbox: Outbox,
    steps: VecDeque<Step>,
    stats: ServerStats,
}

/// The PID and the client's random id, since a repeat may come from another of its NIDs.
type RpcKey = (u32, u64);

/// Where one attempt of a client waits.
#[derive(Clone, Copy, Debug)]
struct Origin {
    client: ProcessId,
    via: Nid,
    bits: Bits,
    timeout: Duration,
}

/// A request in progress.
#[derive(Debug)]
struct Served {
    id: RequestId,
    key: RpcKey,
    origin: Origin,
    direction: Option<Direction>,
    lengths: Lengths,
    len: usize,
    is_abandoned: bool,
    bulk: Bulk,
}

impl Server {
    /// Attaches 128 KiB of request buffers, and makes the portal lazy so that a burst waits.
    pub fn open(node: &mut Node, options: ServerOptions) -> Result<Self, Error> {
        options.check()?;
        let space = Space::new(options.token_space)?;
        let buffers = (0..REQUEST_BUFFERS).map(|_| node.buffer(REQUEST_BUFFER_BYTES));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let mut server = Self {
            options,
            space,
            inlets: [None; REQUEST_BUFFERS],
            is_closed: false,
            requests: Slab::new(),
            slots: HashMap::default(),
            ended: Ended::new(),
            bulk_bytes: 0,
            scratch: vec![0; MAX_MESSAGE],
            outbox: Outbox::default(),
            steps: VecDeque::new(),
            stats: ServerStats::default(),
        };
        let opened = (buffers.into_iter().enumerate())
            .try_for_each(|(index, buffer)| server.attach(node, index, buffer.into()))
            .and_then(|()| node.set_lazy(options.portal, true));
        opened.inspect_err(|_| server.close(node))?;
        Ok(server)
    }

    /// Takes an event, or hands it back if it is of nothing that this server started.
    #[inline]
    pub fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        let Some((slot, step)) = self.space.claim(&event) else {
            return Some(event);
        };
        match step {
            token::REQUEST => self.inlet_event(node, slot, event),
            token::UNWATCHED => {
                self.stats.lost_replies += u64::from(event.status.is_err());
                self.outbox.put_back(event.memory?);
            }
            index => self.transfer_event(node, slot, index.into(), event),
        }
        None
    }

    /// The next thing for the handler to do.
    #[inline]
    pub fn next_step(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    /// Ends a request with a body of up to [`MAX_BODY`] bytes. A `code` other than 0 is the
    /// handler's own error number: the client starts no more of that call, and replays nothing.
    ///
    /// It fails, and changes nothing, if the request has ended, its transfer has not, or the body
    /// is too long. A reply that cannot be delivered is only counted.
    pub fn reply(
        &mut self,
        node: &mut Node,
        id: RequestId,
        code: u32,
        body: &[u8],
    ) -> Result<(), Error> {
        within("the body's length", body.len(), 0..=MAX_BODY)?;
        self.answer(node, id, Status::Handled, code, body)
    }

    /// Ends a request that its handler cannot answer, as after a panic. The call fails with
    /// [`ErrorKind::Remote`](ulnet::ErrorKind::Remote) and the start of `why`, and is not replayed.
    ///
    /// It fails, and changes nothing, if the request has ended or its transfer has not.
    pub fn fail(&mut self, node: &mut Node, id: RequestId, why: &str) -> Result<(), Error> {
        self.answer(node, id, Status::Unanswered, 0, why.as_bytes())
    }

    #[inline]
    fn answer(
        &mut self,
        node: &mut Node,
        id: RequestId,
        status: Status,
        code: u32,
        body: &[u8],
    ) -> Result<(), Error> {
        let moved = match self.find(id)?.bulk {
            Bulk::Untouched => 0,
            Bulk::Moving(_) => return Err(invalid("the request's transfer has not ended")),
            Bulk::Moved(len) => len,
        };
        if let Some(origin) = self.end(id.slot) {
            self.send(node, origin, |target| {
                wire::write_reply(status, code, moved, body, target)
            });
        }
        Ok(())
    }

    /// Whether a request is in progress, and its client has not said that it gave up.
    pub fn is_awaited(&self, id: RequestId) -> bool {
        self.find(id).is_ok_and(|served| !served.is_abandoned)
    }

    /// Takes no more requests. Those that have arrived go on.
    pub fn close(&mut self, node: &mut Node) {
        self.is_closed = true;
        // It fails only for a portal that does not exist.
        let _ = node.set_lazy(self.options.portal, false);
        for &inlet in self.inlets.iter().flatten() {
            node.unlink(inlet);
        }
    }

    /// Requests that have not ended, and replies that have not left.
    pub fn in_progress(&self) -> usize {
        self.requests.len() + self.outbox.lent
    }

    /// Whether it is closed, nothing is in progress, and the node owes it no event.
    pub fn has_ended(&self) -> bool {
        self.in_progress() == 0 && self.steps.is_empty() && self.inlets.iter().all(Option::is_none)
    }

    /// Its counters.
    pub fn stats(&self) -> ServerStats {
        self.stats
    }

    fn find(&self, id: RequestId) -> Result<&Served, Error> {
        let served = self.requests.get(id.slot).filter(|served| served.id == id);
        served.ok_or_else(|| invalid("the request has ended"))
    }

    #[cold]
    fn abandon(&mut self, node: &mut Node, slot: usize) {
        let served = &mut self.requests[slot];
        if !std::mem::replace(&mut served.is_abandoned, true) {
            self.stats.abandoned += 1;
            served.bulk.stop(node);
        }
    }

    /// Ends a request, and returns where its reply is awaited.
    fn end(&mut self, slot: usize) -> Option<Origin> {
        let served = self.requests.remove(slot);
        self.slots.remove(&served.key);
        self.ended.add(served.key, served.origin.bits);
        self.bulk_bytes -= served.len;
        (!served.is_abandoned).then_some(served.origin)
    }

    #[cold]
    fn refuse(&mut self, node: &mut Node, origin: Origin, status: Status, why: impl Display) {
        if self.outbox.lent >= self.options.max_requests + MAX_REFUSALS {
            self.stats.lost_replies += 1;
            return;
        }
        let why = why.to_string();
        self.send(node, origin, |target| {
            wire::write_reply(status, 0, 0, why.as_bytes(), target)
        });
    }

    fn send(&mut self, node: &mut Node, to: Origin, write: impl FnOnce(&mut [u8]) -> usize) {
        let put = Put::new(to.client, REPLY_PORTAL, to.bits.0).via(to.via);
        let put = (put.token(self.space.token(0, token::UNWATCHED))).timeout(to.timeout);
        let sent = self.outbox.send(node, &mut self.space, put, write);
        self.stats.lost_replies += u64::from(sent.is_err());
    }
}
