//! The pointers that C passes in.
//!
//! Nothing in Rust makes one of these types. Each comes from a caller, who promises what the header
//! asks: it is null or valid for the call, and a `Count` is that of the pointer beside it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::time::Duration;
use std::{ptr, slice};

use crate::error::{Failure, Result, ULNET_E_UNSUPPORTED, ULNET_OK, failure, invalid};

/// No struct will grow past this, so a larger `size` was never set.
const MAX_STRUCT_BYTES: usize = 4096;

/// `const T *`
#[repr(transparent)]
pub struct In<T>(*const T);

// By hand, since `c_void` is neither.
impl<T> Copy for In<T> {}
impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

/// `T *`
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// `size_t`
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Count(usize);

/// A struct that later versions may lengthen.
///
/// # Safety
/// It is `repr(C)`, begins with `size: usize`, has no padding, and any bytes are a value of it.
pub unsafe trait Growing: Copy {
    /// Its size in the first version that had it. A struct that grows must give the number.
    const FIRST_SIZE: usize = size_of::<Self>();

    /// The defaults.
    fn zeroed() -> Self {
        // SAFETY: any bytes are a value.
        unsafe { std::mem::zeroed() }
    }
}

#[inline]
fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    if pointer.is_null() {
        return Err(invalid(format_args!("{name} is NULL")));
    }
    if !pointer.is_aligned() {
        return Err(invalid(format_args!("{name} is misaligned")));
    }
    Ok(())
}

/// The start of a slice, which may be null if it is empty.
#[inline]
fn start<T>(pointer: *const T, count: Count, name: &str) -> Result<*const T> {
    match count.0 {
        0 => Ok(ptr::dangling()),
        count if count > u32::MAX as usize => Err(invalid(format_args!(
            "the length of {name} is {count}, which is past every limit"
        ))),
        _ => check(pointer, name).map(|()| pointer),
    }
}

/// The `size` that the caller gave a struct.
#[inline]
fn size<T: Growing>(pointer: *const T, name: &str) -> Result<usize> {
    check(pointer, name)?;
    // SAFETY: every version of the struct begins with its size.
    match unsafe { pointer.cast::<usize>().read() } {
        size if (T::FIRST_SIZE..=MAX_STRUCT_BYTES).contains(&size) => Ok(size),
        size => Err(invalid(format_args!(
            "{name}->size is {size}; set it to sizeof *{name}"
        ))),
    }
}

#[cold]
fn too_new(what: std::fmt::Arguments<'_>) -> Failure {
    let version = env!("CARGO_PKG_VERSION");
    let text = format_args!("{what} that libulnet {version} does not know");
    failure(ULNET_E_UNSUPPORTED, text)
}

/// Refuses flags outside `known`, and returns a test for one.
#[inline]
pub fn flags<T: Into<u64>>(given: T, known: T) -> Result<impl Fn(T) -> bool> {
    let given = given.into();
    match given & !known.into() {
        0 => Ok(move |flag: T| given & flag.into() != 0),
        rest => Err(too_new(format_args!("flags has bits {rest:#x}"))),
    }
}

/// `None` for the zero that asks for a default.
#[inline]
pub fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

#[inline]
pub fn millis(value: u32) -> Option<Duration> {
    given(value).map(|value| Duration::from_millis(value.into()))
}

impl<T: Copy> In<T> {
    pub fn read(self, name: &str) -> Result<T> {
        check(self.0, name)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.0.read() })
    }

    #[inline]
    pub fn slice(&self, count: Count, name: &str) -> Result<&[T]> {
        let start = start(self.0, count, name)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { slice::from_raw_parts(start, count.0) })
    }
}

impl<T: Growing> In<T> {
    /// Fields that the caller lacks are zero, and those that the library lacks must be.
    #[inline]
    pub fn fields(self, name: &str) -> Result<T> {
        let size = size(self.0, name)?;
        if size == size_of::<T>() {
            return self.read(name);
        }
        // SAFETY: the caller's struct has that many bytes.
        let bytes = unsafe { slice::from_raw_parts(self.0.cast::<u8>(), size) };
        let (known, newer) = bytes.split_at(size.min(size_of::<T>()));
        if newer.iter().any(|&byte| byte != 0) {
            return Err(too_new(format_args!("{name} sets a field")));
        }
        let mut value = T::zeroed();
        // SAFETY: the bytes fit, and any bytes are a value.
        unsafe { ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut value).cast(), known.len()) };
        Ok(value)
    }

    pub fn fields_or_defaults(self, name: &str) -> Result<T> {
        if self.0.is_null() {
            Ok(T::zeroed())
        } else {
            self.fields(name)
        }
    }
}

impl In<c_char> {
    pub fn text(&self, name: &str) -> Result<&str> {
        check(self.0, name)?;
        // SAFETY: the caller's promise.
        let text = unsafe { CStr::from_ptr(self.0) }.to_str();
        text.map_err(|_| invalid(format_args!("{name} is not UTF-8")))
    }

    /// An empty list is refused, since an empty `allow` that let everyone in would be a trap.
    pub fn words(&self, name: &str) -> Result<Vec<&str>> {
        if self.0.is_null() {
            return Ok(Vec::new());
        }
        let words = given(self.text(name)?.split_whitespace().collect());
        words.ok_or_else(|| invalid(format_args!("{name} is empty; NULL gives the default")))
    }
}

impl In<c_void> {
    #[inline]
    pub fn bytes(&self, count: Count, name: &str) -> Result<&[u8]> {
        let start = start(self.0.cast(), count, name)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { slice::from_raw_parts(start, count.0) })
    }
}

/// Where a result goes. It was checked before anything was done, so writing cannot fail.
pub struct Place<T>(*mut T);

impl<T> Place<T> {
    #[inline]
    pub fn set(self, value: T) -> c_int {
        if !self.0.is_null() {
            // SAFETY: the caller's promise.
            unsafe { self.0.write(value) };
        }
        ULNET_OK
    }
}

/// The same for a struct, with the caller's size of it.
pub struct Fields<T>(*mut T, usize);

impl<T: Growing> Fields<T> {
    /// Keeps `size`, leaves out the fields that the caller lacks, and zeroes newer ones.
    #[inline]
    pub fn set(self, value: &T) -> c_int {
        let (target, size) = (self.0.cast::<u8>(), self.1);
        let known = size.min(size_of::<T>());
        // SAFETY: the caller's struct has `size` bytes, and begins with that number.
        unsafe {
            ptr::copy_nonoverlapping(ptr::from_ref(value).cast(), target, known);
            target.add(known).write_bytes(0, size - known);
            self.0.cast::<usize>().write(size);
        }
        ULNET_OK
    }
}

impl<T> Out<T> {
    #[inline]
    pub fn required(self, name: &str) -> Result<Place<T>> {
        check(self.0, name).map(|()| Place(self.0))
    }

    #[inline]
    pub fn optional(self, name: &str) -> Result<Place<T>> {
        if self.0.is_null() {
            Ok(Place(self.0))
        } else {
            self.required(name)
        }
    }

    /// Its bytes, for `void *` and `char *`.
    pub fn bytes(&mut self, count: Count, name: &str) -> Result<&mut [u8]> {
        let start = start(self.0.cast_const().cast::<u8>(), count, name)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { slice::from_raw_parts_mut(start.cast_mut(), count.0) })
    }
}

impl<T: Growing> Out<T> {
    #[inline]
    pub fn fields(self, name: &str) -> Result<Fields<T>> {
        size(self.0, name).map(|size| Fields(self.0, size))
    }
}

pub type ulnet_release_t = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// Memory of the caller's, who promises to keep it until `release` is called.
pub struct Foreign {
    bytes: *mut [u8],
    release: ulnet_release_t,
    context: *mut c_void,
}

// SAFETY: the header says that any call on the node may release it, and any thread may make one.
unsafe impl Send for Foreign {}

impl Foreign {
    pub fn new(
        data: Out<c_void>,
        length: Count,
        release: ulnet_release_t,
        context: Out<c_void>,
    ) -> Result<Self> {
        let start = start(data.0.cast_const().cast::<u8>(), length, "data")?;
        Ok(Self {
            bytes: ptr::slice_from_raw_parts_mut(start.cast_mut(), length.0),
            release,
            context: context.0,
        })
    }

    /// Leaves it with the caller, unreleased.
    pub fn refuse(mut self) {
        self.release = None;
    }
}

impl AsMut<[u8]> for Foreign {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.bytes }
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the caller gave the two together.
            unsafe { release(self.context) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second version of a struct whose first had only `old`.
    #[repr(C)]
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Grown {
        size: usize,
        old: usize,
        new: usize,
    }

    // SAFETY: it is three words.
    unsafe impl Growing for Grown {
        const FIRST_SIZE: usize = 2 * size_of::<usize>();
    }

    #[test]
    fn an_older_program_has_only_its_own_fields_read_and_written() {
        let size = Grown::FIRST_SIZE;
        let mut theirs = [size, 7, 99];
        let mut ours = In(theirs.as_ptr().cast::<Grown>()).fields("it").unwrap();
        assert_eq!((ours.old, ours.new), (7, 0));

        (ours.size, ours.old, ours.new) = (0, 1, 2);
        let target = Out(theirs.as_mut_ptr().cast::<Grown>());
        target.fields("it").unwrap().set(&ours);
        assert_eq!(theirs, [size, 1, 99]);
    }
}
