//! The two nodes that the benchmarks speak of, and a core for the first.

use std::time::Duration;

use ulnet_core::header::{Address, Header, Kind, WireHandle};
use ulnet_core::{Core, CoreSettings, NiId, Nid, ProcessId};
use ulnet_memory::{Memory, Pool};

pub const PORTAL: u32 = 10;
pub const PEER_CREDITS: u32 = 8;
/// The size of a selftest RPC.
pub const PAYLOAD_BYTES: usize = 160;

fn process(nid: &str) -> ProcessId {
    nid.parse::<Nid>().unwrap().into()
}

pub fn local() -> ProcessId {
    process("192.0.2.1@o2ib")
}

pub fn remote() -> ProcessId {
    process("192.0.2.2@o2ib")
}

/// A core named [`local`], and its one interface. The benchmark plays the LND.
pub fn new_core() -> (Core, NiId) {
    let settings = CoreSettings {
        id: local(),
        seed: 1,
        timeout: Duration::from_secs(50),
        clock_step: Duration::ZERO,
    };
    let mut core = Core::new(settings, Pool::new(1 << 30).unwrap());
    let ni = core.add_ni(local().nid(), 256, PEER_CREDITS);
    (core, ni)
}

pub fn payload_memory(core: &Core) -> Memory {
    core.pool().alloc(PAYLOAD_BYTES).unwrap().into()
}

/// The header of a PUT that wants no ACK.
pub fn put_header(source: ProcessId, target: ProcessId, match_bits: u64) -> Header {
    let address = Address {
        portal: PORTAL,
        match_bits,
        offset: 0,
    };
    Header {
        target,
        source,
        payload_len: PAYLOAD_BYTES as u32,
        kind: Kind::Put {
            address,
            ack: WireHandle::NONE,
            header_data: 0,
        },
    }
}
