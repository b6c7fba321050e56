//! The body of an add-test request, and the rules for its parameters.

use crate::Check;
use crate::message::{Reader, Writer};
use crate::pattern::PAGE;
use crate::plan::{BULK_RULE, is_bulk_length};
use crate::rpc::Direction;

/// The service that a test uses, with the number that it has on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TestService {
    Unknown = 0,
    Brw = 11,
    Ping = 12,
}

/// Tells a node to be the client or the server of a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TestParams {
    pub(crate) batch: u64,
    pub(crate) service: TestService,
    /// A client's RPCs per stream, endless if negative; the RPCs that a server should expect.
    pub(crate) loops: i32,
    pub(crate) concurrency: u32,
    pub(crate) is_client: bool,
    pub(crate) destinations: u32,
    /// `None` for ping, and for a brw whose operation or check is unknown.
    pub(crate) brw: Option<Brw>,
}

/// What each RPC of a brw test moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Brw {
    /// Whether the data goes from client to server.
    pub writes: bool,
    /// Bytes in each RPC.
    pub size: u32,
    /// How far into a page the client's buffer starts.
    pub offset: u32,
    /// How much of the data is checked.
    pub check: Check,
}

impl Brw {
    /// Why no node may be given these: a kernel at either end would hit an assertion.
    pub(crate) fn fault(&self) -> Option<String> {
        let Self { size, offset, .. } = *self;
        if !is_bulk_length(size.into()) {
            return Some(format!(
                "brw cannot move {size} bytes: it takes {BULK_RULE}"
            ));
        }
        (!offset.is_multiple_of(8)).then(|| format!("off={offset} is not a multiple of 8"))
    }

    /// Why a kernel must not be the client, which sizes its buffer without the offset.
    pub(crate) fn kernel_client_fault(&self) -> Option<String> {
        let Self { size, offset, .. } = *self;
        let slack = size.next_multiple_of(PAGE as u32) - size;
        (offset > slack).then(|| {
            format!(
                "size={size} off={offset} would overrun a kernel client's last page; with that \
                 size, off is at most {slack}"
            )
        })
    }
}

impl TestParams {
    pub(super) fn write(&self, writer: &mut Writer<'_>, features: u32) {
        writer.u64(56, self.batch).u32(64, self.service as u32);
        writer.u32(68, self.loops as u32).u32(72, self.concurrency);
        let stops_on_error = 1;
        writer.bytes(76, &[u8::from(self.is_client), stops_on_error]);
        writer.u32(78, self.destinations);
        let Some(brw) = self.brw else { return };
        let direction = if brw.writes {
            Direction::Write
        } else {
            Direction::Read
        };
        if features == 0 {
            let pages = brw.size.div_ceil(PAGE as u32);
            writer.u32(82, direction as u32).u32(86, pages);
            writer.u32(90, brw.check as u32);
        } else {
            writer.u16(82, direction as u16).u16(84, brw.check as u16);
            writer.u32(86, brw.size).u32(90, brw.offset);
        }
    }

    pub(super) fn read(reader: &Reader<'_>) -> Self {
        let service = match reader.u32(64) {
            11 => TestService::Brw,
            12 => TestService::Ping,
            _ => TestService::Unknown,
        };
        Self {
            batch: reader.u64(56),
            service,
            loops: reader.u32(68) as i32,
            concurrency: reader.u32(72),
            is_client: reader.bytes(76, 1) != [0],
            destinations: reader.u32(78),
            brw: read_parameters(reader).filter(|_| service == TestService::Brw),
        }
    }
}

fn read_parameters(reader: &Reader<'_>) -> Option<Brw> {
    let (operation, check, size, offset) = match reader.features() {
        0 => {
            let size = reader.u32(86).saturating_mul(PAGE as u32);
            (reader.u32(82), reader.u32(90), size, 0)
        }
        _ => {
            let (operation, check) = (reader.u16(82).into(), reader.u16(84).into());
            (operation, check, reader.u32(86), reader.u32(90))
        }
    };
    let mut directions = [Direction::Read, Direction::Write].into_iter();
    Some(Brw {
        writes: directions.find(|&known| known as u32 == operation)? == Direction::Write,
        check: Check::from_wire(check)?,
        size,
        offset,
    })
}
