//! A table of scores, served through typed methods.
//!
//!     cargo run -p ulnet-rpc --features serde --example typed

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulnet::{Error, Node};
use ulnet_rpc::{Body, Call, Client, ClientOptions, Method, Refusal, Request, Server, Step};

const PORTAL: u32 = 28;

#[derive(Serialize, Deserialize)]
struct Award {
    player: String,
    points: u32,
}

type Scores = BTreeMap<String, u32>;

/// Replies with the player's new score, or why there is none.
const AWARD: Method<Award, Result<u32, String>> = Method::new("award");
const SCORES: Method<(), Scores> = Method::new("scores");

fn handle(scores: &mut Scores, request: &Request) -> Result<Body, Refusal> {
    if let Some(Award { player, points }) = request.arguments(AWARD)? {
        let score = scores.entry(player).or_default();
        let sum = score.checked_add(points).inspect(|&sum| *score = sum);
        return Ok(AWARD.encode_reply(&sum.ok_or("the score is too high".into())));
    }
    if let Some(()) = request.arguments(SCORES)? {
        return Ok(SCORES.encode_reply(scores));
    }
    Err(request.unknown_method())
}

fn serve(mut node: Node, mut server: Server) -> Result<(), Error> {
    let mut scores = Scores::new();
    while let Some(Step::Request(request)) = server.wait(&mut node, Duration::MAX) {
        server.reply_typed(&mut node, request.id, handle(&mut scores, &request))?;
    }
    Ok(())
}

fn main() -> Result<(), Error> {
    let mut far = Node::builder().build()?;
    let server = Server::open(&mut far, PORTAL)?;
    let call = Call::new(far.id(), PORTAL);
    std::thread::spawn(move || serve(far, server).expect("the server failed"));

    let mut node = Node::builder().build()?;
    let mut client = Client::new(ClientOptions::default())?;
    let mut ask = |body: Body| {
        client.call(&mut node, call.body(&body))?;
        let done = client.wait(&mut node, Duration::MAX);
        Ok::<_, Error>(done.expect("a call is in progress"))
    };
    for points in [3, 4, u32::MAX] {
        let player = "Ada".into();
        let done = ask(AWARD.encode_arguments(&Award { player, points })?)?;
        println!("{points} more: {:?}", done.value(AWARD)?);
    }
    println!("{:?}", ask(SCORES.encode_arguments(&())?)?.value(SCORES)?);
    Ok(())
}
