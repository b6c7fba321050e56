//! The bodies of ping and brw messages (Lustre: `rpc.h`), and what makes a request acceptable.

use std::time::Duration;

use crate::Check;
use crate::message::{FEATURES, Reader, VERSION, Writer, status};
use crate::pattern::{PAGE, Pattern};
use crate::plan::is_bulk_length;

pub(super) const REQUEST_PORTAL: u32 = 50;

const PING_MAGIC: u32 = 0xbabe_face;
/// In bytes that a kernel leaves unused: a seed follows, and the reply may carry an error text.
const SEED_MARKER: u64 = u64::from_le_bytes(*b"ulnetpat");

/// The numbers are the match bits of requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    Brw = 11,
    Ping = 12,
}

impl Service {
    fn request_kind(self) -> u32 {
        match self {
            Self::Brw => 12,
            Self::Ping => 14,
        }
    }

    fn reply_kind(self) -> u32 {
        self.request_kind() + 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read = 1,
    Write = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Brw {
    pub(super) bulk_id: u64,
    pub(super) direction: Direction,
    pub(super) len: u32,
    pub(super) check: Check,
    /// Selects seeded data instead of the kernel's. Never sent to a kernel.
    pub(super) seed: Option<u64>,
}

impl Brw {
    #[inline]
    pub(super) fn encode(&self, reply_id: u64, bytes: &mut [u8]) {
        let mut writer = Writer::new(bytes, Service::Brw.request_kind(), FEATURES);
        writer.u64(24, reply_id).u64(32, self.bulk_id);
        writer.u32(40, self.direction as u32).u32(44, self.len);
        writer.u32(48, self.check as u32);
        if let Some(seed) = self.seed {
            writer.u64(56, SEED_MARKER).u64(64, seed);
        }
    }

    #[inline]
    fn decode(reader: &Reader<'_>) -> Option<Self> {
        let len = reader.u32(44);
        let is_whole_pages = (len as usize).is_multiple_of(PAGE);
        if !is_bulk_length(len.into()) || (reader.features() == 0 && !is_whole_pages) {
            return None;
        }
        let directions = [Direction::Read, Direction::Write];
        Some(Self {
            bulk_id: reader.u64(32),
            direction: (directions.into_iter()).find(|&known| known as u32 == reader.u32(40))?,
            len,
            check: Check::from_wire(reader.u32(48))?,
            seed: (reader.u64(56) == SEED_MARKER).then(|| reader.u64(64)),
        })
    }

    /// The data, as a sender whose byte order may be `swapped` makes it.
    #[inline]
    pub(super) fn pattern(&self, swapped: bool) -> Pattern {
        match self.seed {
            Some(seed) => Pattern::seeded(self.check, seed),
            None => Pattern::kernel(self.check, swapped),
        }
    }
}

#[inline]
pub(super) fn encode_ping(reply_id: u64, sequence: u32, unix_time: Duration, bytes: &mut [u8]) {
    let mut writer = Writer::new(bytes, Service::Ping.request_kind(), FEATURES);
    writer.u64(24, reply_id).u32(32, PING_MAGIC);
    writer.u32(36, sequence).u64(40, unix_time.as_secs());
    writer.u64(48, unix_time.subsec_nanos().into());
}

/// A request, as the server sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Request {
    service: Service,
    features: u32,
    sequence: u32,
    pub(super) reply_id: u64,
    pub(super) swapped: bool,
    /// The bulk to move before replying; or else the status to reply with at once.
    pub(super) bulk: Result<Brw, u32>,
}

impl Request {
    /// `None` for what gets no reply.
    #[inline]
    pub(super) fn decode(service: Service, bytes: &[u8]) -> Option<Self> {
        let reader = Reader::new(bytes).filter(|found| found.kind() == service.request_kind())?;
        let bulk = match service {
            _ if reader.version() != VERSION => Err(status::EPROTO),
            Service::Ping if reader.u32(32) != PING_MAGIC => return None,
            _ if reader.features() & !FEATURES != 0 => Err(status::EPROTO),
            Service::Ping => Err(status::OK),
            Service::Brw => Brw::decode(&reader).ok_or(status::EINVAL),
        };
        Some(Self {
            service,
            features: match reader.features() {
                0 => 0,
                _ => FEATURES,
            },
            sequence: reader.u32(36),
            reply_id: reader.u64(24),
            swapped: reader.swapped,
            bulk,
        })
    }

    #[inline]
    pub(super) fn encode_reply(&self, status: u32, error_text: Option<&str>, bytes: &mut [u8]) {
        let mut writer = Writer::new(bytes, self.service.reply_kind(), self.features);
        writer.u32(24, status);
        if self.service == Service::Ping {
            writer.u32(28, PING_MAGIC).u32(32, self.sequence);
        } else if self.bulk.is_ok_and(|brw| brw.seed.is_some()) {
            writer.error_text(error_text);
        }
    }
}

/// A reply, as the client sees it.
pub(super) struct Reply<'a>(pub(super) Reader<'a>);

impl<'a> Reply<'a> {
    #[inline]
    pub(super) fn decode(service: Service, bytes: &'a [u8]) -> Option<Self> {
        let reader = Reader::new(bytes).filter(|found| found.kind() == service.reply_kind());
        reader.map(Self)
    }

    #[inline]
    pub(super) fn status(&self) -> u32 {
        self.0.u32(24)
    }

    #[inline]
    pub(super) fn answers_ping(&self, sequence: u32) -> bool {
        self.0.u32(28) == PING_MAGIC && self.0.u32(32) == sequence
    }
}

#[cfg(test)]
mod tests;
