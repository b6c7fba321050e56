//! A node between a client and a server, which forwards their traffic and damages some of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ulnet::{Buffer, Entry, Event, EventKind, Get, Node, ProcessId, Put};

const REQUESTS: u32 = 50;
const REPLIES: u32 = 52;
const FLOWS: u32 = 53;
const CONTROL_BYTES: usize = 160;
const ROOM: usize = 3 << 20;
const INLET: u64 = 1;
/// The fault strikes this payload, counting from 1.
const VICTIM: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    /// One bit, at this offset of a payload on its way to the server.
    FlipOutward(usize),
    /// The same on the way back.
    FlipHomeward(usize),
    Lose,
    Duplicate,
    /// A second copy follows the next payload at once, so that it may overwrite that. It carries a
    /// flipped bit if there is an offset.
    ResendLate(Option<usize>),
}

pub struct Relay {
    pub node: Node,
    client: ProcessId,
    server: ProcessId,
    fault: Fault,
    payloads: u32,
    held: Option<(Put, Vec<u8>)>,
}

fn inlet(portal: u32) -> Entry {
    let entry = Entry::for_put(portal, 0).ignore_bits(u64::MAX);
    entry.remote_offsets().token(INLET)
}

impl Relay {
    pub fn new(client: ProcessId, server: ProcessId, fault: Fault) -> Self {
        let mut builder = Node::builder();
        if let Fault::ResendLate(_) = fault {
            // Only with a second path is anything resent.
            let nids = ["127.0.0.1@o2ib", "127.0.0.2@o2ib"].map(|nid| nid.parse().unwrap());
            builder = builder.nid(nids[0]).nid(nids[1]);
        }
        let mut node = builder.build().unwrap();
        for portal in [REQUESTS, REPLIES, FLOWS] {
            node.set_lazy(portal, true).unwrap();
            let buffer = node.buffer(ROOM).unwrap();
            node.attach(inlet(portal), buffer).unwrap();
        }
        Self {
            node,
            client,
            server,
            fault,
            payloads: 0,
            held: None,
        }
    }

    pub fn run(mut self, stop: &AtomicBool) {
        while !stop.load(Ordering::SeqCst) {
            let event = self.node.wait(Duration::from_millis(10));
            if let Some(event) = event.filter(|e| e.token == INLET && e.kind == EventKind::Put) {
                self.forward(event);
            }
        }
    }

    fn forward(&mut self, event: Event) {
        let memory = event.memory.unwrap();
        let mut bytes = memory.buffers()[0][event.offset..][..event.length].to_vec();
        self.node.attach(inlet(event.portal), memory).unwrap();
        if event.portal == REQUESTS {
            self.fetch_bulk(&bytes);
        }
        let is_outward = event.peer == self.client;
        let target = if is_outward { self.server } else { self.client };
        let put = Put::new(target, event.portal, event.match_bits).offset(event.offset as u32);
        for _ in 0..self.damage(&mut bytes, is_outward) {
            let copy = self.copy(&bytes);
            let sent = self.node.put(put.header_data(event.header_data), copy);
            sent.unwrap();
        }
        if let (Fault::ResendLate(flip), true) =
            (self.fault, is_outward && bytes.len() != CONTROL_BYTES)
        {
            if let Some((put, bytes)) = self.held.take() {
                let copy = self.copy(&bytes);
                self.node.put(put, copy).unwrap();
            }
            flip.into_iter().for_each(|at| bytes[at] ^= 0x10);
            self.held = Some((put.header_data(event.header_data), bytes));
        }
    }

    /// The server of a write will GET its data from here.
    fn fetch_bulk(&mut self, request: &[u8]) {
        let word = |at: usize| u32::from_ne_bytes(request[at..at + 4].try_into().unwrap());
        if word(40) != 2 {
            return;
        }
        let bulk_id = u64::from_ne_bytes(request[32..40].try_into().unwrap());
        let sink = self.node.buffer(word(44) as usize).unwrap();
        let get = self.node.get(Get::new(self.client, REPLIES, bulk_id), sink);
        let mut bulk = self.node.finish(get.unwrap()).unwrap().memory.unwrap();
        self.damage(&mut bulk.buffers_mut()[0], true);
        let entry = Entry::for_get(REPLIES, bulk_id);
        self.node.attach(entry, bulk).unwrap();
    }

    /// Returns how many copies to send on.
    fn damage(&mut self, bytes: &mut [u8], is_outward: bool) -> u32 {
        let is_exposed = is_outward != matches!(self.fault, Fault::FlipHomeward(_));
        if !is_exposed || bytes.is_empty() || bytes.len() == CONTROL_BYTES {
            return 1;
        }
        self.payloads += 1;
        match self.fault {
            _ if self.payloads != VICTIM => {}
            Fault::None | Fault::ResendLate(_) => {}
            Fault::FlipOutward(at) | Fault::FlipHomeward(at) => bytes[at] ^= 0x10,
            Fault::Lose => return 0,
            Fault::Duplicate => return 2,
        }
        1
    }

    fn copy(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.node.buffer(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        buffer
    }
}
