//! Routes an event to its owner, slot and step, with no lookup.

/// Steps below this are MDs.
pub(crate) const REPLY: u8 = crate::wire::MAX_MDS as u8;
pub(crate) const REQUEST: u8 = REPLY + 1;
/// The wait before a replay.
pub(crate) const PAUSE: u8 = REPLY + 2;
/// The deadline of a queued call.
pub(crate) const DEADLINE: u8 = REPLY + 3;
/// A message whose fate changes nothing.
pub(crate) const UNWATCHED: u8 = REPLY + 4;

/// The top 16 bits of one client's or server's tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Space(pub(crate) u16);

impl Space {
    #[inline]
    pub(crate) fn token(self, slot: usize, step: u8) -> u64 {
        u64::from(self.0) << 48 | (slot as u64) << 8 | u64::from(step)
    }

    /// The slot and step, if the token is in this space.
    #[inline]
    pub(crate) fn split(self, token: u64) -> Option<(usize, u8)> {
        ((token >> 48) as u16 == self.0).then_some(((token >> 8) as u32 as usize, token as u8))
    }
}
