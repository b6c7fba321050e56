//! A server that keeps one object in memory, and a client that writes it and reads it back.
//!
//!     cargo run -p ulnet-rpc --example store

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use ulnet::{Error, Node};
use ulnet_rpc::{Call, Client, ClientOptions, Direction, Server, Step};

const PORTAL: u32 = 28;

fn main() -> Result<(), Error> {
    let mut far = Node::builder().build()?;
    let server = Server::open(&mut far, PORTAL)?;
    let call = Call::new(far.id(), PORTAL);
    thread::spawn(move || serve(far, server).expect("the server failed"));

    let mut node = Node::builder().build()?;
    let mut client = Client::new(ClientOptions::default())?;
    let mut data = node.buffer(10_000_000)?;
    data.fill(7);
    client.write(&mut node, call, data)?;
    let written = client.wait(&mut node, Duration::MAX).expect("a call ends");
    written.status?;
    println!("wrote {} bytes", written.moved);

    let sink = node.buffer(16 << 20)?;
    client.read(&mut node, call, sink)?;
    let read = client.wait(&mut node, Duration::MAX).expect("a call ends");
    read.status?;
    let bytes = &read.memory.buffers()[0][..read.moved];
    assert!(bytes.iter().all(|&byte| byte == 7));
    println!("read {} bytes back", read.moved);
    Ok(())
}

fn serve(mut node: Node, mut server: Server) -> Result<(), Error> {
    let (mut object, mut writes) = (Vec::new(), HashSet::new());
    while let Some(step) = server.wait(&mut node, Duration::MAX) {
        match step {
            // A client that sets `max_pages_per_rpc` sends pieces, and two writes could then mix.
            Step::Request(request) if request.len != request.total => {
                server.fail(&mut node, request.id, "an object is one request")?;
            }
            // An empty write cannot be told from an empty read.
            Step::Request(request) if request.direction.is_none() => {
                server.fail(&mut node, request.id, "an object has at least one byte")?;
            }
            Step::Request(request) if request.direction == Some(Direction::Write) => {
                let sink = node.buffer(request.len)?;
                server.transfer(&mut node, request.id, sink)?;
                writes.insert(request.id);
            }
            Step::Request(request) => match request.len.min(object.len()) {
                0 => server.reply(&mut node, request.id, 0, &[])?,
                len => {
                    let mut source = node.buffer(len)?;
                    source.copy_from_slice(&object[..len]);
                    server.transfer(&mut node, request.id, source)?;
                }
            },
            // The request has ended, and the client has been told.
            Step::Moved(moved) if moved.status.is_err() => _ = writes.remove(&moved.id),
            Step::Moved(moved) => {
                if writes.remove(&moved.id) {
                    object = moved.memory.buffers()[0].to_vec();
                }
                server.reply(&mut node, moved.id, 0, &[])?;
            }
            _ => {}
        }
    }
    Ok(())
}
