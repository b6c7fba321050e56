//! Real sockets, from the acceptor request on, fed any sequence of frames in any pieces.

#![no_main]

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use rustix::net::sockopt::set_socket_linger;
use ulnet_core::header::Header;
use ulnet_fuzz::{Input, NEAR_SIDE, Neighbour, PEER, Subject};
use ulnet_sock::wire::{
    ConnType, FRAME_BYTES, Frame, HEAD_BYTES, HELLO_BYTES, Hello, Order, Parsed, REQUEST_BYTES,
    Request,
};

const PORT: u16 = 988;
const CONN_TYPES: [ConnType; 4] = [
    ConnType::Control,
    ConnType::BulkIn,
    ConnType::BulkOut,
    ConnType::Any,
];

struct Connection {
    socket: TcpStream,
    heard: Vec<u8>,
    /// The bytes of the node's handshake that are still to come.
    handshake_bytes: usize,
    /// The duty in the node's hello, while that awaits an answer.
    asked: Option<ConnType>,
    unsent: Vec<u8>,
}

impl Connection {
    fn new(socket: TcpStream, handshake_bytes: usize) -> Self {
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        // Or the ports would soon all be in TIME_WAIT.
        set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
        Self {
            socket,
            heard: Vec::new(),
            handshake_bytes,
            asked: None,
            unsent: Vec::new(),
        }
    }

    /// May keep the end back for next time.
    fn send(&mut self, input: &mut Input<'_>, mut bytes: Vec<u8>) {
        input.damage(&mut bytes);
        self.unsent.extend(bytes);
        let len = match input.one_in(6) {
            true => input.below(self.unsent.len() + 1),
            false => self.unsent.len(),
        };
        let sent = self.socket.write(&self.unsent[..len]).unwrap_or(0);
        self.unsent.drain(..sent);
    }

    /// Whatever it was told, the node says nothing malformed. Returns whether it is still open.
    fn hear(&mut self, subject: &mut Subject, cookies: &mut Vec<u64>) -> bool {
        let read = self.socket.read_to_end(&mut self.heard);
        let is_open = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if self.heard.len() < self.handshake_bytes {
            return is_open;
        }
        if self.handshake_bytes > HELLO_BYTES {
            let Ok(Parsed::Whole(hello)) = Hello::parse(&self.heard[REQUEST_BYTES..]) else {
                panic!("no hello in {:?}", self.heard);
            };
            self.asked = hello.conn_type;
        }
        self.heard
            .drain(..std::mem::take(&mut self.handshake_bytes));
        while let Some(fields) = self.heard.first_chunk() {
            let (frame, mut len) = (Frame::decode(fields, Order::Little).unwrap(), FRAME_BYTES);
            if frame.has_message {
                let Some(header) = self.heard[FRAME_BYTES..].first_chunk() else {
                    break;
                };
                let header = Header::decode(*header).unwrap();
                len = HEAD_BYTES + header.payload_len as usize;
                subject.note(&header);
                cookies.extend(Some(frame.request).filter(|&cookie| cookie != 0));
            }
            if self.heard.len() < len {
                break;
            }
            self.heard.drain(..len);
        }
        is_open
    }
}

struct Peer {
    listener: TcpListener,
    connections: Vec<Connection>,
    incarnation: u64,
    cookies: Vec<u64>,
}

impl Peer {
    fn hello(
        &mut self,
        input: &mut Input<'_>,
        subject: &Subject,
        conn_type: Option<ConnType>,
    ) -> Vec<u8> {
        if input.one_in(12) {
            self.incarnation = input.pick(&[1, 2, 0xa7 << 56]);
        }
        let hello = Hello {
            order: Order::Little,
            source: subject.peer.into(),
            target: subject.nid.into(),
            incarnation: self.incarnation,
            target_incarnation: 0,
            conn_type: conn_type.filter(|_| !input.one_in(12)),
        };
        hello.encode().into()
    }

    fn open_active(&mut self, input: &mut Input<'_>, subject: &Subject, conn_type: ConnType) {
        let socket = TcpStream::connect((NEAR_SIDE, PORT)).unwrap();
        let mut connection = Connection::new(socket, HELLO_BYTES);
        let hello = self.hello(input, subject, Some(conn_type));
        connection.send(input, [&Request(subject.nid).encode(), &hello[..]].concat());
        self.connections.push(connection);
    }

    fn frame(&self, input: &mut Input<'_>, subject: &Subject) -> Vec<u8> {
        let mut cookie = || input.recent(&self.cookies).unwrap_or(2);
        let (first, last) = (cookie(), cookie());
        match input.below(10) {
            0 => Frame::keepalive().into(),
            1 => Frame::acknowledgement(first, last).into(),
            2 => Frame::acknowledgement(input.number(), input.number()).into(),
            _ => {
                let (header, payload) = subject.message(input, u32::MAX);
                [&Frame::head(&header, input.number()), &payload[..]].concat()
            }
        }
    }
}

impl Neighbour for Peer {
    fn act(&mut self, input: &mut Input<'_>, subject: &mut Subject) {
        let count = self.connections.len();
        let place = count.saturating_sub(1 + input.below(3));
        match input.below(24) {
            _ if count == 0 => {
                (CONN_TYPES[..3].iter()).for_each(|&d| self.open_active(input, subject, d))
            }
            0 => {
                let conn_type = input.pick(&CONN_TYPES);
                self.open_active(input, subject, conn_type);
            }
            1 => drop(self.connections.remove(place)),
            _ => {
                let bytes = match self.connections[place].asked.take() {
                    Some(conn_type) => self.hello(input, subject, Some(conn_type.mirror())),
                    None => (self.frame(input, subject)).repeat(input.pick(&[1, 1, 1, 1, 2, 12])),
                };
                self.connections[place].send(input, bytes);
            }
        }
    }

    fn listen(&mut self, subject: &mut Subject) {
        while let Ok((socket, _)) = self.listener.accept() {
            (self.connections).push(Connection::new(socket, REQUEST_BYTES + HELLO_BYTES));
        }
        (self.connections).retain_mut(|connection| connection.hear(subject, &mut self.cookies));
    }
}

fuzz_target!(
    init: {
        ulnet_fuzz::require_isolation();
        ulnet_fuzz::sow_noise();
    },
    |data: &[u8]| {
        let input = &mut Input(data);
        let subject = Subject::new("tcp".parse().unwrap(), input);
        let listener = TcpListener::bind((PEER, PORT)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let peer = Peer {
            listener,
            connections: Vec::new(),
            incarnation: 1,
            cookies: Vec::new(),
        };
        subject.run(peer, input);
    }
);
