//! Makes framework RPCs, any number at once.

use std::time::Duration;

use slab::Slab;
use ulnet::{Buffer, Entry, Error, ErrorKind, Event, Handle, Node, ProcessId, Put};

use super::destinations::encode_list;
use super::{Body, Latencies, PORTAL, Reply, Request, Service};
use crate::client::first_id;
use crate::message::{MESSAGE_BYTES, REPLY_PORTAL};
use crate::token::{Space, split};

const REQUEST: u8 = 0;
const REPLY: u8 = 1;
const LIST: u8 = 2;

/// How a call ended.
#[derive(Debug)]
pub(crate) struct Answer<T> {
    pub(crate) peer: ProcessId,
    pub(crate) tag: T,
    pub(crate) reply: Result<Reply, Error>,
}

/// The calls in progress, each with a tag of its maker's.
#[derive(Debug)]
pub(crate) struct Calls<T> {
    space: Space,
    calls: Slab<Call<T>>,
    next_id: u64,
}

#[derive(Debug)]
struct Call<T> {
    peer: ProcessId,
    service: Service,
    /// Gone once the call is answered, though events may still be due.
    tag: Option<T>,
    handles: [Option<Handle>; 3],
}

impl<T> Calls<T> {
    pub(crate) fn new(space: Space) -> Self {
        Self {
            space,
            calls: Slab::new(),
            next_id: first_id(),
        }
    }

    pub(crate) fn in_progress(&self) -> usize {
        self.calls.len()
    }

    /// Unless this fails, the call has exactly one answer, within `timeout`. `list` is the servers
    /// of a client's test.
    pub(crate) fn start(
        &mut self,
        node: &mut Node,
        peer: ProcessId,
        (request, list): (&Request, &[ProcessId]),
        timeout: Duration,
        tag: T,
    ) -> Result<(), Error> {
        let index = self.calls.vacant_key();
        let mut call = Call {
            peer,
            service: request.service(),
            tag: Some(tag),
            handles: [None; 3],
        };
        let (id, slot) = (self.next_id, self.space.slot(index));
        self.next_id += 2;
        let mut send = || {
            let mut expose = |node: &mut Node, step: u8, entry: Entry, buffer: Buffer| {
                let entry = entry.source(peer).fail_with_source().timeout(timeout);
                let handle = node.attach(entry.token(slot.token(step)), buffer)?;
                call.handles[usize::from(step)] = Some(handle);
                Ok::<_, Error>(())
            };
            let mut bulk_id = 0;
            if !list.is_empty() {
                bulk_id = id + 1;
                let buffer = filled(node, &encode_list(list))?;
                expose(node, LIST, Entry::for_get(REPLY_PORTAL, bulk_id), buffer)?;
            }
            let sink = node.buffer(reply_bytes(request))?;
            expose(node, REPLY, Entry::for_put(REPLY_PORTAL, id), sink)?;
            let mut message = node.buffer(MESSAGE_BYTES)?;
            request.encode(id, bulk_id, &mut message);
            let put = Put::new(peer, PORTAL, request.service() as u64).timeout(timeout);
            let handle = node.put(put.token(slot.token(REQUEST)), message)?;
            call.handles[usize::from(REQUEST)] = Some(handle);
            Ok(())
        };
        let outcome = send();
        if outcome.is_err() {
            call.end(node);
        }
        if !call.is_over() {
            self.calls.insert(call);
        }
        outcome
    }

    /// Takes an event whose token is in this space.
    pub(crate) fn handle(&mut self, node: &mut Node, event: Event) -> Option<Answer<T>> {
        let (index, step) = split(event.token);
        let call = &mut self.calls[index];
        call.handles[usize::from(step)] = None;
        let is_over = call.is_over();
        let answer = call.step_ended(node, step, event);
        if is_over {
            self.calls.remove(index);
        }
        answer
    }
}

impl<T> Call<T> {
    fn step_ended(&mut self, node: &mut Node, step: u8, event: Event) -> Option<Answer<T>> {
        self.tag.as_ref()?;
        let reply = match event.status {
            Err(cause) => Err(cause),
            Ok(()) if step != REPLY => return None,
            Ok(()) => {
                let memory = event.memory.unwrap_or_default();
                let bytes = memory.buffers().first().map(|sink| &sink[..event.length]);
                let reply = bytes.and_then(|bytes| Reply::decode(self.service, bytes));
                reply.ok_or_else(|| Error::new(ErrorKind::Protocol, "the reply is malformed"))
            }
        };
        let peer = self.peer;
        self.end(node).map(|tag| Answer { peer, tag, reply })
    }

    fn end(&mut self, node: &mut Node) -> Option<T> {
        for &handle in self.handles.iter().flatten() {
            node.unlink(handle);
        }
        self.tag.take()
    }

    fn is_over(&self) -> bool {
        self.handles.iter().all(Option::is_none)
    }
}

fn reply_bytes(request: &Request) -> usize {
    match request.body {
        Body::Stat {
            with_latencies: true,
        } => MESSAGE_BYTES + Latencies::BYTES,
        _ => MESSAGE_BYTES,
    }
}

pub(super) fn filled(node: &mut Node, bytes: &[u8]) -> Result<Buffer, Error> {
    let mut buffer = node.buffer(bytes.len())?;
    buffer.copy_from_slice(bytes);
    Ok(buffer)
}
