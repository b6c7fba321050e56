//! Typed methods, between a client and a server on one node.

use serde::{Deserialize, Serialize, Serializer};
use ulnet::{Error, ErrorKind, Node};
use ulnet_rpc::{
    Body, Call, Client, ClientOptions, Completion, MAX_BODY, MAX_REPLY, Method, Refusal, Request,
    Server, Step, is_permanent,
};
use ulnet_testkit::eventually;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Repeat {
    text: String,
    times: usize,
}

const REPEAT: Method<Repeat, String> = Method::new("repeat");
const LENGTH: Method<String, usize> = Method::new("length");

fn handle(request: &Request) -> Result<Body, Refusal> {
    if let Some(Repeat { text, times }) = request.arguments(REPEAT)? {
        return Ok(REPEAT.encode_reply(&text.repeat(times)));
    }
    if let Some(text) = request.arguments(LENGTH)? {
        return Ok(LENGTH.encode_reply(&text.len()));
    }
    Err(request.unknown_method())
}

struct Rig {
    node: Node,
    client: Client,
    server: Server,
    call: Call<'static>,
}

impl Rig {
    fn new() -> Self {
        let mut node = Node::builder().build().unwrap();
        Self {
            client: Client::new(ClientOptions::default()).unwrap(),
            server: Server::open(&mut node, 28).unwrap(),
            call: Call::new(node.id(), 28),
            node,
        }
    }

    fn step(&mut self) -> Step {
        eventually(|| {
            assert!(self.client.poll(&mut self.node).is_none());
            self.server.poll(&mut self.node)
        })
    }

    fn completion(&mut self) -> Completion {
        eventually(|| {
            if let Some(Step::Request(request)) = self.server.poll(&mut self.node) {
                (self
                    .server
                    .reply_typed(&mut self.node, request.id, handle(&request)))
                .unwrap();
            }
            self.client.poll(&mut self.node)
        })
    }

    fn send(&mut self, body: &[u8]) -> Completion {
        self.client
            .call(&mut self.node, self.call.body(body))
            .unwrap();
        self.completion()
    }

    fn invoke<A: Serialize, R>(&mut self, method: Method<A, R>, arguments: A) -> Result<R, Error>
    where
        R: serde::de::DeserializeOwned,
    {
        self.send(&method.encode_arguments(&arguments)?)
            .value(method)
    }
}

#[track_caller]
fn check(error: Error, (kind, did_not_run): (ErrorKind, bool), words: &str) {
    let is_right = error.kind() == kind && error.did_not_run() == did_not_run;
    assert!(is_right && error.to_string().contains(words), "{error:?}");
}

const REFUSED: (ErrorKind, bool) = (ErrorKind::Rejected, true);

fn repeat(text: &str, times: usize) -> Repeat {
    let text = text.into();
    Repeat { text, times }
}

#[test]
fn values_go_and_come_back_however_long_the_reply() {
    let mut rig = Rig::new();
    assert_eq!(rig.invoke(LENGTH, "four".into()).unwrap(), 4);
    for times in [0, 2, 500_000] {
        assert!(rig.invoke(REPEAT, repeat("ab", times)).unwrap() == "ab".repeat(times));
    }
}

#[test]
fn bulk_data_goes_beside_the_arguments() {
    const COUNT: Method<u8, usize> = Method::new("count");
    let mut rig = Rig::new();
    let mut data = rig.node.buffer(100_000).unwrap();
    data[..321].fill(7);
    let body = COUNT.encode_arguments(&7).unwrap();
    rig.client
        .write(&mut rig.node, rig.call.body(&body), data)
        .unwrap();
    let Step::Request(request) = rig.step() else {
        panic!("no request")
    };
    let sink = rig.node.buffer(request.len).unwrap();
    rig.server
        .transfer(&mut rig.node, request.id, sink)
        .unwrap();
    let Step::Moved(moved) = rig.step() else {
        panic!("no transfer")
    };
    let wanted = request.arguments(COUNT).unwrap().unwrap();
    let count = moved.memory.buffers()[0]
        .iter()
        .filter(|&&byte| byte == wanted)
        .count();
    let reply = Ok(COUNT.encode_reply(&count));
    rig.server
        .reply_typed(&mut rig.node, request.id, reply)
        .unwrap();
    let done = rig.completion();
    assert_eq!((done.value(COUNT).unwrap(), done.moved), (321, 100_000));
}

#[test]
fn an_unknown_method_and_other_arguments_are_refused() {
    let mut rig = Rig::new();
    let unknown = rig.invoke(Method::<(), ()>::new("len"), ()).unwrap_err();
    assert!(is_permanent(&unknown));
    check(unknown, REFUSED, "the server has no method \"len\"");
    let unnamed = rig.send(&[]).value(LENGTH);
    check(unnamed.unwrap_err(), REFUSED, "names no method");
    let fewer = rig.invoke(Method::<String, String>::new("repeat"), "text".into());
    check(fewer.unwrap_err(), REFUSED, "its arguments do not decode");
    let more = rig.invoke(Method::<_, usize>::new("length"), ("text", 1u8, 2u8));
    check(more.unwrap_err(), REFUSED, "2 bytes are left over");
}

#[test]
fn arguments_may_fill_a_body_and_no_more() {
    let mut rig = Rig::new();
    // The name and the two lengths.
    let most = MAX_BODY - 9;
    assert_eq!(rig.invoke(LENGTH, "x".repeat(most)).unwrap(), most);
    let long = rig.invoke(LENGTH, "x".repeat(most + 1)).unwrap_err();
    check(
        long,
        (ErrorKind::InvalidInput, true),
        "3585 bytes, and at most 3584",
    );
}

#[test]
fn a_reply_that_is_not_the_methods_value_is_an_error_of_a_call_that_ran() {
    let (protocol, remote) = ((ErrorKind::Protocol, false), (ErrorKind::Remote, false));
    let mut rig = Rig::new();
    let other_type = rig.invoke(Method::<_, ()>::new("length"), "text");
    check(other_type.unwrap_err(), protocol, "1 bytes are left over");
    let other_method = rig.send(&LENGTH.encode_arguments(&String::new()).unwrap());
    check(
        other_method.value(REPEAT).unwrap_err(),
        protocol,
        "that of \"length\"",
    );
    check(
        LENGTH.decode_reply(0, b"pong").unwrap_err(),
        protocol,
        "no typed method's",
    );
    check(LENGTH.decode_reply(5, b"").unwrap_err(), remote, "code 5");
    let long = rig.invoke(REPEAT, repeat("x", MAX_REPLY));
    check(
        long.map(drop).unwrap_err(),
        remote,
        "its reply could not be sent",
    );
}

#[test]
fn a_value_that_cannot_be_encoded_is_an_error() {
    #[derive(Debug, Deserialize)]
    struct Stubborn;
    impl Serialize for Stubborn {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("no"))
        }
    }
    let method = Method::<Stubborn, Stubborn>::new("stubborn");
    let unsent = method.encode_arguments(&Stubborn).unwrap_err();
    check(
        unsent,
        (ErrorKind::InvalidInput, true),
        "\"stubborn\" cannot be sent",
    );
    let unanswered = method.decode_reply(0, &method.encode_reply(&Stubborn));
    check(
        unanswered.unwrap_err(),
        (ErrorKind::Remote, false),
        "could not be sent",
    );
}

#[test]
fn damaged_arguments_always_get_an_answer() {
    let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
    let mut refused = 0;
    for _ in 0..500 {
        let mut body = LENGTH.encode_arguments(&"ünï".into()).unwrap().into_vec();
        let place = random.usize(..body.len());
        let end = random.usize(place..=body.len());
        body.splice(place..end, vec![random.u8(..); random.usize(..12)]);
        if let Err(error) = rig.send(&body).value(LENGTH) {
            check(error, REFUSED, "was refused");
            refused += 1;
        }
    }
    assert!(refused > 400, "{refused}");
}
