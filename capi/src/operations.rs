//! PUT, GET and entries.

use std::ffi::{c_int, c_void};

use ulnet::{Entry, Get, Handle, Memory, Node, ProcessId, Put, Refused};

use crate::buffers::LentList;
use crate::client::Calling;
use crate::error::{Result, ULNET_OK, invalid};
use crate::handle::{ulnet_buffer_t, ulnet_node_t, ulnet_op_t};
use crate::id::ulnet_id_t;
use crate::pointer::{Count, Growing, In, Out, flags, given, millis};
use crate::registry::with;
use crate::state::State;

pub const ULNET_PUT_ACK: u32 = 1;
pub const ULNET_GET_EXACT: u32 = 1;

pub const ULNET_ENTRY_PUT: u64 = 1;
pub const ULNET_ENTRY_GET: u64 = 2;
pub const ULNET_ENTRY_UNLIMITED: u64 = 4;
pub const ULNET_ENTRY_REMOTE_OFFSETS: u64 = 8;
pub const ULNET_ENTRY_TRUNCATE: u64 = 16;
pub const ULNET_ENTRY_NO_ACK: u64 = 32;
pub const ULNET_ENTRY_MANUAL_UNLINK: u64 = 64;
pub const ULNET_ENTRY_AT_HEAD: u64 = 128;
pub const ULNET_ENTRY_FAIL_WITH_SOURCE: u64 = 256;
pub const ULNET_ENTRY_ANY_PID: u64 = 512;
const ENTRY_FLAGS: u64 = 2 * ULNET_ENTRY_ANY_PID - 1;

/// What a `ulnet_op_t` names. The node's or client's token is its slot, so that all 64 bits of
/// the caller's are free.
pub struct Operation {
    pub token: u64,
    pub lent: LentList,
    pub work: Work,
}

pub enum Work {
    Bare(Handle),
    Call(Calling),
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_put_t {
    size: usize,
    target: ulnet_id_t,
    via: ulnet_id_t,
    match_bits: u64,
    header_data: u64,
    token: u64,
    portal: u32,
    offset: u32,
    timeout_ms: u32,
    flags: u32,
}

// SAFETY: it has only numbers, and the header's test finds padding.
unsafe impl Growing for ulnet_put_t {}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_get_t {
    size: usize,
    target: ulnet_id_t,
    via: ulnet_id_t,
    match_bits: u64,
    token: u64,
    portal: u32,
    offset: u32,
    timeout_ms: u32,
    flags: u32,
}

// SAFETY: as above.
unsafe impl Growing for ulnet_get_t {}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_entry_t {
    size: usize,
    source: ulnet_id_t,
    match_bits: u64,
    ignore_bits: u64,
    token: u64,
    portal: u32,
    threshold: u32,
    max_size: u32,
    timeout_ms: u32,
    flags: u64,
}

// SAFETY: as above.
unsafe impl Growing for ulnet_entry_t {}

/// A `Put` or `Get` with the options that the two share.
macro_rules! request {
    ($kind:ty, $fields:expr) => {{
        let target = $fields.target.exact("target")?;
        let request = <$kind>::new(target, $fields.portal, $fields.match_bits)
            .via($fields.via.or_any("via")?.nid())
            .offset($fields.offset);
        millis($fields.timeout_ms).map_or(request, |timeout| request.timeout(timeout))
    }};
}

impl ulnet_entry_t {
    #[inline]
    fn describe(&self) -> Result<Entry> {
        let has = flags(self.flags, ENTRY_FLAGS)?;
        let new = match (has(ULNET_ENTRY_PUT), has(ULNET_ENTRY_GET)) {
            (true, true) => Entry::for_put_and_get,
            (true, false) => Entry::for_put,
            (false, true) => Entry::for_get,
            (false, false) => return Err(invalid("give ULNET_ENTRY_PUT, ULNET_ENTRY_GET or both")),
        };
        let mut source = self.source.or_any("source")?;
        if has(ULNET_ENTRY_ANY_PID) {
            source = ProcessId::new(source.nid(), ProcessId::ANY_PID);
        }
        let entry = new(self.portal, self.match_bits).source(source);
        let mut entry = match (has(ULNET_ENTRY_UNLIMITED), self.threshold) {
            (false, threshold) => entry.threshold(threshold.max(1)),
            (true, 0) => entry.unlimited(),
            (true, _) => return Err(invalid("give threshold or ULNET_ENTRY_UNLIMITED, not both")),
        };
        for (flag, apply) in [
            (
                ULNET_ENTRY_REMOTE_OFFSETS,
                Entry::remote_offsets as fn(_) -> _,
            ),
            (ULNET_ENTRY_TRUNCATE, Entry::truncate),
            (ULNET_ENTRY_NO_ACK, Entry::no_ack),
            (ULNET_ENTRY_MANUAL_UNLINK, Entry::manual_unlink),
            (ULNET_ENTRY_AT_HEAD, Entry::at_head),
            (ULNET_ENTRY_FAIL_WITH_SOURCE, Entry::fail_with_source),
        ] {
            if has(flag) {
                entry = apply(entry);
            }
        }
        let entry = given(self.max_size).map_or(entry, |bytes| entry.max_size(bytes));
        let entry = millis(self.timeout_ms).map_or(entry, |timeout| entry.timeout(timeout));
        Ok(entry.ignore_bits(self.ignore_bits))
    }
}

impl State {
    /// Starts an operation. `start` is given the token that its events must have.
    #[inline]
    fn start(
        &mut self,
        token: u64,
        (buffers, count): (In<ulnet_buffer_t>, Count),
        op: Out<ulnet_op_t>,
        start: impl FnOnce(&mut Node, u64, Memory) -> std::result::Result<Handle, Refused>,
    ) -> Result {
        let (place, slot) = (op.optional("op")?, self.operations.vacancy()?);
        let start = |memory| start(&mut self.node, slot.into(), memory).map(Work::Bare);
        let (work, lent) = self.buffers.lend(buffers, count, start)?;
        let bits = self.operations.insert(Operation { token, lent, work });
        Ok(place.set(ulnet_op_t { bits }))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_put(
    node: ulnet_node_t,
    put: In<ulnet_put_t>,
    buffers: In<ulnet_buffer_t>,
    count: Count,
    op: Out<ulnet_op_t>,
) -> c_int {
    with(node, |state| {
        let fields = put.fields("put")?;
        let mut put = request!(Put, fields).header_data(fields.header_data);
        if flags(fields.flags, ULNET_PUT_ACK)?(ULNET_PUT_ACK) {
            put = put.ack();
        }
        state.start(fields.token, (buffers, count), op, |node, slot, memory| {
            node.put(put.token(slot), memory)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_get(
    node: ulnet_node_t,
    get: In<ulnet_get_t>,
    buffers: In<ulnet_buffer_t>,
    count: Count,
    op: Out<ulnet_op_t>,
) -> c_int {
    with(node, |state| {
        let fields = get.fields("get")?;
        let mut get = request!(Get, fields);
        if flags(fields.flags, ULNET_GET_EXACT)?(ULNET_GET_EXACT) {
            get = get.exact();
        }
        state.start(fields.token, (buffers, count), op, |node, slot, memory| {
            node.get(get.token(slot), memory)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_attach(
    node: ulnet_node_t,
    entry: In<ulnet_entry_t>,
    buffers: In<ulnet_buffer_t>,
    count: Count,
    op: Out<ulnet_op_t>,
) -> c_int {
    with(node, |state| {
        let fields = entry.fields("entry")?;
        let entry = fields.describe()?;
        state.start(fields.token, (buffers, count), op, |node, slot, memory| {
            node.attach(entry.token(slot), memory)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_peek(
    node: ulnet_node_t,
    op: ulnet_op_t,
    offset: usize,
    mut target: Out<c_void>,
    length: Count,
) -> c_int {
    with(node, |state| {
        let Work::Bare(handle) = state.operations.get(op.bits)?.work else {
            return Err(invalid("the operation is a call, and not an entry"));
        };
        (state.node).peek(handle, offset, target.bytes(length, "target")?)?;
        Ok(ULNET_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_portal_set_lazy(node: ulnet_node_t, portal: u32, lazy: c_int) -> c_int {
    with(node, |state| {
        state.node.set_lazy(portal, lazy != 0)?;
        Ok(ULNET_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_cancel(node: ulnet_node_t, op: ulnet_op_t) -> c_int {
    with(node, |state| {
        // It may have ended already, with its final event waiting. That is what was asked for.
        match &state.operations.get(op.bits)?.work {
            &Work::Bare(handle) => _ = state.node.unlink(handle),
            Work::Call(calling) => calling.cancel(&mut state.node, &mut state.endpoints),
        }
        Ok(ULNET_OK)
    })
}
