use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use ulnet::{Error, ErrorKind};

/// The pause before something that failed is tried again doubles from this...
pub(crate) const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(10);
/// ...to this.
pub(crate) const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(1280);

/// Whether the same call would fail in the same way again. A client never retries such a failure.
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
    #[cold]
    fn outside(name: &str, value: usize, (low, high): (usize, usize)) -> Error {
        invalid(format_args!(
            "{name} is {value}, and must be {low} to {high}"
        ))
    }
    if range.contains(&value) {
        return Ok(());
    }
    Err(outside(name, value, range.into_inner()))
}

#[cold]
pub(crate) fn shut_down() -> Error {
    Error::new(ErrorKind::Cancelled, "the node has shut down")
}

/// Keeps the first cause, unless a later one says that trying again is useless.
pub(crate) fn note(first: &mut Option<Error>, cause: Error) {
    if (first.as_ref()).is_none_or(|first| is_permanent(&cause) && !is_permanent(first)) {
        *first = Some(cause);
    }
}
