use std::fmt;
use std::time::Duration;

use ulnet::Error;
use ulnet_rpc::{
    Body, Call, ClientOptions, ClientStats, Completion, Direction, MAX_BODY, MAX_BULK,
};

use super::{Service, check_len};
use crate::driver::{JobClass, JobContext};
use crate::local::DirectCall;
use crate::payload::{Payload, Purpose};
use crate::{AsyncNode, Bytes, Failed, Form, Reply, Sink, Source, Threaded};

/// Makes calls to any number of servers. Clones share its limits.
///
/// Calls wait their turn, are resent and are timed as by [`ulnet_rpc::Client`], so a handler runs at
/// most once for each. `max_queued` is not used: up to 262,144 calls of each kind may wait for one
/// server. Nor is a call's `token`.
///
/// **If a call is dropped**, it is cancelled, and the server is told. As after a failure, the server
/// may have acted.
#[derive(Clone)]
pub struct Client<F: Form = Threaded> {
    service: F::Counted<Service<F>>,
    timeout: Duration,
}

impl<F: Form> Client<F> {
    /// A client with the default options. **If dropped**, nothing is left.
    pub async fn new(node: &AsyncNode<F>) -> Result<Self, Error> {
        Self::with_options(node, ClientOptions::default()).await
    }

    /// The same with `options`, whose `token_space` is not used.
    pub async fn with_options(node: &AsyncNode<F>, options: ClientOptions) -> Result<Self, Error> {
        let adding = Service::start(node, move |cx| cx.driver.add_client(options));
        Ok(Self {
            service: adding.await?,
            timeout: options.timeout,
        })
    }

    /// The node that it calls through.
    pub fn node(&self) -> &AsyncNode<F> {
        &self.service.node
    }

    /// Makes a call that has no bulk data. **If dropped**, it is [cancelled](Self).
    pub async fn call(&self, call: Call<'_>) -> Result<Reply, Error> {
        let Service { node, slot } = &*self.service;
        let direct = DirectCall::start(&node.form, |driver, node| {
            driver.call(node, slot.index(), call)
        });
        let Some(started) = direct else {
            let (time, nothing) = (self.time_for(&call), (Direction::Write, Payload::default()));
            return Ok(self.enqueue::<Bytes>(call, time, nothing).await?);
        };
        let mut started = started?;
        (&started).await;
        let Some(done) = started.result() else {
            return Err(node.shared().cause());
        };
        Ok(reply_of::<Bytes>(done)?)
    }

    /// Makes a call whose server may take all of `source`, up to [`MAX_BULK`] bytes. With an empty
    /// one, as with an empty sink, the request has no `direction`.
    ///
    /// **If dropped**, it is [cancelled](Self).
    pub async fn write<S: Source>(
        &self,
        call: Call<'_>,
        source: S,
    ) -> Result<Reply<S::Spent>, Failed> {
        let mut time = self.time_for(&call);
        let purpose = (call.inherited_deadline()).map_or(Purpose::TopLevel, |_| Purpose::Request);
        let (shared, terms) = (self.service.shared(), (MAX_BULK, purpose));
        let payload = Payload::of(source, shared, terms, &mut time).await?;
        (self.submit::<S>(call, time, Direction::Write, payload)).await
    }

    /// Makes a call whose server may fill `sink` from its start, up to [`MAX_BULK`] bytes.
    ///
    /// **If dropped**, it is [cancelled](Self).
    pub async fn read<S: Sink>(&self, call: Call<'_>, sink: S) -> Result<Reply<S>, Failed> {
        let (time, payload) = (self.time_for(&call), Payload::new(sink));
        self.submit::<S>(call, time, Direction::Read, payload).await
    }

    /// Its counters. **If dropped**, nothing changes.
    pub async fn stats(&self) -> Result<ClientStats, Error> {
        let asking = (self.service).ask(|cx, slot| Ok(cx.driver.client(slot).stats()));
        asking.await
    }

    /// Changes [`ClientOptions::max_pages_per_rpc`] for the calls that start from now on, in every
    /// clone. **If dropped** after its first poll, it may still take effect.
    pub async fn set_max_pages_per_rpc(&self, pages: usize) -> Result<(), Error> {
        let set =
            move |cx: JobContext<'_>, slot| cx.driver.client(slot).set_max_pages_per_rpc(pages);
        self.service.ask(set).await
    }

    /// Changes [`ClientOptions::max_rpcs_in_flight`] in every clone. **If dropped** after its first
    /// poll, it may still take effect.
    pub async fn set_max_rpcs_in_flight(&self, rpcs: usize) -> Result<(), Error> {
        let setting = self.service.ask(move |cx, slot| {
            (cx.driver.client(slot)).set_max_rpcs_in_flight(cx.node, rpcs)?;
            cx.driver.deliver(cx.node, slot);
            Ok(())
        });
        setting.await
    }

    fn time_for(&self, call: &Call<'_>) -> Duration {
        let inherited = (call.inherited_deadline()).map(|at| self.node().shared().time_until(at));
        let times = call.time_allowed().into_iter().chain(inherited);
        times.min().unwrap_or(self.timeout)
    }

    async fn submit<S: Source>(
        &self,
        call: Call<'_>,
        time: Duration,
        direction: Direction,
        payload: Payload,
    ) -> Result<Reply<S::Spent>, Failed> {
        let (Service { node, slot }, mut bulk) = (&*self.service, Some((direction, payload)));
        let direct = DirectCall::start(&node.form, |driver, node| {
            let bulk = bulk.take().expect("it is started once");
            driver.call_with_bulk(node, (slot.index(), call.timeout(time)), bulk)
        });
        let Some(started) = direct else {
            let bulk = bulk.expect("it was not started");
            return self.enqueue::<S>(call, time, bulk).await;
        };
        let mut started = started?;
        (&started).await;
        let lost = || Failed::bare(node.shared().cause());
        reply_of::<S>(started.result().ok_or_else(lost)?)
    }

    /// Makes a call through the node's queue.
    async fn enqueue<S: Source>(
        &self,
        call: Call<'_>,
        time: Duration,
        (direction, payload): (Direction, Payload),
    ) -> Result<Reply<S::Spent>, Failed> {
        let (call, body) = call.split_body();
        if let Err(cause) = check_len(body, MAX_BODY) {
            return Err(payload.fail(cause.before_running()));
        }
        let (body, slot) = (Body::from(body), self.service.slot.clone());
        let start = move |cx: JobContext<'_>, payload, answer| {
            let call = (call.body(&body), time);
            cx.call(slot.index(), call, (direction, payload), answer);
        };
        let shared = self.service.shared();
        reply_of::<S>(shared.run(JobClass::Control, time, payload, start).await?)
    }
}

#[inline(always)]
fn reply_of<S: Source>(done: Completion) -> Result<Reply<S::Spent>, Failed> {
    match done.status {
        Ok(()) => Ok(Reply {
            memory: S::spent(done.memory)?,
            code: done.code,
            moved: done.moved,
            body: done.reply,
        }),
        Err(cause) => Err(Failed::new(cause, done.memory)),
    }
}

impl<F: Form> fmt::Debug for Client<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(self.node()).finish()
    }
}
