//! One stream of events, from the node and from its clients and servers.

use std::ffi::{c_char, c_void};
use std::io::Write;
use std::mem::{self, offset_of};

use ulnet::{Error, ErrorKind, Event, EventKind, Memory, Node, ProcessId};
use ulnet_rpc::{Body, Completion, Direction, MAX_BODY, Moved, Request, Step, is_permanent};

use crate::buffers::LentList;
use crate::client::{ULNET_BULK_NONE, ULNET_BULK_READ, ULNET_BULK_WRITE};
use crate::error::{Result, code_of};
use crate::handle::{ulnet_buffer_t, ulnet_op_t, ulnet_request_t};
use crate::id::ulnet_id_t;
use crate::operations::{Operation, Work};
use crate::pointer::{Growing, Out};
use crate::stage::stage_of;
use crate::state::State;

pub const ULNET_EVENT_SEND: u32 = 1;
pub const ULNET_EVENT_ACK: u32 = 2;
pub const ULNET_EVENT_REPLY: u32 = 3;
pub const ULNET_EVENT_PUT: u32 = 4;
pub const ULNET_EVENT_GET: u32 = 5;
pub const ULNET_EVENT_UNLINK: u32 = 6;
pub const ULNET_EVENT_DONE: u32 = 7;
pub const ULNET_EVENT_REQUEST: u32 = 8;
pub const ULNET_EVENT_MOVED: u32 = 9;
pub const ULNET_EVENT_ABANDONED: u32 = 10;

pub const ULNET_EVENT_FINAL: u32 = 1;
pub const ULNET_EVENT_LOST: u32 = 2;
pub const ULNET_EVENT_REPLAY: u32 = 4;
pub const ULNET_EVENT_PERMANENT: u32 = 8;
pub const ULNET_EVENT_DID_NOT_RUN: u32 = 16;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_event_t {
    size: usize,
    kind: u32,
    flags: u32,
    status: i32,
    code: u32,
    error: *const c_char,
    token: u64,
    op: ulnet_op_t,
    request: ulnet_request_t,
    buffers: *const ulnet_buffer_t,
    buffer_count: usize,
    peer: ulnet_id_t,
    via: ulnet_id_t,
    match_bits: u64,
    header_data: u64,
    offset: usize,
    length: usize,
    requested: usize,
    body: *const c_void,
    body_length: usize,
    portal: u32,
    direction: u32,
    timeout_ms: u32,
    stage: u32,
    failed_at: ulnet_id_t,
    call_id: u64,
}

// SAFETY: it has only numbers and pointers, and the header's test finds padding.
unsafe impl Growing for ulnet_event_t {
    const FIRST_SIZE: usize = offset_of!(Self, call_id);
}

/// What the last event points to. On the heap, since the caller may pass it back while the node is
/// borrowed.
#[derive(Default)]
pub struct Shown {
    buffers: Vec<ulnet_buffer_t>,
    body: Vec<u8>,
    /// Not copied, and not kept past the next poll.
    long_reply: Vec<u8>,
    error: Vec<u8>,
}

impl Shown {
    #[inline]
    fn begin(&mut self, kind: u32, status: &std::result::Result<(), Error>) -> ulnet_event_t {
        let mut event = ulnet_event_t::zeroed();
        (event.kind, event.error) = (kind, c"".as_ptr());
        if let Err(error) = status {
            self.fail(&mut event, error);
        }
        event
    }

    #[cold]
    fn fail(&mut self, event: &mut ulnet_event_t, error: &Error) {
        self.error.clear();
        let _ = write!(self.error, "{error}\0");
        (event.status, event.error) = (code_of(error), self.error.as_ptr().cast());
        event.stage = stage_of(error);
        event.failed_at = error.peer().unwrap_or(ProcessId::ANY).into();
        if is_permanent(error) {
            event.flags |= ULNET_EVENT_PERMANENT;
        }
        if error.did_not_run() {
            event.flags |= ULNET_EVENT_DID_NOT_RUN;
        }
    }

    #[inline]
    fn add_body(&mut self, event: &mut ulnet_event_t, body: Body) {
        let kept = if body.len() > MAX_BODY {
            self.long_reply = body.into_vec();
            &self.long_reply
        } else {
            self.body.clear();
            self.body.extend_from_slice(&body);
            &self.body
        };
        (event.body, event.body_length) = (kept.as_ptr().cast(), kept.len());
    }
}

impl State {
    /// Takes the node's events from `next`, until one is for the caller or there is none.
    #[inline]
    pub fn next_event(
        &mut self,
        event: Out<ulnet_event_t>,
        mut next: impl FnMut(&mut Node) -> Option<Event>,
    ) -> Result {
        let place = event.fields("event")?;
        self.shown.long_reply = Vec::new();
        let event = loop {
            if let Some(done) = self.endpoints.completions.pop_front() {
                break self.show_done(done)?;
            }
            let Some(event) = next(&mut self.node) else {
                return Ok(0);
            };
            let Some(owner) = self.endpoints.owner_of(&event) else {
                break self.show_bare(event)?;
            };
            let step = self.endpoints.handle(&mut self.node, owner, event);
            let shown = step.map_or(Ok(None), |step| self.show_step(owner, step))?;
            self.endpoints.settle(owner);
            if let Some(event) = shown {
                break event;
            }
        };
        place.set(&event);
        Ok(1)
    }

    #[inline]
    fn return_buffers(&mut self, event: &mut ulnet_event_t, lent: LentList, memory: Memory) {
        let handles = &mut self.shown.buffers;
        handles.clear();
        event.flags |= if (self.buffers).take_back(lent, memory, |one| handles.push(one)) {
            ULNET_EVENT_FINAL
        } else {
            ULNET_EVENT_FINAL | ULNET_EVENT_LOST
        };
        if !handles.is_empty() {
            (event.buffers, event.buffer_count) = (handles.as_ptr(), handles.len());
        }
    }

    #[inline]
    fn show_bare(&mut self, from: Event) -> Result<ulnet_event_t> {
        let kind = match from.kind {
            EventKind::Send => ULNET_EVENT_SEND,
            EventKind::Ack => ULNET_EVENT_ACK,
            EventKind::Reply => ULNET_EVENT_REPLY,
            EventKind::Put => ULNET_EVENT_PUT,
            EventKind::Get => ULNET_EVENT_GET,
            EventKind::Unlink => ULNET_EVENT_UNLINK,
            other => unreachable!("nothing that C can start has a {other:?} event"),
        };
        let bits = self.operations.handle_at(from.token as u32);
        let mut event = ulnet_event_t {
            token: self.operations.get(bits)?.token,
            op: ulnet_op_t { bits },
            peer: from.peer.into(),
            via: ProcessId::new(from.via, self.pid).into(),
            match_bits: from.match_bits,
            header_data: from.header_data,
            offset: from.offset,
            length: from.length,
            requested: from.requested,
            portal: from.portal,
            ..self.shown.begin(kind, &from.status)
        };
        if let Some(memory) = from.memory {
            let lent = self.operations.remove(bits)?.lent;
            self.return_buffers(&mut event, lent, memory);
        }
        Ok(event)
    }

    fn show_done(&mut self, mut done: Completion) -> Result<ulnet_event_t> {
        let bits = self.operations.handle_at(done.token as u32);
        let Operation { token, lent, work } = self.operations.remove(bits)?;
        let Work::Call(call) = work else {
            unreachable!("only a call has a completion");
        };
        // The caller may be about to copy it into ULNET_MAX_BODY bytes.
        if done.reply.len() > MAX_BODY && !call.takes_long_reply {
            done.status = Err(long_reply(mem::take(&mut done.reply).len()));
        }
        let mut event = ulnet_event_t {
            code: done.code,
            token,
            op: ulnet_op_t { bits },
            peer: call.server.into(),
            length: done.moved,
            requested: lent.bytes,
            portal: call.portal,
            direction: call.direction,
            ..self.shown.begin(ULNET_EVENT_DONE, &done.status)
        };
        self.shown.add_body(&mut event, done.reply);
        self.return_buffers(&mut event, lent, done.memory);
        Ok(event)
    }

    fn show_step(&mut self, server: u64, step: Step) -> Result<Option<ulnet_event_t>> {
        let serving = self.endpoints.server(server, false)?;
        Ok(Some(match step {
            Step::Request(request) => {
                let token = serving.token;
                self.show_request(server, token, request)?
            }
            Step::Moved(moved) => {
                let bits = serving.handles[&moved.id];
                self.show_moved(bits, moved)?
            }
            Step::Abandoned(id) => {
                let bits = serving.handles[&id];
                ulnet_event_t {
                    token: self.endpoints.requests.get(bits)?.watch_token,
                    ..self.about_request(bits, ULNET_EVENT_ABANDONED, &Ok(()))?
                }
            }
            _ => return Ok(None),
        }))
    }

    fn show_request(
        &mut self,
        server: u64,
        token: u64,
        mut request: Request,
    ) -> Result<ulnet_event_t> {
        let (body, length) = (mem::take(&mut request.body), request.len);
        let timeout_ms = request.timeout.as_millis().try_into().unwrap_or(u32::MAX);
        let flags = u32::from(request.is_replay) * ULNET_EVENT_REPLAY;
        let bits = self.endpoints.begin_request(server, request)?;
        let mut event = ulnet_event_t {
            flags,
            token,
            length,
            timeout_ms,
            ..self.about_request(bits, ULNET_EVENT_REQUEST, &Ok(()))?
        };
        self.shown.add_body(&mut event, body);
        Ok(event)
    }

    fn show_moved(&mut self, bits: u64, moved: Moved) -> Result<ulnet_event_t> {
        let mut event = self.about_request(bits, ULNET_EVENT_MOVED, &moved.status)?;
        let served = self.endpoints.requests.get(bits)?;
        let transfer = served.end_transfer(moved.offset);
        (event.token, event.offset) = (transfer.token, event.offset + moved.offset);
        if moved.status.is_ok() {
            event.length = transfer.lent.bytes;
        } else if served.is_at_rest() {
            // Once one has failed, so do all that end after it.
            self.endpoints.end_request(bits)?;
        }
        self.return_buffers(&mut event, transfer.lent, moved.memory);
        Ok(event)
    }

    fn about_request(
        &mut self,
        bits: u64,
        kind: u32,
        status: &std::result::Result<(), Error>,
    ) -> Result<ulnet_event_t> {
        let served = self.endpoints.requests.get(bits)?;
        let request = &served.request;
        Ok(ulnet_event_t {
            request: ulnet_request_t { bits },
            peer: request.client.into(),
            via: ProcessId::new(request.via, self.pid).into(),
            offset: request.offset,
            requested: request.total,
            portal: served.portal,
            direction: match request.direction {
                None => ULNET_BULK_NONE,
                Some(Direction::Write) => ULNET_BULK_WRITE,
                Some(Direction::Read) => ULNET_BULK_READ,
            },
            call_id: request.call_id,
            ..self.shown.begin(kind, status)
        })
    }
}

#[cold]
fn long_reply(len: usize) -> Error {
    let text = format_args!(
        "the call ran, but its reply of {len} bytes is over ULNET_MAX_BODY; give ULNET_CALL_LONG_REPLY"
    );
    Error::new(ErrorKind::InvalidInput, text)
}
