//! A server that keeps one object in memory, and a client that writes it and reads it back.
//!
//!     cargo run -p ulnet-rpc --example store

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use ulnet::{Error, Node};
use ulnet_rpc::{Call, Client, ClientOptions, Completion, Direction, Server, ServerOptions, Step};

const PORTAL: u32 = 28;

fn main() -> Result<(), Error> {
    let mut far = Node::builder().build()?;
    let server = Server::open(&mut far, ServerOptions::new(1, PORTAL))?;
    let call = Call::new(far.id(), PORTAL);
    thread::spawn(move || serve(far, server).expect("the server failed"));

    let mut node = Node::builder().build()?;
    let mut client = Client::new(ClientOptions::new(1))?;
    let mut data = node.buffer(10_000_000)?;
    data.fill(7);
    client.write(&mut node, call, data)?;
    let written = finish(&mut node, &mut client);
    written.status?;
    println!(
        "wrote {} bytes in {} RPCs",
        written.moved,
        client.stats().rpcs
    );

    let sink = node.buffer(16 << 20)?;
    client.read(&mut node, call, sink)?;
    let read = finish(&mut node, &mut client);
    read.status?;
    assert!(
        read.memory.buffers()[0][..read.moved]
            .iter()
            .all(|&byte| byte == 7)
    );
    println!("read {} bytes back", read.moved);
    Ok(())
}

fn finish(node: &mut Node, client: &mut Client) -> Completion {
    loop {
        if let Some(done) = client.next_completion() {
            return done;
        }
        if let Some(event) = node.wait(Duration::MAX) {
            client.handle(node, event);
        }
    }
}

fn serve(mut node: Node, mut server: Server) -> Result<(), Error> {
    let (mut object, mut writes) = (Vec::new(), HashMap::new());
    while let Some(event) = node.wait(Duration::MAX) {
        server.handle(&mut node, event);
        while let Some(step) = server.next_step() {
            match step {
                Step::Request(request) if request.direction == Some(Direction::Write) => {
                    let sink = node.buffer(request.len)?;
                    server.transfer(&mut node, request.id, sink)?;
                    writes.insert(request.id, request.offset..request.offset + request.len);
                }
                Step::Request(request) => {
                    let rest = object.get(request.offset..).unwrap_or_default();
                    match request.len.min(rest.len()) {
                        0 => server.reply(&mut node, request.id, 0, &[])?,
                        len => {
                            let mut source = node.buffer(len)?;
                            source.copy_from_slice(&rest[..len]);
                            server.transfer(&mut node, request.id, source)?;
                        }
                    }
                }
                // The client has been told, and decides whether to try again.
                Step::Moved(moved) if moved.status.is_err() => _ = writes.remove(&moved.id),
                Step::Moved(moved) => {
                    if let Some(range) = writes.remove(&moved.id) {
                        object.resize(object.len().max(range.end), 0);
                        object[range].copy_from_slice(&moved.memory.buffers()[0]);
                    }
                    server.reply(&mut node, moved.id, 0, &[])?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}
