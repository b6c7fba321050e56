use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use ulnet::{Error, ErrorKind};
use ulnet_rpc::{Body, Direction, MAX_REPLY};

use super::{Service, check_len};
use crate::driver::{Command, JobClass, JobContext, Response};
use crate::payload::{Payload, Purpose};
use crate::{AsyncNode, Failed, Form, Sink, Source, Threaded};

/// One call, to be answered once. It dereferences to [what the client sent](ulnet_rpc::Request), so
/// it can be given to [`Call::on_behalf_of`](crate::Call::on_behalf_of).
///
/// **If dropped** without a reply, as in a panic, its call fails with [`ErrorKind::Remote`]. If
/// forgotten, it keeps its share of the server's limits, and its call times out.
#[must_use = "dropping it fails the call"]
pub struct Request<F: Form = Threaded> {
    service: F::Counted<Service<F>>,
    request: ulnet_rpc::Request,
    is_answered: bool,
}

impl<F: Form> Request<F> {
    #[inline(always)]
    pub(super) fn new(service: F::Counted<Service<F>>, request: ulnet_rpc::Request) -> Self {
        Self {
            service,
            request,
            is_answered: false,
        }
    }

    /// The node that it arrived at, which has the buffers for its data.
    pub fn node(&self) -> &AsyncNode<F> {
        &self.service.node
    }

    /// Takes all of a write's data, once. `sink` is as long as the request's `len`.
    ///
    /// If the transfer fails, the request has ended, and the client is told. **If dropped**, a
    /// transfer that has begun runs to its end, and a reply waits for that.
    pub async fn pull<S: Sink>(&mut self, sink: S) -> Result<S, Failed> {
        self.pull_at(None, sink).await
    }

    /// Fills `sink` with a write's data from `offset` on. A request can have any number of these, at
    /// once and in any order.
    ///
    /// A failure and a drop are as for [`pull`](Self::pull).
    pub async fn pull_range<S: Sink>(&self, offset: usize, sink: S) -> Result<S, Failed> {
        self.pull_at(Some(offset), sink).await
    }

    /// Sends a read's data, once. A `source` that is shorter than `len` makes a short read, and so
    /// does a reply without a push.
    ///
    /// A failure and a drop are as for [`pull`](Self::pull).
    pub async fn push<S: Source>(&mut self, source: S) -> Result<S::Spent, Failed> {
        self.push_at(None, source).await
    }

    /// Sends a read's data from `offset` on. A request can have any number of these, at once and in
    /// any order, but they must not overlap. The client's `moved` counts up to the first gap.
    ///
    /// A failure and a drop are as for [`pull`](Self::pull).
    pub async fn push_range<S: Source>(
        &self,
        offset: usize,
        source: S,
    ) -> Result<S::Spent, Failed> {
        self.push_at(Some(offset), source).await
    }

    async fn pull_at<S: Sink>(&self, offset: Option<usize>, sink: S) -> Result<S, Failed> {
        let (payload, time) = (Payload::new(sink), self.timeout);
        (self.transfer::<S>((Direction::Write, offset), payload, time)).await
    }

    async fn push_at<S: Source>(
        &self,
        offset: Option<usize>,
        source: S,
    ) -> Result<S::Spent, Failed> {
        let mut time = self.timeout.min(self.node().shared().timeout());
        let terms = (self.len, Purpose::Request);
        let payload = Payload::of(source, self.service.shared(), terms, &mut time).await?;
        (self.transfer::<S>((Direction::Read, offset), payload, time)).await
    }

    async fn transfer<S: Source>(
        &self,
        (direction, offset): (Direction, Option<usize>),
        payload: Payload,
        time: Duration,
    ) -> Result<S::Spent, Failed> {
        if self.direction != Some(direction) {
            let text = match direction {
                Direction::Write => "the request is no write, so it has nothing to pull",
                Direction::Read => "the request is no read, so it takes no push",
            };
            return Err(payload.fail(Error::new(ErrorKind::InvalidInput, text)));
        }
        if direction == Direction::Read && payload.memory.is_empty() {
            return S::spent(payload.backing.end(payload.memory));
        }
        let (slot, id) = (self.service.slot.clone(), self.id);
        let start = move |cx: JobContext<'_>, payload, answer| {
            cx.transfer((slot.index(), id, offset), payload, answer);
        };
        let shared = self.service.shared();
        S::spent(shared.run(JobClass::Control, time, payload, start).await?)
    }

    /// Whether the client still waits for the reply: worth asking before slow work. That ends when
    /// it cancels, when its time is up, and [soon after it has gone](ulnet_rpc::Server::is_awaited).
    ///
    /// **If dropped**, nothing changes.
    pub async fn is_awaited(&self) -> bool {
        let id = self.id;
        let look =
            move |cx: JobContext<'_>, slot| Ok(cx.driver.serving(slot).server.is_awaited(id));
        self.service.ask(look).await.unwrap_or(false)
    }

    /// Resolves when the request is no longer [awaited](Self::is_awaited), which includes its end. It
    /// borrows nothing, so it can race the handler's work. The request must still be ended.
    ///
    /// **If dropped**, nothing changes.
    pub fn abandoned(&self) -> impl Future<Output = ()> + use<F> {
        let (link, slot, id) = (self.node().link.clone(), self.service.slot.clone(), self.id);
        let watch = move |cx: JobContext<'_>, _, answer| cx.watch(slot.index(), id, answer);
        async move {
            let (class, nothing) = (JobClass::Control, Payload::default());
            let _ = link.0.run(class, Duration::MAX, nothing, watch).await;
        }
    }

    /// Ends the request with a body of up to [`MAX_REPLY`] bytes. A `code` other than 0 is the
    /// handler's own error number.
    ///
    /// It does not wait: the server keeps the reply, and sends it again if need be. It fails, and so
    /// does the call, if the body is too long or the node has shut down. There is no second reply:
    ///
    /// ```compile_fail,E0382
    /// # fn f(request: ulnet_async::Request) {
    /// request.reply(0, b"once");
    /// request.reply(0, b"twice");
    /// # }
    /// ```
    #[inline(always)]
    pub fn reply(mut self, code: u32, body: &[u8]) -> Result<(), Error> {
        let (Service { node, slot }, id) = (&*self.service, self.id);
        let at_once = node.form.engine().and_then(|engine| {
            engine.with_node(|driver, node| {
                (driver.serving(slot.index())).reply_at_once(node, id, code, body)
            })
        });
        if at_once == Some(true) {
            self.is_answered = true;
            return Ok(());
        }
        self.reply_with_copy(code, body)
    }

    fn reply_with_copy(&mut self, code: u32, body: &[u8]) -> Result<(), Error> {
        self.check_reply(body)?;
        self.conclude(Response::Reply(code, body.into()))
    }

    fn check_reply(&mut self, body: &[u8]) -> Result<(), Error> {
        check_len(body, MAX_REPLY).inspect_err(|_| {
            let _ = self.conclude(Response::Fail("its handler's reply was longer than 64 MiB"));
        })
    }

    /// The same as [`reply`](Self::reply), but a long body is sent from where it is.
    pub fn reply_with_vec(mut self, code: u32, body: Vec<u8>) -> Result<(), Error> {
        self.check_reply(&body)?;
        self.conclude(Response::Reply(code, Body::from_vec(body)))
    }

    /// Turns away a request that its handler has not acted on. The call fails at once with
    /// [`ErrorKind::Busy`], or [`ErrorKind::Draining`] if the server is closed, and says that it
    /// [did not run](Error::did_not_run).
    pub fn busy(mut self) -> Result<(), Error> {
        self.conclude(Response::Busy)
    }

    fn conclude(&mut self, response: Response) -> Result<(), Error> {
        self.is_answered = true;
        let command = Command::Response(self.service.slot.index(), self.id, response);
        self.service.shared().post(command)
    }
}

impl<F: Form> Deref for Request<F> {
    type Target = ulnet_rpc::Request;

    fn deref(&self) -> &Self::Target {
        &self.request
    }
}

impl<F: Form> Drop for Request<F> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_answered {
            let _ = self.conclude(Response::Fail(if std::thread::panicking() {
                "its handler panicked"
            } else {
                "its handler gave no reply"
            }));
        }
    }
}

impl<F: Form> fmt::Debug for Request<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}
