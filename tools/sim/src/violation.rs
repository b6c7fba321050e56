use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A promise that was broken, in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation(pub(crate) String);

pub(crate) type Checked<T = ()> = Result<T, Violation>;

macro_rules! ensure {
    ($holds:expr, $($text:tt)+) => {
        match $holds {
            true => {}
            false => return Err($crate::Violation(format!($($text)+))),
        }
    };
}
pub(crate) use ensure;

/// A failed audit, a breach of the fabric's contract and any other panic are violations too.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Checked<T>) -> Checked<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = (panic.downcast_ref::<String>().map(String::as_str))
            .or_else(|| panic.downcast_ref::<&str>().copied());
        let words: Vec<_> = text.unwrap_or("a panic").split_whitespace().collect();
        Err(Violation(words.join(" ")))
    })
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<E: std::error::Error> From<E> for Violation {
    fn from(cause: E) -> Self {
        Self(format!("a step that cannot fail here did: {cause}"))
    }
}
