//! The RPC that opens a flow, asks what it has received, and closes it.

use std::time::Duration;

use super::params::Params;
use super::receiver::Received;
use crate::Check;
use crate::message::{FEATURES, Reader, VERSION, Writer, status};

/// Of requests. No flow has this id.
pub(super) const MATCH_BITS: u64 = 0;

const OPEN: u32 = 0x100;
const COUNT: u32 = 0x101;
const CLOSE: u32 = 0x102;
const REPLY: u32 = 0x103;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    /// With the client's timeout, which travels in whole seconds.
    Open(Params, Duration),
    Count,
    /// Has no reply.
    Close,
}

/// The flow's id is also the match bits of the reply.
pub(super) fn encode_request(flow: u64, command: Command, bytes: &mut [u8]) {
    let kind = match command {
        Command::Open(..) => OPEN,
        Command::Count => COUNT,
        Command::Close => CLOSE,
    };
    let mut writer = Writer::new(bytes, kind, FEATURES);
    writer.u64(24, flow);
    if let Command::Open(params, timeout) = command {
        writer.u32(32, params.echoes.into());
        writer.u32(36, params.size as u32);
        writer.u32(40, params.window as u32);
        writer.u32(44, params.check as u32);
        writer.u32(48, timeout.as_secs_f64().ceil() as u32);
    }
}

/// The flow's id, and the command or the status that refuses it.
pub(super) fn decode_request(bytes: &[u8]) -> Option<(u64, Result<Command, u32>)> {
    let reader = Reader::new(bytes)?;
    let flow = reader.u64(24);
    let command = match reader.kind() {
        _ if reader.version() != VERSION => Err(status::EPROTO),
        _ if flow == MATCH_BITS => Err(status::EINVAL),
        OPEN => decode_open(&reader).ok_or(status::EINVAL),
        COUNT => Ok(Command::Count),
        CLOSE => Ok(Command::Close),
        _ => Err(status::EPROTO),
    };
    Some((flow, command))
}

fn decode_open(reader: &Reader<'_>) -> Option<Command> {
    let params = Params {
        echoes: reader.u32(32) != 0,
        size: reader.u32(36) as usize,
        window: reader.u32(40) as usize,
        check: Check::from_wire(reader.u32(44))?,
    };
    let timeout = Duration::from_secs(reader.u32(48).into());
    (params.is_within_limits()).then_some(Command::Open(params, timeout))
}

pub(super) fn encode_reply(reply: Result<&Received, u32>, bytes: &mut [u8]) {
    let mut writer = Writer::new(bytes, REPLY, FEATURES);
    writer.u32(24, reply.err().unwrap_or(status::OK));
    if let Ok(received) = reply {
        writer.u64(32, received.parts).u64(40, received.number_sum);
        writer.u64(48, received.errors).u64(56, received.duplicates);
        writer.error_text(received.error_text.as_deref());
    }
}

pub(super) fn decode_reply(bytes: &[u8]) -> Option<Result<Received, u32>> {
    let reader = Reader::new(bytes).filter(|found| found.kind() == REPLY)?;
    Some(match reader.u32(24) {
        status::OK => Ok(Received {
            parts: reader.u64(32),
            number_sum: reader.u64(40),
            duplicates: reader.u64(56),
            errors: reader.u64(48),
            error_text: reader.error_text(),
        }),
        refusal => Err(refusal),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_past_the_limits_is_refused() {
        let open = |size, window| {
            let params = Params {
                echoes: false,
                size,
                window,
                check: Check::Full,
            };
            let mut bytes = [0; 160];
            let open = Command::Open(params, Duration::from_secs(10));
            encode_request(9, open, &mut bytes);
            let (_, command) = decode_request(&bytes).unwrap();
            command.map(|command| command == open)
        };
        assert_eq!(open(1 << 20, 1024), Ok(true));
        for (size, window) in [(8, 0), (8, 1025), (257 << 20, 1), (2 << 20, 1024)] {
            assert_eq!(open(size, window), Err(status::EINVAL));
        }
    }
}
