//! Bulk data. One side [offers](Offer) memory as match entries, and the other [moves](Transfer) it.

pub(crate) mod cut;
mod offer;
mod ranges;
mod transfer;

pub(crate) use self::offer::Offer;
pub(crate) use self::ranges::Ranges;
pub(crate) use self::transfer::{Latency, Remote, Transfer};

/// Which way bulk data goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// To the server, which GETs it.
    Write,
    /// To the client: the server PUTs it.
    Read,
}
