//! The future of a call that a handle has started on its own thread's node.

use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll};

use ulnet::{Memory, Node};

use super::Engine;
use crate::driver::{Driver, Notice};
use crate::{Failed, Form, Reply};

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

    /// Takes the result of a call that has just been awaited. `shape` makes the reply's memory.
    #[inline(always)]
    pub(crate) fn result<M>(
        &mut self,
        shape: impl FnOnce(&mut Memory) -> Result<M, Failed>,
    ) -> Result<Reply<M>, Failed> {
        let (engine, index) = (self.engine(), self.index.take().expect("it is taken once"));
        let mut driver = engine.driver().expect("the poll has just had it");
        match driver.direct.take(index) {
            (Some(Ok(())), reply) => Ok(Reply {
                memory: shape(&mut reply.memory)?,
                code: reply.code,
                moved: reply.moved,
                body: take(&mut reply.body),
            }),
            (Some(Err(cause)), reply) => Err(Failed::new(cause, take(&mut reply.memory))),
            (None, _) => Err(Failed::bare(engine.shared().cause())),
        }
    }

    #[inline]
    fn engine(&self) -> &'a Engine {
        self.form.engine().expect("it has started the call")
    }
}

impl<F: Form> Future for DirectCall<'_, F> {
    type Output = ();

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let index = self.index.expect("its result has not been taken");
        match self.engine().driver() {
            Some(mut driver) => {
                if driver.direct.has_ended(index, context.waker()) {
                    return Poll::Ready(());
                }
            }
            None => context.waker().wake_by_ref(),
        }
        Poll::Pending
    }
}

impl<F: Form> Drop for DirectCall<'_, F> {
    #[inline]
    fn drop(&mut self) {
        if let Some(index) = self.index {
            self.engine().forsake(index);
        }
    }
}

impl Engine {
    #[cold]
    fn forsake(&self, index: usize) {
        let done = self.with_node(|driver, node| driver.forsake(node, index));
        if done.is_none()
            && self.shared().post(Notice::Forsake(index)).is_err()
            && let Some(mut driver) = self.driver()
        {
            // A node that is stopping ends the call anyway.
            driver.direct.forsake(index);
        }
    }
}
