use std::fmt::Display;
use std::ops::RangeInclusive;

use ulnet::{Error, ErrorKind};

/// Whether the same call would fail in the same way again. A client never replays such a failure.
pub fn is_permanent(error: &Error) -> bool {
    use ErrorKind::{InvalidInput, Protocol, Rejected, TooFragmented, Unavailable};
    matches!(
        error.kind(),
        InvalidInput | Protocol | Rejected | TooFragmented | Unavailable
    )
}

#[cold]
pub(crate) fn invalid(text: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, text)
}

#[inline]
pub(crate) fn within(name: &str, value: usize, range: RangeInclusive<usize>) -> Result<(), Error> {
    let (low, high) = (range.start(), range.end());
    match range.contains(&value) {
        true => Ok(()),
        false => Err(invalid(format_args!(
            "{name} is {value}, and must be {low} to {high}"
        ))),
    }
}

/// Keeps the first cause, unless a later one says that trying again is useless.
pub(crate) fn note(first: &mut Option<Error>, cause: Error) {
    if (first.as_ref()).is_none_or(|first| is_permanent(&cause) && !is_permanent(first)) {
        *first = Some(cause);
    }
}
