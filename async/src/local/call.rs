//! A call that a handle has started on its own thread's node.

use std::pin::Pin;
use std::task::{Context, Poll};

use ulnet::Node;
use ulnet_rpc::Completion;

use super::Engine;
use crate::Form;
use crate::driver::{Command, Driver};

/// Dropping it cancels the call. It holds the form, and not the engine, so that the futures of a
/// threaded node, which never make one, are `Send`.
pub(crate) struct DirectCall<'a, F: Form> {
    form: &'a F,
    /// `None` once the call's result has been taken.
    index: Option<usize>,
}

impl<'a, F: Form> DirectCall<'a, F> {
    /// `None` if the node cannot be used at once. `start` returns the call's index.
    #[inline(always)]
    pub(crate) fn start<E>(
        form: &'a F,
        start: impl FnOnce(&mut Driver, &mut Node) -> Result<usize, E>,
    ) -> Option<Result<Self, E>> {
        let started = form.engine()?.with_node(start)?;
        Some(started.map(|index| Self {
            form,
            index: Some(index),
        }))
    }

    /// Takes the result, right after the poll that was ready. It has none if the node has died.
    #[inline(always)]
    pub(crate) fn result(&mut self) -> Option<Completion> {
        let index = self.index.take().expect("it is taken once");
        (self.engine().driver().expect("the poll has just had it")).take_result(index)
    }

    #[inline]
    fn engine(&self) -> &'a Engine {
        self.form.engine().expect("it has started the call")
    }
}

/// Ready when the call has ended.
impl<F: Form> Future for &DirectCall<'_, F> {
    type Output = ();

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let index = self.index.expect("its result has not been taken");
        let Some(mut driver) = self.engine().driver() else {
            context.waker().wake_by_ref();
            return Poll::Pending;
        };
        if driver.has_result(index, context.waker()) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl<F: Form> Drop for DirectCall<'_, F> {
    #[inline]
    fn drop(&mut self) {
        if let Some(index) = self.index {
            self.engine().abandon(index);
        }
    }
}

impl Engine {
    #[cold]
    fn abandon(&self, index: usize) {
        let done = self.with_node(|driver, node| driver.abandon(node, index));
        if done.is_none()
            && self.shared.post(Command::Abandon(index)).is_err()
            && let Some(mut driver) = self.driver()
        {
            // A node that is stopping ends the call anyway.
            driver.direct.abandon(index);
        }
    }
}
