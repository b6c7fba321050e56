//! The bytes of a request or reply.

use std::ops::Deref;

use smallvec::SmallVec;

/// The bytes of a request or reply. Up to 160 take no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Body(SmallVec<[u8; 160]>);

impl Body {
    /// Takes a vector's bytes without copying them.
    pub fn from_vec(bytes: Vec<u8>) -> Self {
        Self(SmallVec::from_vec(bytes))
    }

    /// The bytes as a vector. Those of a long body are not copied.
    pub fn into_vec(self) -> Vec<u8> {
        self.0.into_vec()
    }
}

impl From<&[u8]> for Body {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }
}

impl Deref for Body {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
