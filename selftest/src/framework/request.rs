//! Framework requests.

use super::{Sid, TestParams, read_name, write_name};
use crate::message::{Reader, VERSION, Writer};

/// In bytes of a stat request that a kernel leaves unused: the reply is to carry latencies.
const LATENCY_MARKER: u64 = u64::from_le_bytes(*b"ulnetlat");

/// The numbers are the match bits of requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Debug = 0,
    MakeSession = 1,
    RemoveSession = 2,
    Batch = 3,
    AddTest = 4,
    Stat = 5,
    Join = 6,
}

impl Service {
    /// Those that a node answers, in the order of their numbers. A console answers `Join`.
    pub(crate) const OF_A_NODE: [Self; 6] = [
        Self::Debug,
        Self::MakeSession,
        Self::RemoveSession,
        Self::Batch,
        Self::AddTest,
        Self::Stat,
    ];

    fn request_kind(self) -> u32 {
        match self {
            Self::MakeSession => 0,
            Self::RemoveSession => 2,
            Self::Batch => 4,
            Self::Stat => 6,
            Self::AddTest => 8,
            Self::Debug => 10,
            Self::Join => 16,
        }
    }

    pub(super) fn reply_kind(self) -> u32 {
        self.request_kind() + 1
    }

    fn sid_at(self) -> usize {
        match self {
            Self::AddTest => 40,
            _ => 32,
        }
    }
}

/// What to do with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Run,
    Stop {
        force: bool,
    },
    /// Test 0 is the whole batch.
    Query {
        test: i32,
    },
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    Debug,
    MakeSession {
        force: bool,
        name: String,
    },
    RemoveSession,
    Batch {
        batch: u64,
        operation: Operation,
    },
    AddTest(TestParams),
    /// Latencies are never asked of a kernel.
    Stat {
        with_latencies: bool,
    },
    Join {
        group: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) features: u32,
    pub(crate) sid: Sid,
    pub(crate) body: Body,
}

impl Request {
    pub(crate) fn service(&self) -> Service {
        match self.body {
            Body::Debug => Service::Debug,
            Body::MakeSession { .. } => Service::MakeSession,
            Body::RemoveSession => Service::RemoveSession,
            Body::Batch { .. } => Service::Batch,
            Body::AddTest(_) => Service::AddTest,
            Body::Stat { .. } => Service::Stat,
            Body::Join { .. } => Service::Join,
        }
    }

    pub(crate) fn encode(&self, reply_id: u64, bulk_id: u64, bytes: &mut [u8]) {
        let service = self.service();
        let writer = &mut Writer::new(bytes, service.request_kind(), self.features);
        self.sid.write(writer.u64(24, reply_id), service.sid_at());
        match &self.body {
            Body::MakeSession { force, name } => {
                write_name(writer.u32(48, u32::from(*force)), 52, name);
            }
            Body::Batch { batch, operation } => {
                let (number, test, argument) = match *operation {
                    Operation::Unknown => (0, 0, 0),
                    Operation::Run => (1, 0, 0),
                    Operation::Stop { force } => (2, 0, u32::from(force)),
                    Operation::Query { test } => (3, test as u32, 0),
                };
                writer.u64(48, *batch).u32(56, number);
                writer.u32(60, test).u32(64, argument);
            }
            Body::AddTest(params) => params.write(writer.u64(32, bulk_id), self.features),
            Body::Stat {
                with_latencies: true,
            } => _ = writer.u64(56, LATENCY_MARKER),
            Body::Join { group } => write_name(writer, 48, group),
            Body::Debug | Body::RemoveSession | Body::Stat { .. } => {}
        }
    }
}

/// A request, as its receiver sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Incoming {
    pub(crate) request: Request,
    pub(crate) reply_id: u64,
    pub(crate) bulk_id: u64,
    pub(crate) swapped: bool,
    /// Otherwise only the reply id means anything.
    pub(crate) has_our_version: bool,
}

impl Incoming {
    /// `None` for what gets no reply.
    pub(crate) fn decode(service: Service, bytes: &[u8]) -> Option<Self> {
        let reader = Reader::new(bytes).filter(|found| found.kind() == service.request_kind())?;
        Some(Self {
            request: Request {
                features: reader.features(),
                sid: Sid::read(&reader, service.sid_at()),
                body: read_body(service, &reader),
            },
            reply_id: reader.u64(24),
            bulk_id: reader.u64(32),
            swapped: reader.swapped,
            has_our_version: reader.version() == VERSION,
        })
    }
}

fn read_body(service: Service, reader: &Reader<'_>) -> Body {
    match service {
        Service::Debug => Body::Debug,
        Service::MakeSession => Body::MakeSession {
            force: reader.u32(48) != 0,
            name: read_name(reader, 52),
        },
        Service::RemoveSession => Body::RemoveSession,
        Service::Batch => Body::Batch {
            batch: reader.u64(48),
            operation: match reader.u32(56) {
                1 => Operation::Run,
                2 => Operation::Stop {
                    force: reader.u32(64) != 0,
                },
                3 => Operation::Query {
                    test: reader.u32(60) as i32,
                },
                _ => Operation::Unknown,
            },
        },
        Service::AddTest => Body::AddTest(TestParams::read(reader)),
        Service::Stat => Body::Stat {
            with_latencies: reader.u64(56) == LATENCY_MARKER,
        },
        Service::Join => Body::Join {
            group: read_name(reader, 48),
        },
    }
}
