//! A PUT and a GET between two nodes, over shared memory: `cargo run --example hello`.

use ulnet::{Entry, Error, Get, Node, Put};

const PORTAL: u32 = 9;
const MATCH_BITS: u64 = 0xfeed;

fn main() -> Result<(), Error> {
    let mut server = Node::builder().build()?;
    let address = server.id();
    let target = server.buffer(64)?;
    let entry = Entry::for_put_and_get(PORTAL, MATCH_BITS);
    let entry = server.attach(entry.threshold(2).remote_offsets(), target)?;
    let serving = std::thread::spawn(move || server.finish(entry)?.status);

    let mut client = Node::builder().build()?;
    let mut note = client.buffer(12)?;
    note.copy_from_slice(b"hello, world");
    let put = client.put(Put::new(address, PORTAL, MATCH_BITS).ack(), note)?;
    let ack = client.finish(put)?;
    ack.status?;
    println!("put {} bytes to {address}", ack.length);

    let sink = client.buffer(5)?;
    let get = client.get(Get::new(address, PORTAL, MATCH_BITS).offset(7), sink)?;
    let reply = client.finish(get)?;
    reply.status?;
    let sink = reply.memory.expect("a final event has the memory");
    println!("got back {:?}", String::from_utf8_lossy(&sink.buffers()[0]));

    serving.join().expect("the server does not panic")
}
