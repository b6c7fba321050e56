//! An o2ib connection, from its private data on, fed any sequence of messages and RDMA writes.

#![no_main]

use std::net::SocketAddrV4;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use ulnet::Net;
use ulnet_core::header::Kind;
use ulnet_fabric::sim::Sim;
use ulnet_fabric::{
    CONNECT_DATA_BYTES, Event, Fabric, KeyKind, Link, Qp, QueueSpec, Remote, RequestId,
};
use ulnet_fuzz::{BULK, Input, NEAR_SIDE, Neighbour, PEER, Subject};
use ulnet_memory::{InFlight, Memory, Pool, RawBytes};
use ulnet_o2ib::wire::{
    self, Body, Completion, EAGER_BYTES, Envelope, Fragment, Frame, MESSAGE_BYTES, Params,
    RdmaDescriptor, Reason, Reject, VERSION,
};
use ulnet_testkit::scripted::KERNEL_PARAMS;

const PORT: u16 = 987;
const QUEUES: QueueSpec = QueueSpec {
    receives: 64,
    sends: 64,
    message_bytes: MESSAGE_BYTES,
    gather: 1,
    retry_count: 5,
    rnr_retry_count: 6,
    resolve_timeout: Duration::from_secs(5),
};

struct Peer {
    fabric: Sim,
    memory: Memory,
    envelope: Envelope,
    established: Vec<Qp>,
    requests: Vec<RequestId>,
    owed: u8,
    cookies: Vec<u64>,
    sinks: Vec<RdmaDescriptor>,
}

impl Peer {
    fn new(subject: &Subject) -> Self {
        let pool = Pool::new(16 << 20).unwrap();
        let mut fabric = subject.subnet.network.open(PEER, &pool, 0).unwrap();
        fabric.listen(PORT).unwrap();
        let buffer = pool.alloc(2 * BULK as usize).unwrap();
        fabric.register(pool.region_of(&buffer)).unwrap();
        Self {
            fabric,
            memory: buffer.into(),
            envelope: Envelope {
                version: VERSION,
                source: subject.peer,
                source_incarnation: 1,
                target: subject.nid,
                target_incarnation: 0,
            },
            established: Vec::new(),
            requests: Vec::new(),
            owed: 0,
            cookies: Vec::new(),
            sinks: Vec::new(),
        }
    }

    fn greeting(&mut self, input: &mut Input<'_>, body: fn(Params) -> Body) -> Vec<u8> {
        if input.one_in(6) {
            // A restart, as a kernel or as a ulnet node.
            self.envelope.source_incarnation = input.pick(&[1, 2, 0xa7 << 56, 0xa7_0fa0 << 40]);
        }
        let mut bytes = Vec::new();
        wire::encode(&self.envelope, 0, &body(params(input)), &mut bytes);
        input.damage(&mut bytes);
        bytes.truncate(CONNECT_DATA_BYTES);
        bytes
    }

    fn handshake(&mut self, input: &mut Input<'_>) {
        let Some(request) = self.requests.pop() else {
            let data = self.greeting(input, Body::ConnReq);
            let node = SocketAddrV4::new(NEAR_SIDE, PORT);
            return drop(self.fabric.connect(node, &QUEUES, &data));
        };
        if input.one_in(3) {
            let reject = Reject {
                version: VERSION,
                reason: Reason(input.below(11) as u8),
                incarnation: input.number(),
                limits: params(input),
            };
            let mut data = reject.encode().to_vec();
            input.damage(&mut data);
            return self.fabric.reject(request, &data);
        }
        let data = self.greeting(input, Body::ConnAck);
        if self.fabric.accept(request, &QUEUES, &data).is_err() {
            self.fabric.reject(request, &[]);
        }
    }

    fn sink(&mut self, input: &mut Input<'_>, qp: Qp) -> RdmaDescriptor {
        let whole = self.memory.spans(0, 2 * BULK).next().unwrap();
        let exposed = self.fabric.expose(qp, whole, KeyKind::Window);
        let Remote { address, key } = exposed.unwrap().remote;
        let lens = match input.below(4) {
            0 | 1 => vec![BULK],
            2 => vec![BULK / 200; 200],
            _ => vec![input.number() as u32, 0, BULK / 2],
        };
        let fragments = lens.iter().map(|&len| Fragment { len, address }).collect();
        RdmaDescriptor { key, fragments }
    }

    fn body(&mut self, input: &mut Input<'_>, subject: &Subject, qp: Qp) -> Body {
        let completion = Completion {
            cookie: input.recent(&self.cookies).unwrap_or(0),
            status: input.pick(&[BULK as i32, 0, 8, -5, i32::MAX, i32::MIN]),
        };
        let cookie = input.number();
        match input.below(8) {
            0 => Body::Noop,
            1 => Body::PutNak(completion),
            2 => Body::PutDone(completion),
            3 => Body::GetDone(completion),
            4 => Body::PutAck {
                source_cookie: completion.cookie,
                sink_cookie: cookie,
                sink: self.sink(input, qp),
            },
            _ => match subject.message(input, u32::MAX).0 {
                header @ ulnet_core::header::Header {
                    kind: Kind::Get { .. },
                    ..
                } => Body::GetReq {
                    header,
                    cookie,
                    sink: self.sink(input, qp),
                },
                header => Body::PutReq { header, cookie },
            },
        }
    }

    fn send(&mut self, input: &mut Input<'_>, subject: &Subject, qp: Qp) {
        let credits = match input.one_in(3) {
            true => 0,
            false => std::mem::take(&mut self.owed),
        };
        let mut bytes = Vec::new();
        if input.one_in(3) {
            let (header, payload) = subject.message(input, EAGER_BYTES);
            bytes.extend(wire::encode_immediate(&self.envelope, credits, &header));
            bytes.extend(payload);
        } else {
            let body = self.body(input, subject, qp);
            wire::encode(&self.envelope, credits, &body, &mut bytes);
        }
        input.damage(&mut bytes);
        for _ in 0..input.pick(&[1, 1, 1, 1, 1, 1, 2, 12]) {
            if self.fabric.room(qp, 1) {
                let _ = self.fabric.send(qp, &bytes, RawBytes::EMPTY, false);
            }
        }
    }

    fn write(&mut self, input: &mut Input<'_>, qp: Qp) {
        let Some(RdmaDescriptor { key, fragments }) = input.recent(&self.sinks) else {
            return;
        };
        let Fragment { address, len } = fragments[0];
        let address = address.wrapping_add_signed(input.pick(&[0, 0, 1, -1]));
        let spans: Vec<_> = self.memory.spans(0, len.min(2 * BULK)).collect();
        let _ = self.fabric.write(qp, &spans, Remote { address, key });
    }

    fn close(&mut self, qp: Qp) {
        self.fabric.close(qp).unwrap();
        self.established.retain(|&other| other != qp);
    }

    /// Whatever it was told, the node says nothing malformed.
    fn hear(&mut self, bytes: &[u8], subject: &mut Subject) {
        let frame = Frame::decode(bytes.into()).unwrap();
        self.envelope.target_incarnation = frame.envelope.source_incarnation;
        if frame.is_immediate() {
            self.owed = self.owed.wrapping_add(1);
            return subject.note(&frame.immediate().unwrap().0);
        }
        let (header, cookie, sink) = match frame.body().unwrap() {
            Body::PutReq { header, cookie } => (Some(header), cookie, None),
            Body::GetReq {
                header,
                cookie,
                sink,
            } => (Some(header), cookie, Some(sink)),
            Body::PutAck {
                sink_cookie, sink, ..
            } => (None, sink_cookie, Some(sink)),
            _ => return,
        };
        self.owed = self.owed.wrapping_add(header.is_some().into());
        header.iter().for_each(|header| subject.note(header));
        self.cookies.push(cookie);
        self.sinks.extend(sink);
    }
}

fn params(input: &mut Input<'_>) -> Params {
    match input.one_in(6) {
        true => Params {
            depth: input.number() as u16,
            max_frags: input.number() as u16,
            ..KERNEL_PARAMS
        },
        false => KERNEL_PARAMS,
    }
}

impl Neighbour for Peer {
    fn act(&mut self, input: &mut Input<'_>, subject: &mut Subject) {
        match (input.below(24), input.recent(&self.established)) {
            (0, _) | (_, None) => self.handshake(input),
            (1, Some(qp)) => self.close(qp),
            (_, Some(qp)) if !self.fabric.room(qp, 2) => {}
            (2..5, Some(qp)) => self.write(input, qp),
            (_, Some(qp)) => self.send(input, subject, qp),
        }
        self.fabric.flush();
    }

    fn listen(&mut self, subject: &mut Subject) {
        self.fabric.check();
        while let Some(event) = self.fabric.poll() {
            let link = match event {
                Event::Link(link) => *link,
                Event::Received(_) => {
                    let bytes = self.fabric.message().to_vec();
                    self.fabric.repost();
                    self.hear(&bytes, subject);
                    continue;
                }
                _ => continue,
            };
            match link {
                Link::Request(request) => {
                    self.hear(&request.private_data, subject);
                    self.requests.push(request.id);
                }
                Link::Established { qp, private_data } => {
                    if !private_data.is_empty() {
                        self.hear(&private_data, subject);
                    }
                    self.established.push(qp);
                    self.owed = 0;
                }
                Link::Rejected { qp, .. } | Link::Failed { qp, .. } => self.close(qp),
                Link::Port { .. } => {}
            }
        }
        self.fabric.flush();
    }
}

fuzz_target!(init: ulnet_fuzz::sow_noise(), |data: &[u8]| {
    let input = &mut Input(data);
    let subject = Subject::new(Net::O2IB, input);
    let peer = Peer::new(&subject);
    subject.run(peer, input);
});
