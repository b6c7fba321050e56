use std::fmt;
use std::time::Duration;

use ulnet::{Error, Memory};
use ulnet_rpc::{Call, ClientOptions, Direction, MAX_BULK};

use super::{Service, body_of};
use crate::driver::Lane;
use crate::payload::Payload;
use crate::{AsyncNode, Bytes, Failed, Reply, Sink, Source};

/// Makes calls to any number of servers. Clones share its limits.
///
/// Calls are split, replayed and timed as by [`ulnet_rpc::Client`]. Where that refuses a call past
/// `max_queued`, this makes it wait. A call's `token` is not used.
///
/// **If a call is dropped**, it is cancelled, and the server is told. A message that is in transfer
/// runs to its end first. As after a failure, the server may have acted.
#[derive(Clone)]
pub struct Client {
    service: Service,
    timeout: Duration,
    places: usize,
}

impl Client {
    /// A client with the default options. **If dropped**, nothing is left.
    pub async fn new(node: &AsyncNode) -> Result<Self, Error> {
        Self::with_options(node, ClientOptions::new(1)).await
    }

    /// The same with `options`, whose `token_space` is not used.
    pub async fn with_options(node: &AsyncNode, options: ClientOptions) -> Result<Self, Error> {
        let own = node.clone();
        let adding = node.ask(move |turn| Ok(Service::new(own, turn.driver.add_client(options)?)));
        Ok(Self {
            service: adding.await?,
            timeout: options.timeout,
            places: (options.max_queued).saturating_add(options.max_rpcs_in_flight),
        })
    }

    /// The node that it calls through.
    pub fn node(&self) -> &AsyncNode {
        self.service.node()
    }

    /// Makes a call that has no bulk data. **If dropped**, it is [cancelled](Self).
    pub async fn call(&self, call: Call<'_>) -> Result<Reply, Error> {
        let (time, nothing) = (self.time_for(&call), Payload::default());
        Ok((self.submit::<Bytes>(call, time, Direction::Write, nothing)).await?)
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
        let payload = Payload::of(source, self.node(), MAX_BULK, &mut time).await?;
        (self.submit::<S>(call, time, Direction::Write, payload)).await
    }

    /// Makes a call whose server may fill `sink` from its start, up to [`MAX_BULK`] bytes.
    ///
    /// **If dropped**, it is [cancelled](Self).
    pub async fn read<S: Sink>(&self, call: Call<'_>, sink: S) -> Result<Reply<S>, Failed> {
        let (time, payload) = (self.time_for(&call), Payload::new(sink));
        self.submit::<S>(call, time, Direction::Read, payload).await
    }

    fn time_for(&self, call: &Call<'_>) -> Duration {
        call.time_allowed().unwrap_or(self.timeout)
    }

    async fn submit<S: Source>(
        &self,
        call: Call<'_>,
        time: Duration,
        direction: Direction,
        payload: Payload,
    ) -> Result<Reply<S::Spent>, Failed> {
        let (client, places) = (self.service.slot, self.places);
        let (call, body) = call.split_body();
        let (server, _) = call.target();
        let body = match body_of(body) {
            Ok(body) => body,
            Err(cause) => return Err(payload.fail(cause)),
        };
        let lane = Lane::Calls {
            client,
            server,
            places,
        };
        // A forgotten future's job can still be waiting after the last client has gone.
        let service = self.service.clone();
        let calling = (self.node()).run(lane, time, payload, move |turn, payload, answer| {
            let call = call.body(&body);
            turn.call(service.slot, (call, time), (direction, payload), answer);
            drop(service);
        });
        let done = calling.await?;
        let reply = |memory: Memory| {
            Ok(Reply {
                code: done.code,
                body: done.reply,
                moved: done.moved,
                memory: S::spent(memory)?,
            })
        };
        match done.status {
            Ok(()) => reply(done.memory),
            Err(cause) => Err(Failed::new(cause, done.memory)),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(self.node()).finish()
    }
}
