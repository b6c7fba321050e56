//! Process ids.

use std::ffi::{c_char, c_int};

use ulnet::{Nid, ProcessId};

use crate::error::{Result, ULNET_OK, guard, invalid};
use crate::pointer::{Count, In, Out};

pub const ULNET_ID_TEXT: usize = 96;

/// Marks an id that the library made, and this layout of it.
const TAG: u64 = u64::from_be_bytes(*b"ulnetid1");
/// The same for the layout of a large NID: the PID, and then the 20-byte form.
const LARGE_TAG: u64 = u64::from_be_bytes(*b"ulnetid6");

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_id_t {
    opaque: [u64; 4],
}

impl From<ProcessId> for ulnet_id_t {
    #[inline]
    fn from(id: ProcessId) -> Self {
        let opaque = match id.nid() {
            Nid::ANY => [0; 4],
            nid if nid.is_large() => {
                let [a, b, c, d, address @ ..] = nid.to_large_wire();
                let first = u64::from(id.pid()) << 32 | u64::from(u32::from_ne_bytes([a, b, c, d]));
                let address = u128::from_ne_bytes(address);
                [LARGE_TAG, first, (address >> 64) as u64, address as u64]
            }
            nid => [TAG, id.pid().into(), nid.to_wire(), 0],
        };
        Self { opaque }
    }
}

impl ulnet_id_t {
    #[inline]
    pub fn or_any(self, name: &str) -> Result<ProcessId> {
        match self.opaque {
            [TAG, pid @ 0..=0xffff_ffff, nid, 0] => {
                Ok(ProcessId::new(Nid::from_wire(nid), pid as u32))
            }
            [0, 0, 0, 0] => Ok(ProcessId::ANY),
            [LARGE_TAG, first, high, low] => {
                let mut nid = [0; 20];
                nid[..4].copy_from_slice(&(first as u32).to_ne_bytes());
                nid[4..].copy_from_slice(&(u128::from(high) << 64 | u128::from(low)).to_ne_bytes());
                Ok(ProcessId::new(
                    Nid::from_large_wire(nid)?,
                    (first >> 32) as u32,
                ))
            }
            _ => Err(invalid(format_args!(
                "{name} is not an id that the library made"
            ))),
        }
    }

    #[inline]
    pub fn exact(self, name: &str) -> Result<ProcessId> {
        match self.or_any(name)? {
            ProcessId::ANY => Err(invalid(format_args!("{name} is not set"))),
            id => Ok(id),
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_id_parse(text: In<c_char>, id: Out<ulnet_id_t>) -> c_int {
    guard(|| {
        let parsed = ProcessId::resolve(text.text("text")?)?;
        Ok(id.required("id")?.set(parsed.into()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_id_format(
    id: In<ulnet_id_t>,
    mut text: Out<c_char>,
    capacity: Count,
) -> c_int {
    guard(|| {
        let name = format!("{}\0", id.read("id")?.or_any("id")?);
        let room = text.bytes(capacity, "text")?;
        let (has, needs) = (room.len(), name.len());
        let target = room.get_mut(..needs).ok_or_else(|| {
            invalid(format_args!(
                "the id needs {needs} bytes, and capacity is {has}; {ULNET_ID_TEXT} is enough for any"
            ))
        })?;
        target.copy_from_slice(name.as_bytes());
        Ok(ULNET_OK)
    })
}
