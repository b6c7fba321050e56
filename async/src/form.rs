//! The two ways in which a node is driven.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use crate::local::Engine;

/// What drives the node of a handle: [`Threaded`], which is the default, or [`Local`]. Code that is
/// generic over it works with both.
pub trait Form: sealed::Sealed {}

/// The node has a thread of its own. Its handles are `Send + Sync`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Threaded;

/// The node is polled on the caller's executor. Its handles stay on that thread.
#[derive(Clone, Debug)]
pub struct Local(pub(crate) Rc<Engine>);

impl Form for Threaded {}
impl Form for Local {}

pub(crate) mod sealed {
    use super::{Deref, Engine};

    pub trait Sealed: Clone + Unpin + 'static {
        /// A counted pointer, which is atomic only if it must be.
        type Counted<T>: Clone + Deref<Target = T> + From<T> + Unpin;

        /// The node, if it is on this thread.
        fn engine(&self) -> Option<&Engine>;
    }
}

impl sealed::Sealed for Threaded {
    type Counted<T> = Arc<T>;

    #[inline]
    fn engine(&self) -> Option<&Engine> {
        None
    }
}

impl sealed::Sealed for Local {
    type Counted<T> = Rc<T>;

    #[inline]
    fn engine(&self) -> Option<&Engine> {
        Some(&self.0)
    }
}
