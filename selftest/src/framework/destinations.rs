//! The list of a client's servers, which is the bulk of its add-test request.

use ulnet::{Nid, ProcessId};

use crate::pattern::PAGE;

const ID_BYTES: usize = 12;
/// No entry straddles a page.
pub(crate) const IDS_PER_PAGE: usize = PAGE / ID_BYTES;

/// What a console exposes. With features 1 it forgets the gap at the end of each page, so a list of
/// more than a page arrives cut short.
pub(crate) fn list_bytes(count: usize, features: u32) -> usize {
    match features {
        0 => count.div_ceil(IDS_PER_PAGE) * PAGE,
        _ => count * ID_BYTES,
    }
}

fn position(index: usize) -> usize {
    index / IDS_PER_PAGE * PAGE + index % IDS_PER_PAGE * ID_BYTES
}

/// In whole pages, which suits whichever length a node fetches.
pub(super) fn encode_list(ids: &[ProcessId]) -> Vec<u8> {
    let mut bytes = vec![0; list_bytes(ids.len(), 0)];
    for (index, id) in ids.iter().enumerate() {
        let (nid, pid) = bytes[position(index)..][..ID_BYTES].split_at_mut(8);
        nid.copy_from_slice(&id.nid().to_wire().to_ne_bytes());
        pid.copy_from_slice(&id.pid().to_ne_bytes());
    }
    bytes
}

/// `None` if the list is cut short.
pub(crate) fn decode_list(bytes: &[u8], count: usize, swapped: bool) -> Option<Vec<ProcessId>> {
    let entry = |index| {
        let (nid, rest) = bytes.get(position(index)..)?.split_first_chunk()?;
        let nid = u64::from_ne_bytes(*nid);
        let pid = u32::from_ne_bytes(*rest.first_chunk()?);
        Some(if swapped {
            ProcessId::new(Nid::from_wire(nid.swap_bytes()), pid.swap_bytes())
        } else {
            ProcessId::new(Nid::from_wire(nid), pid)
        })
    };
    (0..count).map(entry).collect()
}
