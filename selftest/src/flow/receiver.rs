//! The receiving end of a flow: counts parts, and checks them.

use ulnet::{Entry, Event, MAX_PAYLOAD, Node, ProcessId};

use super::params::Params;
use super::{ERROR_FLAG, PORTAL, step};
use crate::pattern::PAGE;
use crate::token::Slot;

/// The entry into which `peer` sends the flow `id`.
pub(super) fn entry(peer: ProcessId, id: u64, slot: Slot) -> Entry {
    let entry = Entry::for_put(PORTAL, id).unlimited().remote_offsets();
    (entry.source(peer).fail_with_source()).token(slot.token(step::ARRIVAL))
}

/// What has arrived.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Received {
    pub(super) parts: u64,
    /// Shows, at the cost of an addition, a duplicate that hides a loss.
    pub(super) number_sum: u64,
    pub(super) errors: u64,
    /// About the first error.
    pub(super) error_text: Option<String>,
}

impl Received {
    /// The number of errors and the first cause, unless the `sent` parts arrived well, once each.
    pub(super) fn audit(&self, sent: u64) -> Result<(), (u64, String)> {
        let sum = (u128::from(sent) * u128::from(sent.saturating_sub(1)) / 2) as u64;
        let missing = self.parts.abs_diff(sent);
        if self.errors > 0 {
            Err((self.errors, self.error_text.clone().unwrap_or_default()))
        } else if self.parts < sent {
            Err((missing, format!("{missing} of {sent} PUTs were lost")))
        } else if self.parts > sent {
            Err((missing, format!("{missing} of {sent} PUTs were duplicated")))
        } else if self.number_sum != sum {
            let text = format!("of {sent} PUTs, some were lost and some duplicated");
            Err((2, text))
        } else {
            Ok(())
        }
    }
}

#[derive(Debug)]
pub(super) struct Receiver {
    pub(super) received: Received,
    /// Every part below this number has been checked.
    pub(super) checked: u64,
    params: Params,
    seed: u64,
    parts_left: usize,
    /// For each place in the ring, the number of the part that is due there.
    due: Vec<u64>,
    page: Vec<u8>,
}

impl Receiver {
    pub(super) fn new(params: Params, seed: u64) -> Self {
        Self {
            received: Received::default(),
            checked: 0,
            params,
            seed,
            parts_left: params.parts(),
            due: (0..params.ring_parts() as u64).collect(),
            page: vec![0; PAGE],
        }
    }

    /// Takes a successful `Put` event, and returns whether it completes a message.
    #[inline(always)]
    pub(super) fn accept(&mut self, node: &Node, event: &Event) -> bool {
        let number = event.header_data & !ERROR_FLAG;
        self.received.parts += 1;
        self.received.number_sum = self.received.number_sum.wrapping_add(number);
        if self.params.is_checked()
            && let Err(error_text) = self.check(node, event, number)
        {
            self.received.errors += 1;
            self.received.error_text.get_or_insert(error_text);
        }
        self.parts_left -= 1;
        let is_complete = self.parts_left == 0;
        if is_complete {
            self.parts_left = self.params.parts();
        }
        is_complete
    }

    fn check(&mut self, node: &Node, event: &Event, number: u64) -> Result<(), String> {
        let places = self.due.len() as u64;
        let due = &mut self.due[(number % places) as usize];
        if number != *due {
            let what = if number < *due { "twice" } else { "too early" };
            return Err(format!("PUT {number} arrived {what}"));
        }
        *due += places;
        while self.due[(self.checked % places) as usize] > self.checked {
            self.checked += 1;
        }

        let parts = self.params.parts() as u64;
        let (message, index) = (number / parts, (number % parts) as usize);
        let (len, arrived) = (self.params.part_len(index), event.length);
        if arrived != len {
            return Err(format!("PUT {number} has {arrived} bytes, not {len}"));
        }
        let pattern = self.params.pattern(self.seed, number);
        pattern.each_span(len, |span| {
            let copy = &mut self.page[..span.len()];
            let peeked = node.peek(event.handle, event.offset + span.start, copy);
            peeked.map_err(|cause| cause.to_string())?;
            pattern.verify_span(span.start, copy).map_err(|mut wrong| {
                wrong.offset += index * MAX_PAYLOAD;
                format!("in message {message}, {wrong}")
            })
        })
    }
}
