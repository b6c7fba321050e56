//! The sending end of a flow: cuts messages into parts, and sends those that are allowed.

use std::time::Instant;

use ulnet::{Buffer, Error, Event, MAX_PAYLOAD, Memory, Node, Put};

use super::params::Params;
use super::{ERROR_FLAG, step};
use crate::token::Slot;

/// Prime, so that the samples do not keep step with a window or a batch.
const SMALL_MESSAGES_PER_SAMPLE: u64 = 127;
/// Parts that leave at once have no event. One in this many has, so that the caller polls and goes on.
const LONGEST_RUN: u64 = 128;
const SMALL_MESSAGE: usize = 1024;
/// From this size up, reading the clock costs nothing beside the message.
const LARGE_MESSAGE: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Sender {
    /// Parts below this number may be sent.
    pub(super) allowed: u64,
    /// Parts sent, and so the next one's number.
    pub(super) sent: u64,
    put: Put,
    slot: Slot,
    params: Params,
    seed: u64,
    error_flag: u64,
    idle: Vec<Buffer>,
    /// How many idle buffers are worth sending. Small messages cost less in a run.
    burst: usize,
    in_flight: usize,
    /// The next part's index in its message, and that message's offset in the ring.
    index: usize,
    message_offset: usize,
    ring_bytes: usize,
    /// The first part of the next message to time, and when the one being timed began.
    next_sample: u64,
    sample_started: Option<Instant>,
    is_sampling: bool,
}

impl Sender {
    /// `put` names the peer's entry.
    pub(super) fn new(
        node: &mut Node,
        put: Put,
        slot: Slot,
        params: Params,
        seed: u64,
    ) -> Result<Self, Error> {
        // An echo can overtake the event that returns the buffer it answers.
        let count = params.window * params.parts() + usize::from(params.echoes);
        let idle = (0..count).map(|_| node.buffer(params.part_len(0)));
        Ok(Self {
            allowed: 0,
            sent: 0,
            put,
            slot,
            params,
            seed,
            error_flag: 0,
            idle: idle.collect::<Result<_, _>>()?,
            burst: if params.echoes || params.size > SMALL_MESSAGE {
                1
            } else {
                count.div_ceil(2)
            },
            in_flight: 0,
            index: 0,
            message_offset: 0,
            ring_bytes: params.ring_bytes(),
            next_sample: u64::MAX,
            sample_started: None,
            is_sampling: false,
        })
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    #[inline]
    pub(super) fn flag_error(&mut self) {
        self.error_flag = ERROR_FLAG;
    }

    /// Times the next message, and a sample of those after it.
    pub(super) fn start_sampling(&mut self) {
        self.next_sample = self.sent;
    }

    /// When the message whose [`TIMED_PART`](step::TIMED_PART) has just ended began.
    pub(super) fn take_sample(&mut self) -> Option<Instant> {
        self.next_sample = if self.params.size < LARGE_MESSAGE {
            self.sent + SMALL_MESSAGES_PER_SAMPLE - 1
        } else {
            self.sent
        };
        self.sample_started.take()
    }

    /// Sends what is allowed, as far as the buffers go.
    #[inline(always)]
    pub(super) fn pump(&mut self, node: &mut Node) -> Result<(), Error> {
        if self.sent < self.allowed && self.idle.len() >= self.burst {
            self.send_burst(node)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn send_burst(&mut self, node: &mut Node) -> Result<(), Error> {
        while self.sent < self.allowed
            && let Some(buffer) = self.idle.last_mut()
        {
            if self.params.size > MAX_PAYLOAD {
                buffer.set_len(self.params.part_len(self.index));
            }
            if self.params.is_checked() {
                self.params.pattern(self.seed, self.sent).fill(buffer);
            }
            let offset = self.message_offset + self.index * MAX_PAYLOAD;
            let put = (self.put.offset(offset as u32)).header_data(self.sent | self.error_flag);
            let step = self.advance(node);
            self.sent += 1;
            let ends_run = self.sent.is_multiple_of(LONGEST_RUN);
            let last = self.idle.len() - 1;
            if step == step::PART && !ends_run && node.try_send(put, &self.idle[last]) {
                continue;
            }
            let started = node.put(put.token(self.slot.token(step)), self.idle.remove(last));
            started.inspect_err(|_| self.sent -= 1)?;
            self.in_flight += 1;
            if ends_run {
                break;
            }
        }
        Ok(())
    }

    /// Moves past one part, and returns the step for its token.
    #[inline]
    fn advance(&mut self, node: &Node) -> u8 {
        if self.sent >= self.next_sample && self.index == 0 {
            self.next_sample = u64::MAX;
            (self.sample_started, self.is_sampling) = (Some(node.now()), true);
        }
        self.index += 1;
        if self.index < self.params.parts() {
            return step::PART;
        }
        self.index = 0;
        self.message_offset += self.params.stride();
        if self.message_offset == self.ring_bytes {
            self.message_offset = 0;
        }
        if std::mem::take(&mut self.is_sampling) {
            step::TIMED_PART
        } else {
            step::PART
        }
    }

    /// Takes a part's `Send` event.
    #[inline(always)]
    pub(super) fn reclaim(&mut self, event: &mut Event) -> Result<(), Error> {
        self.in_flight -= 1;
        match event.memory.take().map(Memory::into_buffer) {
            Some(Ok(buffer)) => self.idle.push(buffer),
            // The rest can no longer make up a run.
            _ => self.burst = 1,
        }
        event.status.clone()
    }
}
