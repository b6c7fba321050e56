//! The load, on `ulnet-rpc`.

use std::time::{Duration, Instant};

use ulnet::{Memory, Node, ProcessId};
use ulnet_rpc::{Call, Client, ClientOptions, Server, Step};

use super::load::{Load, Meter, PORTAL};
use crate::Result;

pub fn serve(mut node: Node, load: &Load) -> Result<()> {
    let (mut server, mut sinks) = (Server::open(&mut node, PORTAL)?, Vec::<Memory>::new());
    while let Some(step) = server.wait(&mut node, Duration::MAX) {
        match step {
            Step::Request(request) if request.len == 0 => {
                server.reply(&mut node, request.id, 0, load.reply_to(&request.body))?;
            }
            Step::Request(request) => {
                let new = || node.buffer(request.len).map(Memory::from);
                let sink = sinks.pop().map_or_else(new, Ok)?;
                server.transfer(&mut node, request.id, sink)?;
            }
            Step::Moved(moved) => {
                moved.status?;
                sinks.push(moved.memory);
                server.reply(&mut node, moved.id, 0, &[])?;
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn call(mut node: Node, server: ProcessId, load: &Load, meter: &mut Meter) -> Result<()> {
    let mut options = ClientOptions::default();
    options.max_rpcs_in_flight = load.window;
    let (mut client, (body, bulk)) = (Client::new(options)?, load.lengths());
    let (body, mut started) = (vec![7; body], vec![Instant::now(); load.window]);
    let call = |slot: usize| Call::new(server, PORTAL).body(&body).token(slot as u64);
    for slot in 0..load.window {
        let source = (bulk > 0).then(|| node.buffer(bulk)).transpose()?;
        client.write(&mut node, call(slot), Vec::from_iter(source))?;
    }
    while let Some(done) = client.wait(&mut node, Duration::MAX) {
        done.status?;
        load.check(done.reply.len(), done.moved)?;
        let slot = done.token as usize;
        let Some(now) = meter.lap(started[slot]) else {
            continue;
        };
        started[slot] = now;
        if bulk == 0 {
            client.call(&mut node, call(slot))?;
        } else {
            client.write(&mut node, call(slot), done.memory)?;
        }
    }
    Ok(())
}
