//! The load, on `ulnet-async`, with either form of node.

use std::cell::RefCell;
use std::time::Instant;

use futures_util::future::try_join_all;
use ulnet::ProcessId;
use ulnet_async::{AsyncNode, Call, Client, ClientOptions, Form, Request, Server};

use super::load::{Load, Meter, PORTAL};
use crate::Result;

pub async fn serve<F: Form>(node: AsyncNode<F>, load: &Load) -> Result<()> {
    let sinks = RefCell::new(Vec::new());
    let handle = async |mut request: Request<F>| {
        if request.len > 0 {
            let spare = sinks.borrow_mut().pop();
            let sink = match spare {
                Some(sink) => sink,
                None => node.buffer(request.len).await?,
            };
            let sink = request.pull(sink).await?;
            sinks.borrow_mut().push(sink);
        }
        if !load.echo {
            return request.reply(0, &[]);
        }
        let body = request.body.clone();
        request.reply(0, &body)
    };
    Server::open(&node, PORTAL).await?.serve(handle).await;
    Err("the node has stopped".into())
}

pub async fn call<F: Form>(
    node: AsyncNode<F>,
    server: ProcessId,
    load: &Load,
    meter: &mut Meter,
) -> Result<()> {
    let mut options = ClientOptions::default();
    options.max_rpcs_in_flight = load.window;
    let (client, (body, bulk)) = (Client::with_options(&node, options).await?, load.lengths());
    let (body, meter) = (vec![7; body], RefCell::new(meter));
    let call = Call::new(server, PORTAL).body(&body);
    let keep_calling = async || {
        let mut next = Some(Instant::now());
        if bulk == 0 {
            while let Some(started) = next {
                let reply = client.call(call).await?;
                load.check(reply.body.len(), reply.moved)?;
                next = meter.borrow_mut().lap(started);
            }
            return Ok(());
        }
        let mut source = node.buffer(bulk).await?;
        while let Some(started) = next {
            let reply = client.write(call, source).await?;
            load.check(reply.body.len(), reply.moved)?;
            (source, next) = (reply.memory, meter.borrow_mut().lap(started));
        }
        Ok(())
    };
    try_join_all((0..load.window).map(|_| keep_calling()))
        .await
        .map(drop)
}
