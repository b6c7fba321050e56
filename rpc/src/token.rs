//! Routes an event to its owner, slot and step.

use foldhash::HashSet;
use ulnet::{Error, Event, Handle};

use crate::error::invalid;

/// Steps below this are MDs.
pub(crate) const REPLY: u8 = crate::wire::MAX_MDS as u8;
pub(crate) const REQUEST: u8 = REPLY + 1;
/// The wait before a replay.
pub(crate) const PAUSE: u8 = REPLY + 2;
/// The deadline of a queued call.
pub(crate) const DEADLINE: u8 = REPLY + 3;
/// A message whose fate changes nothing.
pub(crate) const UNWATCHED: u8 = REPLY + 4;

/// One client's or server's tokens, and what it has started with them.
#[derive(Debug)]
pub(crate) struct Space {
    /// The top 16 bits.
    number: u16,
    /// Those that have not had their final event. A predecessor's have the same tokens.
    handles: HashSet<Handle>,
}

impl Space {
    pub(crate) fn new(number: u16) -> Result<Self, Error> {
        if number == 0 {
            return Err(invalid(
                "token_space cannot be 0, which is that of every operation with no token",
            ));
        }
        let handles = HashSet::default();
        Ok(Self { number, handles })
    }

    #[inline]
    pub(crate) fn token(&self, slot: usize, step: u8) -> u64 {
        u64::from(self.number) << 48 | (slot as u64) << 8 | u64::from(step)
    }

    /// Expects the events of an operation or entry.
    #[inline]
    pub(crate) fn own(&mut self, handle: Handle) -> Handle {
        self.handles.insert(handle);
        handle
    }

    /// The slot and step, if the event is expected.
    #[inline]
    pub(crate) fn claim(&mut self, event: &Event) -> Option<(usize, u8)> {
        let token = event.token;
        let is_ours = (token >> 48) as u16 == self.number
            && match event.memory {
                Some(_) => self.handles.remove(&event.handle),
                None => self.handles.contains(&event.handle),
            };
        is_ours.then_some(((token >> 8) as u32 as usize, token as u8))
    }
}
