use ulnet_core::{Error, MAX_PAYLOAD, invalid};

use crate::wire::MAX_FRAGS;

/// The lengths of one side's fragments, written like `3584,4096x255`. None is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout(Vec<u32>);

impl Layout {
    /// The lengths, in order.
    pub fn fragments(&self) -> &[u32] {
        &self.0
    }

    /// Their sum.
    pub fn bytes(&self) -> u32 {
        self.0.iter().sum()
    }

    /// Where each fragment ends.
    pub fn ends(&self) -> impl Iterator<Item = u32> {
        self.0.iter().scan(0, |end, len| {
            *end += len;
            Some(*end)
        })
    }

    /// Reads a layout, leaving the syntax of one size to `size`.
    pub fn parse(text: &str, size: impl Fn(&str) -> Result<u64, String>) -> Result<Self, Error> {
        let (mut lens, mut bytes) = (Vec::new(), 0u64);
        for item in text.split(',').map(str::trim) {
            let (len, count) = item.split_once(['x', 'X']).unwrap_or((item, "1"));
            let len = size(len).map_err(invalid)?;
            let digits = !count.is_empty() && count.bytes().all(|byte| byte.is_ascii_digit());
            // Too many digits to parse are past the limit too.
            let count = digits.then(|| count.parse().unwrap_or(u64::MAX));
            let Some(count) = count.filter(|&count| count > 0 && len > 0) else {
                return Err(invalid(format_args!(
                    "{item:?} is not a length, or a length and a count like 4096x255, above 0"
                )));
            };
            bytes = bytes.saturating_add(len.saturating_mul(count));
            let fragments = count.saturating_add(lens.len() as u64);
            if bytes > MAX_PAYLOAD as u64 || fragments > MAX_FRAGS.into() {
                return Err(invalid(format_args!(
                    "one transfer has at most 1 MiB in {MAX_FRAGS} fragments, and {item:?} goes \
                     past that; a larger RPC is several transfers, so give one of them"
                )));
            }
            lens.resize(fragments as usize, len as u32);
        }
        Ok(Self(lens))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl std::str::FromStr for Layout {
        type Err = Error;

        fn from_str(text: &str) -> Result<Self, Error> {
            let plain = |len: &str| len.parse().map_err(|_| format!("{len:?} is not a length"));
            Self::parse(text, plain)
        }
    }

    #[test]
    fn repeats_expand() {
        let layout: Layout = "3584, 4096x2,1X1".parse().unwrap();
        assert_eq!(layout.fragments(), [3584, 4096, 4096, 1]);
        assert!(layout.ends().eq([3584, 7680, 11_776, 11_777]));
    }

    #[test]
    fn nonsense_is_refused_before_anything_is_allocated() {
        let malformed = [
            "", "1,", "0", "4096x0", "4096x", "x2", "1x2x3", "1x-1", "1x+1",
        ];
        let huge = [
            "1x258",
            "1x257,1",
            "1048577",
            "4096x257",
            "1x99999999999999999999999",
        ];
        for text in malformed.into_iter().chain(huge) {
            assert!(text.parse::<Layout>().is_err(), "{text}");
        }
        assert!("18446744073709551615x2".parse::<Layout>().is_err());
    }
}
