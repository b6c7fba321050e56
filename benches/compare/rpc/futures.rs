//! The load, on `ulnet-async`.

use std::cell::RefCell;
use std::time::Instant;

use futures_util::stream::{FuturesUnordered, TryStreamExt};
use ulnet::{Memory, Node, ProcessId};
use ulnet_async::{AsyncNode, Call, Client, ClientOptions, Request, Server};

use super::load::{Load, Meter, PORTAL};
use crate::Result;

pub async fn serve(node: Node, load: &Load) -> Result<()> {
    let (node, sinks) = (AsyncNode::spawn(node)?, RefCell::new(Vec::new()));
    let handle = async |mut request: Request| {
        if request.len > 0 {
            let spare = sinks.borrow_mut().pop();
            let sink = match spare {
                Some(sink) => sink,
                None => node.buffer(request.len).await?,
            };
            let sink = request.pull(sink).await?;
            sinks.borrow_mut().push(sink);
        }
        let body = request.body.clone();
        request.reply(0, load.reply_to(&body))
    };
    Server::open(&node, PORTAL).await?.serve(handle).await;
    Err("the node has stopped".into())
}

pub async fn call(node: Node, server: ProcessId, load: &Load, meter: &mut Meter) -> Result<()> {
    let (node, mut options) = (AsyncNode::spawn(node)?, ClientOptions::default());
    options.max_rpcs_in_flight = load.window;
    let (client, (body, bulk)) = (Client::with_options(&node, options).await?, load.lengths());
    let (body, meter) = (vec![7; body], RefCell::new(meter));
    let call = Call::new(server, PORTAL).body(&body);
    let keep_calling = async || {
        let mut source = match bulk {
            0 => Memory::default(),
            len => node.buffer(len).await?.into(),
        };
        let mut next = Some(Instant::now());
        while let Some(started) = next {
            let reply = client.write(call, source).await?;
            load.check(reply.body.len(), reply.moved)?;
            (source, next) = (reply.memory, meter.borrow_mut().lap(started));
        }
        Ok(())
    };
    let callers = FuturesUnordered::from_iter((0..load.window).map(|_| keep_calling()));
    callers.try_collect().await
}
