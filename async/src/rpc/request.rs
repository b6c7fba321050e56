use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use ulnet::{Error, ErrorKind, Memory};
use ulnet_rpc::{Body, Direction, MAX_REPLY};

use super::{Service, check_len};
use crate::driver::{Lane, Notice, Turn, Verdict};
use crate::payload::{Payload, Purpose};
use crate::{AsyncNode, Failed, Sink, Source};

/// One call, to be answered once. It dereferences to [what the client sent](ulnet_rpc::Request), so
/// it can be given to [`Call::on_behalf_of`](crate::Call::on_behalf_of).
///
/// **If dropped** without a reply, as in a panic, its call fails with [`ErrorKind::Remote`]. If
/// forgotten, it keeps its share of the server's limits, and its call times out.
#[must_use = "dropping it fails the call"]
pub struct Request {
    service: Service,
    request: ulnet_rpc::Request,
    is_answered: bool,
}

impl Request {
    pub(super) fn new(service: Service, request: ulnet_rpc::Request) -> Self {
        Self {
            service,
            request,
            is_answered: false,
        }
    }

    /// The node that it arrived at, which has the buffers for its data.
    pub fn node(&self) -> &AsyncNode {
        self.service.node()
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
        S::spent(
            self.transfer((Direction::Write, offset), payload, time)
                .await?,
        )
    }

    async fn push_at<S: Source>(
        &self,
        offset: Option<usize>,
        source: S,
    ) -> Result<S::Spent, Failed> {
        let mut time = self.timeout.min(self.node().shared().timeout());
        let terms = (self.len, Purpose::Request);
        let payload = Payload::of(source, self.node(), terms, &mut time).await?;
        S::spent(
            self.transfer((Direction::Read, offset), payload, time)
                .await?,
        )
    }

    async fn transfer(
        &self,
        (direction, offset): (Direction, Option<usize>),
        payload: Payload,
        time: Duration,
    ) -> Result<Memory, Failed> {
        if self.direction != Some(direction) {
            let text = match direction {
                Direction::Write => "the request is no write, so it has nothing to pull",
                Direction::Read => "the request is no read, so it takes no push",
            };
            return Err(payload.fail(Error::new(ErrorKind::InvalidInput, text)));
        }
        if direction == Direction::Read && payload.is_empty() {
            let (memory, loan) = payload.lend();
            return Ok(loan.end(memory));
        }
        let (service, id) = (self.service.clone(), self.id);
        let moving = (self.node()).run(
            Lane::Control,
            time,
            payload,
            move |turn, payload, answer| {
                turn.transfer((service.slot, id, offset), payload, answer);
                drop(service);
            },
        );
        moving.await
    }

    /// Whether the client still waits for the reply: worth asking before slow work. That ends when
    /// it cancels, when its time is up, and [soon after it has gone](ulnet_rpc::Server::is_awaited).
    ///
    /// **If dropped**, nothing changes.
    pub async fn is_awaited(&self) -> bool {
        let id = self.id;
        let asking = (self.service).ask(move |mut turn, slot| Ok(turn.server(slot).is_awaited(id)));
        asking.await.unwrap_or(false)
    }

    /// Resolves when the request is no longer [awaited](Self::is_awaited), which includes its end. It
    /// borrows nothing, so it can race the handler's work. The request must still be ended.
    ///
    /// **If dropped**, nothing changes.
    pub fn abandoned(&self) -> impl Future<Output = ()> + use<> {
        let (service, id) = (self.service.clone(), self.id);
        async move {
            let (own, nothing) = (service.clone(), Payload::default());
            let watch = move |turn: Turn<'_>, _, answer| {
                turn.watch(own.slot, id, answer);
                drop(own);
            };
            let _ = (service
                .node()
                .run(Lane::Control, Duration::MAX, nothing, watch))
            .await;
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
    pub fn reply(mut self, code: u32, body: &[u8]) -> Result<(), Error> {
        check_len(body, MAX_REPLY)?;
        self.conclude(Verdict::Reply(code, body.into()))
    }

    /// The same as [`reply`](Self::reply), but a long body is sent from where it is.
    pub fn reply_with_vec(mut self, code: u32, body: Vec<u8>) -> Result<(), Error> {
        check_len(&body, MAX_REPLY)?;
        self.conclude(Verdict::Reply(code, Body::from_vec(body)))
    }

    /// Turns away a request that its handler has not acted on. The call fails at once with
    /// [`ErrorKind::Busy`], or [`ErrorKind::Draining`] if the server is closed, and says that it
    /// [did not run](Error::did_not_run).
    pub fn busy(mut self) -> Result<(), Error> {
        self.conclude(Verdict::Busy)
    }

    fn conclude(&mut self, verdict: Verdict) -> Result<(), Error> {
        self.is_answered = true;
        (self.node()).post(Notice::Verdict(self.service.slot, self.id, verdict))
    }
}

impl Deref for Request {
    type Target = ulnet_rpc::Request;

    fn deref(&self) -> &Self::Target {
        &self.request
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if !self.is_answered {
            let _ = self.conclude(Verdict::Fail(match std::thread::panicking() {
                true => "its handler panicked",
                false => "its handler gave no reply",
            }));
        }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}
