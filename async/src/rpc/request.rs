use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use ulnet::{Error, ErrorKind, Memory};
use ulnet_rpc::Direction;

use super::{Service, body_of};
use crate::driver::{Lane, Notice, Verdict};
use crate::payload::Payload;
use crate::{AsyncNode, Failed, Sink, Source};

/// One RPC, to be answered once. It dereferences to [what the client sent](ulnet_rpc::Request).
///
/// A long call arrives as several, each with the call's `body` and its own `offset` and `len`. One
/// can arrive again after it has ended: see [`ulnet_rpc::Client`].
///
/// **If dropped** without a reply, as in a panic, its call fails with [`ErrorKind::Remote`], and is
/// not replayed. If forgotten, it keeps its share of the server's limits, and its call times out.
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

    /// Takes a write's data, once. `sink` is as long as the request's `len`.
    ///
    /// If the transfer fails, the request has ended: the client is told, and may replay it. **If
    /// dropped**, a transfer that has begun runs to its end, and a reply waits for that.
    pub async fn pull<S: Sink>(&mut self, sink: S) -> Result<S, Failed> {
        let (payload, time) = (Payload::new(sink), self.timeout);
        S::spent(self.transfer(Direction::Write, payload, time).await?)
    }

    /// Sends a read's data, once. A `source` that is shorter than `len` makes a short read, and so
    /// does a reply without a push.
    ///
    /// A failure and a drop are as for [`pull`](Self::pull).
    pub async fn push<S: Source>(&mut self, source: S) -> Result<S::Spent, Failed> {
        let mut time = self.timeout.min(self.node().shared().timeout());
        let payload = Payload::of(source, self.node(), self.len, &mut time).await?;
        S::spent(self.transfer(Direction::Read, payload, time).await?)
    }

    async fn transfer(
        &mut self,
        direction: Direction,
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
                turn.transfer((service.slot, id), payload, answer);
                drop(service);
            },
        );
        moving.await
    }

    /// Whether the client has not said that it gave up: worth asking before slow work.
    ///
    /// **If dropped**, nothing changes.
    pub async fn is_awaited(&self) -> bool {
        let (service, id) = (self.service.clone(), self.id);
        let asking = self.node().ask(move |mut turn| {
            let service = service;
            Ok(turn.server(service.slot).is_awaited(id))
        });
        asking.await.unwrap_or(false)
    }

    /// Ends the request with a body of up to [`MAX_BODY`](crate::MAX_BODY) bytes. A `code` other
    /// than 0 is the handler's own error number, and stops the call.
    ///
    /// It does not wait, since nothing tells whether a reply arrived. It fails, and so does the
    /// call, if the body is too long or the node has shut down. There is no second reply:
    ///
    /// ```compile_fail,E0382
    /// # fn f(request: ulnet_async::Request) {
    /// request.reply(0, b"once");
    /// request.reply(0, b"twice");
    /// # }
    /// ```
    pub fn reply(mut self, code: u32, body: &[u8]) -> Result<(), Error> {
        self.conclude(Verdict::Reply(code, body_of(body)?))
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
