//! What TCP counts of a connection's segments.

/// Only segments with data count.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segments {
    /// Retransmissions included.
    pub sent: u32,
    /// Less those that the peer then said it had twice, which were late and not lost.
    pub retransmitted: u32,
    /// From the peer.
    pub received: u32,
    /// Those that came while an earlier one was missing. `None` before Linux 5.4.
    pub out_of_order: Option<u32>,
}
