//! Process ids. That of a large NID means something only in a process that has met its address.

use std::ffi::{c_char, c_int};

use ulnet::{Nid, ProcessId};

use crate::error::{Result, ULNET_OK, guard, invalid};
use crate::pointer::{Count, In, Out};

pub const ULNET_ID_TEXT: usize = 96;

/// Marks an id that the library made, and this layout of it.
const TAG: u64 = u64::from_be_bytes(*b"ulnetid1");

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
