//! Work requests held back so that one doorbell posts them all.

use std::{io, ptr};

use super::queue_pair::QueuePair;
use super::sys;

const CHAIN_LENGTH: usize = 16;

/// The default has no room. A connection borrows a real one for the turns in which it sends.
#[derive(Debug, Default)]
pub struct Chain {
    requests: Vec<sys::SendWr>,
    /// The gather lists of the requests, one after another.
    spans: Vec<sys::Sge>,
    /// The bytes of inline sends, which the device copies only when they are posted. Never grows.
    inline: Vec<u8>,
    inline_stride: usize,
}

// SAFETY: the pointers in a request are to objects that belong to the same fabric.
unsafe impl Send for Chain {}

impl Chain {
    pub fn new(gather: u32, inline_bytes: u32) -> Self {
        let inline_stride = (inline_bytes as usize).next_multiple_of(64);
        Self {
            requests: Vec::with_capacity(CHAIN_LENGTH),
            spans: Vec::with_capacity(CHAIN_LENGTH * gather.max(1) as usize),
            inline: vec![0; CHAIN_LENGTH * inline_stride],
            inline_stride,
        }
    }

    /// Whether it has room for requests with so many inline bytes.
    #[inline]
    pub fn suits(&self, inline_bytes: u32) -> bool {
        self.requests.capacity() > 0 && self.inline_stride >= inline_bytes as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.requests.len() == CHAIN_LENGTH
    }

    /// Room for the inline bytes of the next request.
    #[inline]
    pub fn inline_buffer(&mut self) -> *mut u8 {
        assert!(!self.is_full());
        self.inline
            .as_mut_ptr()
            .wrapping_add(self.requests.len() * self.inline_stride)
    }

    #[inline(always)]
    pub fn push(&mut self, request: sys::SendWr, spans: impl IntoIterator<Item = sys::Sge>) {
        let before = self.spans.len();
        self.spans.extend(spans);
        let num_sge = (self.spans.len() - before) as i32;
        self.requests.push(sys::SendWr { num_sge, ..request });
    }

    /// Asks for a completion of the last request.
    #[inline]
    pub fn signal_last(&mut self) {
        if let Some(last) = self.requests.last_mut() {
            last.send_flags |= sys::IBV_SEND_SIGNALED;
        }
    }

    pub fn clear(&mut self) {
        self.requests.clear();
        self.spans.clear();
    }

    /// Posts the chain, which is not empty. After an error an unknown part of it is in the queue.
    ///
    /// # Safety
    /// The memory and windows that the requests name stay valid until they complete.
    #[inline]
    pub unsafe fn post(&mut self, qp: &QueuePair) -> io::Result<()> {
        let (first, count) = (self.requests.as_mut_ptr(), self.requests.len());
        let mut spans = self.spans.as_mut_ptr();
        // SAFETY: each index is inside its vector, and the caller vouches for the rest.
        let result = unsafe {
            for index in 0..count {
                let request = first.add(index);
                (*request).sg_list = spans;
                spans = spans.add((*request).num_sge as usize);
                if index + 1 < count {
                    (*request).next = request.add(1);
                } else {
                    (*request).next = ptr::null_mut();
                }
            }
            qp.post_sends(first)
        };
        self.clear();
        result
    }
}
