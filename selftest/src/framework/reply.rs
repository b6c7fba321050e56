//! Framework replies.

use super::{Counters, Latencies, Service, Sid, read_name, write_name};
use crate::message::{MESSAGE_BYTES, Reader, Writer, status};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reply {
    pub(crate) status: u32,
    /// These two are of the session that the responder is in, not an echo.
    pub(crate) sid: Sid,
    pub(crate) features: u32,
    pub(crate) detail: Detail,
}

/// What follows the sid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    Nothing,
    /// For debug, make session and join. The timeout is in seconds.
    Session {
        timeout: u32,
        name: String,
    },
    /// For batch.
    Active(u32),
    /// For stat. Latencies follow the usual 160 bytes.
    Counters(Box<Counters>, Option<Latencies>),
}

impl Reply {
    pub(crate) fn encode(&self, service: Service) -> Vec<u8> {
        let mut bytes = vec![0; MESSAGE_BYTES];
        let writer = &mut Writer::new(&mut bytes, service.reply_kind(), self.features);
        self.sid.write(writer.u32(24, self.status), 28);
        match &self.detail {
            Detail::Nothing => {}
            Detail::Session { timeout, name } => {
                write_name(writer.u32(44, *timeout), name_at(service), name);
            }
            Detail::Active(count) => _ = writer.u32(44, *count),
            Detail::Counters(counters, latencies) => {
                counters.write(writer);
                bytes.extend(latencies.iter().flat_map(Latencies::encode));
            }
        }
        bytes
    }

    /// `None` unless the magic and the type are right. A kernel leaves an earlier reply's bytes in
    /// the fields that a status does not call for, so those are not read.
    pub(crate) fn decode(service: Service, bytes: &[u8]) -> Option<Self> {
        let (message, extension) = bytes.split_at_checked(MESSAGE_BYTES)?;
        let reader = Reader::new(message).filter(|found| found.kind() == service.reply_kind())?;
        let session = |name| Detail::Session {
            timeout: reader.u32(44),
            name,
        };
        let detail = match (service, reader.u32(24)) {
            (Service::MakeSession, status::OK) => session(String::new()),
            (Service::MakeSession, status::EBUSY)
            | (Service::Debug | Service::Join, status::OK) => {
                session(read_name(&reader, name_at(service)))
            }
            (Service::Batch, status::OK) => Detail::Active(reader.u32(44)),
            (Service::Stat, status::OK) => {
                Detail::Counters(Counters::read(&reader).into(), Latencies::decode(extension))
            }
            _ => Detail::Nothing,
        };
        Some(Self {
            status: reader.u32(24),
            sid: Sid::read(&reader, 28),
            features: reader.features(),
            detail,
        })
    }
}

fn name_at(service: Service) -> usize {
    match service {
        Service::Debug => 52,
        _ => 48,
    }
}
