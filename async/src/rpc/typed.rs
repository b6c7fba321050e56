//! Calls and replies of typed [`Method`]s.

use serde::Serialize;
use serde::de::DeserializeOwned;
use ulnet::{Error, Memory};
use ulnet_rpc::{Body, Call, Method, Refusal};

use super::{Client, Request};
use crate::memory::sealed::Given;
use crate::{Failed, Form, Reply, Sink, Source};

/// With the feature `serde`. The arguments take the place of the call's body, and a reply that is no
/// value fails [as it is decoded](Method::decode_reply).
impl<F: Form> Client<F> {
    /// Calls a method. **If dropped**, the call is [cancelled](Self).
    pub async fn invoke<A: Serialize, R: DeserializeOwned>(
        &self,
        call: Call<'_>,
        method: Method<A, R>,
        arguments: &A,
    ) -> Result<R, Error> {
        let body = method.encode_arguments(arguments)?;
        let reply = self.call(call.body(&body)).await?;
        method.decode_reply(reply.code, &reply.body)
    }

    /// The same as a [`write`](Self::write) of `source`.
    pub async fn invoke_write<A: Serialize, R: DeserializeOwned, S: Source>(
        &self,
        call: Call<'_>,
        method: Method<A, R>,
        arguments: &A,
        source: S,
    ) -> Result<(R, Reply<S::Spent>), Failed> {
        let reply = match (method.encode_arguments(arguments), source.give()) {
            (Ok(body), Given::Memory(memory)) => self.write(call.body(&body), memory).await?,
            (Ok(body), Given::Bytes(bytes)) => {
                let reply = self.write(call.body(&body), bytes).await?;
                with_memory(reply, |()| Ok(Memory::default()))?
            }
            (Err(cause), Given::Memory(memory)) => return Err(Failed::new(cause, memory)),
            (Err(cause), Given::Bytes(_)) => return Err(Failed::bare(cause)),
        };
        decoded::<_, _, S>(method, reply)
    }

    /// The same as a [`read`](Self::read) into `sink`.
    pub async fn invoke_read<A: Serialize, R: DeserializeOwned, S: Sink>(
        &self,
        call: Call<'_>,
        method: Method<A, R>,
        arguments: &A,
        sink: S,
    ) -> Result<(R, Reply<S>), Failed> {
        let memory: Memory = sink.into();
        match method.encode_arguments(arguments) {
            Ok(body) => decoded::<_, _, S>(method, self.read(call.body(&body), memory).await?),
            Err(cause) => Err(Failed::new(cause, memory)),
        }
    }
}

/// With the feature `serde`.
impl<F: Form> Request<F> {
    /// Ends the request with an [encoded reply](Method::encode_reply) or a refusal. It fails as
    /// [`reply`](Self::reply) does.
    pub fn reply_typed(self, outcome: Result<Body, Refusal>) -> Result<(), Error> {
        self.reply_with_vec(0, outcome.unwrap_or_else(Body::from).into_vec())
    }
}

/// The memory comes back either way.
fn decoded<A, R: DeserializeOwned, S: Source>(
    method: Method<A, R>,
    reply: Reply<Memory>,
) -> Result<(R, Reply<S::Spent>), Failed> {
    match method.decode_reply(reply.code, &reply.body) {
        Ok(value) => Ok((value, with_memory(reply, S::spent)?)),
        Err(cause) => Err(Failed::new(cause, reply.memory)),
    }
}

fn with_memory<M, N>(
    reply: Reply<M>,
    convert: impl FnOnce(M) -> Result<N, Failed>,
) -> Result<Reply<N>, Failed> {
    Ok(Reply {
        code: reply.code,
        body: reply.body,
        moved: reply.moved,
        memory: convert(reply.memory)?,
    })
}
