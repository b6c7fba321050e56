//! Buffers, and lending them to operations.

use std::ffi::{c_int, c_void};
use std::mem;

use ulnet::{Buffer, Memory, Refused};

use crate::error::{Failure, Result, ULNET_E_IN_USE, ULNET_OK, failure, invalid};
use crate::handle::{Table, ulnet_buffer_t, ulnet_node_t};
use crate::pointer::{Count, Foreign, In, Out, ulnet_release_t};
use crate::registry::with;

/// Empty scatter lists that are kept, so that a steady load allocates nothing.
const SPARE_LISTS: usize = 256;

enum Place {
    Home(Buffer),
    /// With an operation, and followed in its list by the buffer with this handle.
    Lent {
        next: u64,
    },
}

/// The buffers of one operation: a list through their places.
#[derive(Clone, Copy)]
pub struct LentList {
    first: u64,
    count: usize,
    pub bytes: usize,
}

pub struct Buffers {
    table: Table<Place>,
    spare_lists: Vec<Vec<Buffer>>,
}

#[cold]
fn in_use() -> Failure {
    let text = "the buffer is listed twice, or an operation has it until its final event is taken";
    failure(ULNET_E_IN_USE, text)
}

impl Buffers {
    pub fn new() -> Self {
        Self {
            table: Table::new("buffer"),
            spare_lists: Vec::new(),
        }
    }

    fn insert(&mut self, buffer: Buffer) -> ulnet_buffer_t {
        let bits = self.table.insert(Place::Home(buffer));
        ulnet_buffer_t { bits }
    }

    fn get(&mut self, handle: ulnet_buffer_t) -> Result<&mut Buffer> {
        match self.table.get(handle.bits)? {
            Place::Home(buffer) => Ok(buffer),
            Place::Lent { .. } => Err(in_use()),
        }
    }

    #[inline]
    fn take(&mut self, handle: ulnet_buffer_t, next: u64) -> Result<Buffer> {
        let place = self.table.get(handle.bits)?;
        match mem::replace(place, Place::Lent { next }) {
            Place::Home(buffer) => Ok(buffer),
            lent => {
                *place = lent;
                Err(in_use())
            }
        }
    }

    /// Returns the handle of the next in its list.
    #[inline]
    fn put_back(&mut self, bits: u64, buffer: Buffer) -> u64 {
        let place = self.table.get(bits).expect("a lent buffer cannot be freed");
        mem::replace(place, Place::Home(buffer)).next()
    }

    /// Lends all of the buffers to what `start` starts, or none.
    #[inline]
    pub fn lend<T>(
        &mut self,
        buffers: In<ulnet_buffer_t>,
        count: Count,
        start: impl FnOnce(Memory) -> std::result::Result<T, Refused>,
    ) -> Result<(T, LentList)> {
        let handles = buffers.slice(count, "buffers")?;
        let memory = match handles {
            [] => Memory::default(),
            &[only] => self.take(only, 0)?.into(),
            _ => self.gather(handles)?,
        };
        let lent = LentList {
            first: handles.first().map_or(0, |first| first.bits),
            count: handles.len(),
            bytes: memory.len(),
        };
        match start(memory) {
            Ok(started) => Ok((started, lent)),
            Err(refused) => {
                self.take_back(lent, refused.memory, |_| {});
                Err(refused.error.into())
            }
        }
    }

    fn gather(&mut self, handles: &[ulnet_buffer_t]) -> Result<Memory> {
        let mut list = self.spare_lists.pop().unwrap_or_default();
        for (index, &handle) in handles.iter().enumerate() {
            let next = handles.get(index + 1).map_or(0, |next| next.bits);
            match self.take(handle, next) {
                Ok(buffer) => list.push(buffer),
                Err(failure) => {
                    for (handle, buffer) in handles.iter().zip(list) {
                        self.put_back(handle.bits, buffer);
                    }
                    return Err(failure);
                }
            }
        }
        Ok(list.into())
    }

    /// Takes a list back, and tells `each` its handles in order. If a device kept some of the memory,
    /// there is no telling whose: all the handles then end, and it returns `false`.
    #[inline]
    pub fn take_back(
        &mut self,
        lent: LentList,
        memory: Memory,
        mut each: impl FnMut(ulnet_buffer_t),
    ) -> bool {
        let mut bits = lent.first;
        if (memory.buffers().len(), memory.len()) != (lent.count, lent.bytes) {
            for _ in 0..lent.count {
                bits = self.table.remove(bits).expect("it is lent").next();
            }
            return false;
        }
        let mut restore = |buffer| {
            each(ulnet_buffer_t { bits });
            bits = self.put_back(bits, buffer);
        };
        match memory.into_buffer() {
            Ok(buffer) => restore(buffer),
            Err(list) => {
                let mut list = list.into_buffers();
                list.drain(..).for_each(restore);
                if lent.count > 0 && self.spare_lists.len() < SPARE_LISTS {
                    self.spare_lists.push(list);
                }
            }
        }
        true
    }
}

impl Place {
    #[inline]
    fn next(self) -> u64 {
        match self {
            Self::Lent { next } => next,
            Self::Home(_) => unreachable!("a buffer comes back once"),
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_buffer_new(
    node: ulnet_node_t,
    length: usize,
    buffer: Out<ulnet_buffer_t>,
    data: Out<*mut c_void>,
) -> c_int {
    with(node, |state| {
        let (place, data) = (buffer.required("buffer")?, data.optional("data")?);
        state.buffers.table.vacancy()?;
        let mut buffer = state.node.buffer(length)?;
        data.set(buffer.as_mut_ptr().cast());
        Ok(place.set(state.buffers.insert(buffer)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_buffer_adopt(
    node: ulnet_node_t,
    data: Out<c_void>,
    length: Count,
    release: ulnet_release_t,
    context: Out<c_void>,
    buffer: Out<ulnet_buffer_t>,
) -> c_int {
    with(node, |state| {
        let place = buffer.required("buffer")?;
        state.buffers.table.vacancy()?;
        let memory = Foreign::new(data, length, release, context)?;
        let buffer = state.node.adopt(memory).map_err(|refused| {
            refused.memory.refuse();
            refused.error
        })?;
        Ok(place.set(state.buffers.insert(buffer)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_buffer_free(node: ulnet_node_t, buffer: ulnet_buffer_t) -> c_int {
    with(node, |state| {
        state.buffers.get(buffer)?;
        state.buffers.table.remove(buffer.bits)?;
        Ok(ULNET_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_buffer_data(
    node: ulnet_node_t,
    buffer: ulnet_buffer_t,
    data: Out<*mut c_void>,
    length: Out<usize>,
) -> c_int {
    with(node, |state| {
        let (data, length) = (data.optional("data")?, length.optional("length")?);
        let buffer = state.buffers.get(buffer)?;
        data.set(buffer.as_mut_ptr().cast());
        Ok(length.set(buffer.len()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_buffer_set_range(
    node: ulnet_node_t,
    buffer: ulnet_buffer_t,
    offset: usize,
    length: usize,
) -> c_int {
    with(node, |state| {
        let buffer = state.buffers.get(buffer)?;
        let (end, capacity) = (offset.saturating_add(length), buffer.capacity());
        if end > capacity {
            return Err(invalid(format_args!(
                "{length} bytes at offset {offset} are outside a buffer of {capacity}"
            )));
        }
        buffer.set_range(offset..end);
        Ok(ULNET_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_buffer_split(
    node: ulnet_node_t,
    buffer: ulnet_buffer_t,
    at: usize,
    rest: Out<ulnet_buffer_t>,
) -> c_int {
    with(node, |state| {
        let place = rest.required("rest")?;
        state.buffers.table.vacancy()?;
        let buffer = state.buffers.get(buffer)?;
        if !(1..buffer.len()).contains(&at) {
            return Err(invalid(format_args!(
                "splitting {} bytes at {at} would leave a part with none",
                buffer.len()
            )));
        }
        let rest = buffer.split_off(at);
        Ok(place.set(state.buffers.insert(rest)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_buffer_join(
    node: ulnet_node_t,
    buffer: ulnet_buffer_t,
    rest: ulnet_buffer_t,
) -> c_int {
    with(node, |state| {
        let buffers = &mut state.buffers;
        buffers.get(buffer)?;
        if buffer.bits == rest.bits {
            return Err(invalid("a buffer cannot be joined to itself"));
        }
        let next = buffers.take(rest, 0)?;
        if let Err(next) = buffers.get(buffer)?.unsplit(next) {
            buffers.put_back(rest.bits, next);
            let text = "the bytes in use of rest do not directly follow those of buffer";
            return Err(invalid(text));
        }
        buffers.table.remove(rest.bits)?;
        Ok(ULNET_OK)
    })
}

#[cfg(test)]
mod tests {
    use ulnet::Node;

    use super::*;

    #[test]
    fn a_list_that_comes_back_short_ends_all_its_handles() {
        let (mut node, mut buffers) = (Node::builder().build().unwrap(), Buffers::new());
        let handles = [8, 16, 32].map(|len| buffers.insert(node.buffer(len).unwrap()));
        let mut list = buffers.gather(&handles[..2]).unwrap().into_buffers();
        list.pop();
        let lent = LentList {
            first: handles[0].bits,
            count: 2,
            bytes: 24,
        };
        assert!(!buffers.take_back(lent, list.into(), |_| panic!("none is listed")));
        let live = handles.map(|handle| buffers.table.get(handle.bits).is_ok());
        assert_eq!(live, [false, false, true]);
    }
}
