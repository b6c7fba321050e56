//! The receiving end of a flow: counts parts, and checks them.

use ulnet::{Entry, Event, MAX_PAYLOAD, Node, ProcessId};

use super::arrivals::Arrivals;
use super::params::Params;
use super::suspects::{Suspect, Suspects};
use super::{ERROR_FLAG, PORTAL, step};
use crate::pattern::PAGE;
use crate::report::Cause;
use crate::token::Slot;

/// The entry into which `peer` sends the flow `id`.
pub(super) fn entry(peer: ProcessId, id: u64, slot: Slot) -> Entry {
    let entry = Entry::for_put(PORTAL, id).unlimited().remote_offsets();
    (entry.source(peer).fail_with_source()).token(slot.token(step::ARRIVAL))
}

/// What has arrived.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Received {
    /// Each counts once.
    pub(super) parts: u64,
    /// Shows, at the cost of an addition, a wrong number that hides a loss.
    pub(super) number_sum: u64,
    /// Further copies.
    pub(super) duplicates: u64,
    pub(super) errors: u64,
    /// About the first error.
    pub(super) error_text: Option<String>,
}

impl Received {
    /// The number of errors and the first cause, unless the `sent` parts arrived well at `receiver`.
    pub(super) fn audit(
        &self,
        sent: u64,
        receiver: &str,
        may_resend: bool,
    ) -> Result<(), (u64, Cause)> {
        let sum = (u128::from(sent) * u128::from(sent.saturating_sub(1)) / 2) as u64;
        let (count, text) = if self.errors > 0 {
            let text = self.error_text.as_deref().unwrap_or_default();
            (
                self.errors,
                format!("{receiver} received wrong data: {text}"),
            )
        } else if let lost @ 1.. = sent.saturating_sub(self.parts) {
            (
                lost,
                format!("{lost} of {sent} PUTs were lost on the way to {receiver}"),
            )
        } else if self.parts > sent || self.number_sum != sum {
            (1, format!("{receiver} received PUTs that were never sent"))
        } else if let count @ 1.. = self.duplicates
            && !may_resend
        {
            let why = "were duplicated, on a single path where nothing is resent";
            (count, format!("{count} of {sent} PUTs to {receiver} {why}"))
        } else {
            return Ok(());
        };
        Err((count, Cause::new(text)))
    }

    fn fail(&mut self, error_text: String) {
        self.errors += 1;
        self.error_text.get_or_insert(error_text);
    }
}

#[derive(Debug)]
pub(super) struct Receiver {
    pub(super) received: Received,
    params: Params,
    seed: u64,
    parts_left: usize,
    ring_parts: u64,
    arrivals: Arrivals,
    suspects: Suspects,
    page: Vec<u8>,
}

impl Receiver {
    pub(super) fn new(params: Params, seed: u64) -> Self {
        Self {
            received: Received::default(),
            params,
            seed,
            parts_left: params.parts(),
            ring_parts: params.ring_parts() as u64,
            arrivals: Arrivals::default(),
            suspects: Suspects::new(params, seed),
            page: vec![0; PAGE],
        }
    }

    /// Every part below this number has been read, so its place is free.
    #[inline]
    pub(super) fn checked(&self) -> u64 {
        self.arrivals.first_missing()
    }

    /// What has arrived, without the parts whose verdict is still open.
    pub(super) fn count(&mut self, node: &Node) -> Received {
        self.judge_suspects(node);
        Received {
            parts: self.received.parts - self.suspects.count() as u64,
            ..self.received.clone()
        }
    }

    /// Takes a successful `Put` event, and returns whether it completes a message.
    #[inline(always)]
    pub(super) fn accept(&mut self, node: &Node, event: &Event) -> bool {
        let number = event.header_data & !ERROR_FLAG;
        if !self.arrivals.add(number) {
            self.duplicated(number);
            return false;
        }
        self.received.parts += 1;
        self.received.number_sum = self.received.number_sum.wrapping_add(number);
        if self.params.is_checked()
            && let Err(error_text) = self.check(node, event, number)
        {
            self.received.fail(error_text);
        }
        self.parts_left -= 1;
        let is_complete = self.parts_left == 0;
        if is_complete {
            self.parts_left = self.params.parts();
        }
        is_complete
    }

    #[cold]
    fn duplicated(&mut self, number: u64) {
        self.received.duplicates += 1;
        self.suspects.add_duplicate(number);
    }

    #[cold]
    fn judge_suspects(&mut self, node: &Node) {
        while let Some(complaint) = self.suspects.take_overdue(node.now()) {
            self.received.fail(complaint);
        }
    }

    fn check(&mut self, node: &Node, event: &Event, number: u64) -> Result<(), String> {
        if self.suspects.count() > 0 {
            self.judge_suspects(node);
        }
        if number >= self.checked() + self.ring_parts {
            return Err(format!("PUT {number} arrived too early"));
        }
        let parts = self.params.parts() as u64;
        let (message, index) = (number / parts, (number % parts) as usize);
        let (len, arrived) = (self.params.part_len(index), event.length);
        if arrived != len {
            return Err(format!("PUT {number} has {arrived} bytes, not {len}"));
        }
        let pattern = self.params.pattern(self.seed, number);
        let outcome = pattern.each_span(len, |span| {
            let copy = &mut self.page[..span.len()];
            let peeked = node.peek(event.handle, event.offset + span.start, copy);
            peeked.map_err(|cause| cause.to_string())?;
            pattern.verify_span(span.start, copy).map_err(|mut wrong| {
                wrong.offset += index * MAX_PAYLOAD;
                format!("in message {message}, {wrong}")
            })
        });
        outcome.or_else(|complaint| self.suspect(node, event, number, complaint))
    }

    #[cold]
    fn suspect(
        &mut self,
        node: &Node,
        event: &Event,
        number: u64,
        complaint: String,
    ) -> Result<(), String> {
        let mut bytes = vec![0; event.length];
        if node.peek(event.handle, event.offset, &mut bytes).is_err() {
            return Err(complaint);
        }
        self.suspects.add(Suspect {
            number,
            bytes,
            complaint,
            since: node.now(),
        });
        Ok(())
    }
}
