//! Methods whose arguments and replies are values, encoded with `postcard`.
//!
//! A request's body is the method's name and then its arguments. A reply's is a [`Heading`] and then,
//! if the handler has one, its value.

use std::fmt;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ulnet::{Error, ErrorKind, Node};

use crate::error::invalid;
use crate::{Body, Completion, MAX_BODY, MAX_REPLY, Request, RequestId, Server};

/// A method that takes an `A` and replies with an `R`. Declare it once, for its callers and its handler.
///
/// ```
/// use std::time::Duration;
/// use ulnet::Node;
/// use ulnet_rpc::{Body, Call, Client, ClientOptions, Method, Refusal, Request, Server, Step};
///
/// const ADD: Method<(u32, u32), u64> = Method::new("add");
///
/// fn handle(request: &Request) -> Result<Body, Refusal> {
///     if let Some((a, b)) = request.arguments(ADD)? {
///         return Ok(ADD.encode_reply(&(u64::from(a) + u64::from(b))));
///     }
///     Err(request.unknown_method())
/// }
///
/// # fn main() -> Result<(), ulnet::Error> {
/// let mut far = Node::builder().build()?;
/// let mut server = Server::open(&mut far, 28)?;
/// let call = Call::new(far.id(), 28);
/// std::thread::spawn(move || {
///     while let Some(Step::Request(request)) = server.wait(&mut far, Duration::MAX) {
///         server.reply_typed(&mut far, request.id, handle(&request)).unwrap();
///     }
/// });
///
/// let mut node = Node::builder().build()?;
/// let mut client = Client::new(ClientOptions::default())?;
/// client.call(&mut node, call.body(&ADD.encode_arguments(&(2, 3))?))?;
/// assert_eq!(client.wait(&mut node, Duration::MAX).unwrap().value(ADD)?, 5);
/// # Ok(())
/// # }
/// ```
///
/// Arguments of another type do not compile:
///
/// ```compile_fail,E0308
/// # const ADD: ulnet_rpc::Method<(u32, u32), u64> = ulnet_rpc::Method::new("add");
/// ADD.encode_arguments(&"two and three");
/// ```
///
/// The encoding has no field names or types. So a method whose types change needs a new name, and
/// serde's `flatten`, `untagged` and `skip_serializing_if` do not work.
pub struct Method<A, R> {
    name: &'static str,
    types: PhantomData<fn(A) -> R>,
}

/// Why a handler did not act on a request: its method is unknown, or its arguments do not decode.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

#[derive(Serialize, Deserialize)]
enum Heading<'a> {
    /// Of the method with this name.
    Value(&'a str),
    Refused(&'a str),
    Unencodable(&'a str),
}

impl<A, R> Method<A, R> {
    /// The name goes with each request and reply, and must differ from those of the portal's other
    /// methods.
    pub const fn new(name: &'static str) -> Self {
        let types = PhantomData;
        Self { name, types }
    }

    /// The [body](crate::Call::body) of a call. It fails if that would be over [`MAX_BODY`] bytes.
    pub fn encode_arguments(self, arguments: &A) -> Result<Body, Error>
    where
        A: Serialize,
    {
        encode(&(self.name, arguments), MAX_BODY).map_err(|why| {
            let text = format_args!("the arguments of {self:?} cannot be sent: {why}");
            invalid(text).before_running()
        })
    }

    /// The body of a reply. If the value cannot be encoded, or is over [`MAX_REPLY`] bytes, the body
    /// tells the caller that.
    pub fn encode_reply(self, value: &R) -> Body
    where
        R: Serialize,
    {
        encode(&(Heading::Value(self.name), value), MAX_REPLY)
            .unwrap_or_else(|why| Heading::Unencodable(&why).alone())
    }

    /// The value in a reply with this code and body.
    ///
    /// A [`Refusal`] is an [`ErrorKind::Rejected`] that [did not run](Error::did_not_run). A reply that
    /// is not this method's is an [`ErrorKind::Protocol`].
    pub fn decode_reply(self, code: u32, body: &[u8]) -> Result<R, Error>
    where
        R: DeserializeOwned,
    {
        let failure = |kind, what: fmt::Arguments<'_>| {
            Error::new(kind, format_args!("the call of {self:?} {what}"))
        };
        let unreadable = |why: &str| {
            let what = format_args!("has a reply that does not decode: {why}");
            failure(ErrorKind::Protocol, what)
        };
        match postcard::take_from_bytes(body) {
            _ if code != 0 => Err(failure(
                ErrorKind::Remote,
                format_args!("failed with its handler's code {code}"),
            )),
            Ok((Heading::Value(name), value)) if name == self.name => {
                decode(value).map_err(|why| unreadable(&why))
            }
            Ok((Heading::Value(name), _)) => Err(unreadable(&format!("it is that of {name:?}"))),
            Ok((Heading::Refused(why), _)) => Err(failure(
                ErrorKind::Rejected,
                format_args!("was refused: {why}; it did not run"),
            )
            .before_running()),
            Ok((Heading::Unencodable(why), _)) => Err(failure(
                ErrorKind::Remote,
                format_args!("ran, but its reply could not be sent: {why}"),
            )),
            Err(_) => Err(unreadable("it is no typed method's")),
        }
    }
}

impl Request {
    /// The arguments, or `None` if the request is not for `method`.
    pub fn arguments<A: DeserializeOwned, R>(
        &self,
        method: Method<A, R>,
    ) -> Result<Option<A>, Refusal> {
        let named = self.split_name().filter(|(name, _)| *name == method.name);
        (named.map(|(_, arguments)| decode(arguments)).transpose())
            .map_err(|why| Refusal(format!("its arguments do not decode: {why}")))
    }

    /// The answer to a request that is for none of the handler's methods.
    pub fn unknown_method(&self) -> Refusal {
        Refusal(match self.split_name() {
            Some((name, _)) => format!("the server has no method {name:?}"),
            None => "the request names no method".into(),
        })
    }

    fn split_name(&self) -> Option<(&str, &[u8])> {
        postcard::take_from_bytes(&self.body).ok()
    }
}

impl Server {
    /// Ends a request with an [encoded reply](Method::encode_reply) or a refusal. It fails as
    /// [`reply`](Self::reply) does.
    pub fn reply_typed(
        &mut self,
        node: &mut Node,
        id: RequestId,
        outcome: Result<Body, Refusal>,
    ) -> Result<(), Error> {
        self.reply_with_vec(node, id, 0, outcome.unwrap_or_else(Body::from).into_vec())
    }
}

impl Completion {
    /// The [value](Method::decode_reply) that the handler replied with, or why there is none.
    pub fn value<A, R: DeserializeOwned>(&self, method: Method<A, R>) -> Result<R, Error> {
        self.status.clone()?;
        method.decode_reply(self.code, &self.reply)
    }
}

/// The body of the reply that tells the caller.
impl From<Refusal> for Body {
    fn from(refusal: Refusal) -> Self {
        Heading::Refused(&refusal.0).alone()
    }
}

impl Heading<'_> {
    fn alone(&self) -> Body {
        Body::from_vec(postcard::to_stdvec(self).expect("a text can be encoded"))
    }
}

fn encode(value: &impl Serialize, limit: usize) -> Result<Body, String> {
    let bytes = postcard::to_stdvec(value).map_err(|cause| cause.to_string())?;
    if bytes.len() > limit {
        let len = bytes.len();
        return Err(format!(
            "the body would have {len} bytes, and at most {limit} fit"
        ));
    }
    Ok(Body::from_vec(bytes))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let why = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => return Ok(value),
        Ok((_, rest)) => format!("{} bytes are left over", rest.len()),
        Err(cause) => cause.to_string(),
    };
    Err(format!("{why}; do both sides declare the same types?"))
}

// By hand, since deriving would ask the same of `A` and `R`.
impl<A, R> Copy for Method<A, R> {}
impl<A, R> Clone for Method<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> fmt::Debug for Method<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
