//! Error codes and texts, and the guard that keeps a panic from reaching C.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ulnet::{Error, ErrorKind};

use crate::stage::{ULNET_STAGE_NONE, stage_of};

pub const ULNET_OK: c_int = 0;
pub const ULNET_E_INVALID: c_int = -1;
pub const ULNET_E_UNAVAILABLE: c_int = -2;
pub const ULNET_E_EXHAUSTED: c_int = -3;
pub const ULNET_E_UNREACHABLE: c_int = -4;
pub const ULNET_E_REJECTED: c_int = -5;
pub const ULNET_E_DISCONNECTED: c_int = -6;
pub const ULNET_E_TIMED_OUT: c_int = -7;
pub const ULNET_E_CANCELLED: c_int = -8;
pub const ULNET_E_NO_MATCH: c_int = -9;
pub const ULNET_E_REMOTE: c_int = -10;
pub const ULNET_E_PROTOCOL: c_int = -11;
pub const ULNET_E_TOO_FRAGMENTED: c_int = -12;
pub const ULNET_E_OTHER: c_int = -13;
pub const ULNET_E_BAD_HANDLE: c_int = -14;
pub const ULNET_E_IN_USE: c_int = -15;
pub const ULNET_E_BUSY: c_int = -16;
pub const ULNET_E_UNSUPPORTED: c_int = -17;
pub const ULNET_E_INTERNAL: c_int = -18;
pub const ULNET_E_NO_SERVICE: c_int = -19;
pub const ULNET_E_DRAINING: c_int = -20;
pub const ULNET_E_SERVER_BUSY: c_int = -21;
pub const ULNET_E_OUTCOME_UNKNOWN: c_int = -22;

const LAST_ERROR_BYTES: usize = 1024;

thread_local! {
    /// An array, since a destructor would keep the library from being unloaded.
    static LAST_ERROR: Cell<[u8; LAST_ERROR_BYTES]> = const { Cell::new([0; LAST_ERROR_BYTES]) };
    static LAST_STAGE: Cell<u32> = const { Cell::new(ULNET_STAGE_NONE) };
}

pub type Result<T = c_int> = std::result::Result<T, Failure>;

/// A code, a stage and the cause. Boxed, so that a success is returned in registers.
#[derive(Debug)]
pub struct Failure(Box<(c_int, u32, String)>);

#[cold]
pub fn failure(code: c_int, text: impl Display) -> Failure {
    Failure(Box::new((code, ULNET_STAGE_NONE, text.to_string())))
}

#[cold]
pub fn invalid(text: impl Display) -> Failure {
    failure(ULNET_E_INVALID, text)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (code, stage) = (code_of(&error), stage_of(&error));
        Self(Box::new((code, stage, error.to_string())))
    }
}

pub fn code_of(error: &Error) -> c_int {
    match error.kind() {
        ErrorKind::InvalidInput => ULNET_E_INVALID,
        ErrorKind::Unavailable => ULNET_E_UNAVAILABLE,
        ErrorKind::Exhausted => ULNET_E_EXHAUSTED,
        ErrorKind::Unreachable => ULNET_E_UNREACHABLE,
        ErrorKind::Rejected => ULNET_E_REJECTED,
        ErrorKind::Disconnected => ULNET_E_DISCONNECTED,
        ErrorKind::TimedOut => ULNET_E_TIMED_OUT,
        ErrorKind::Cancelled => ULNET_E_CANCELLED,
        ErrorKind::NoMatch => ULNET_E_NO_MATCH,
        ErrorKind::Remote => ULNET_E_REMOTE,
        ErrorKind::Protocol => ULNET_E_PROTOCOL,
        ErrorKind::TooFragmented => ULNET_E_TOO_FRAGMENTED,
        ErrorKind::NoService => ULNET_E_NO_SERVICE,
        ErrorKind::Draining => ULNET_E_DRAINING,
        ErrorKind::Busy => ULNET_E_SERVER_BUSY,
        ErrorKind::OutcomeUnknown => ULNET_E_OUTCOME_UNKNOWN,
        _ => ULNET_E_OTHER,
    }
}

/// Runs the body of an exported function.
#[inline(always)]
pub fn guard(body: impl FnOnce() -> Result) -> c_int {
    // A panic poisons the lock of the node that it struck, so nobody sees half of a change.
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => value,
        Ok(Err(failure)) => report(failure),
        Err(panic) => report(panicked(&*panic)),
    }
}

#[cold]
fn panicked(panic: &(dyn Any + Send)) -> Failure {
    let text = (panic.downcast_ref::<&str>().copied())
        .or(panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message");
    failure(ULNET_E_INTERNAL, format_args!("a bug in ulnet: {text}"))
}

#[cold]
fn report(failure: Failure) -> c_int {
    let (code, stage, text) = *failure.0;
    LAST_STAGE.set(stage);
    let fits = |&end: &usize| text.is_char_boundary(end);
    let end = (0..LAST_ERROR_BYTES).rfind(fits).unwrap_or(0);
    let mut bytes = [0; LAST_ERROR_BYTES];
    bytes[..end].copy_from_slice(&text.as_bytes()[..end]);
    LAST_ERROR.set(bytes);
    code
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_last_error() -> *const c_char {
    LAST_ERROR.with(|text| text.as_ptr().cast())
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_last_stage() -> u32 {
    LAST_STAGE.get()
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_strerror(code: c_int) -> *const c_char {
    let text: &CStr = match code {
        0.. => c"success",
        ULNET_E_INVALID => c"invalid argument",
        ULNET_E_UNAVAILABLE => c"device, port or permission unavailable",
        ULNET_E_EXHAUSTED => c"limit reached",
        ULNET_E_UNREACHABLE => c"peer unreachable",
        ULNET_E_REJECTED => c"connection rejected",
        ULNET_E_DISCONNECTED => c"connection lost",
        ULNET_E_TIMED_OUT => c"timed out",
        ULNET_E_CANCELLED => c"cancelled",
        ULNET_E_NO_MATCH => c"no matching entry",
        ULNET_E_REMOTE => c"the peer could not do its part",
        ULNET_E_PROTOCOL => c"protocol violation",
        ULNET_E_TOO_FRAGMENTED => c"RDMA too fragmented",
        ULNET_E_OTHER => c"other failure",
        ULNET_E_BAD_HANDLE => c"bad handle",
        ULNET_E_IN_USE => c"in use by an operation",
        ULNET_E_BUSY => c"node in use by another call",
        ULNET_E_UNSUPPORTED => c"not supported by this version of the library",
        ULNET_E_INTERNAL => c"internal error",
        ULNET_E_NO_SERVICE => c"no such service",
        ULNET_E_DRAINING => c"server draining",
        ULNET_E_SERVER_BUSY => c"server busy",
        ULNET_E_OUTCOME_UNKNOWN => c"outcome unknown",
        _ => c"unknown error code",
    };
    text.as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn ulnet_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
