//! What a kernel does by itself: the handshake, acknowledgements, retransmissions and timeouts.

use std::net::SocketAddrV4;
use std::time::Duration;

use ulnet_memory::Key;
use ulnet_sock::simulated::{Errno, Options};

use super::socket::{Bytes, Content, Segment, Socket, State};
use super::world::{Action, World};

/// As with segmentation offload.
const SEGMENT_BYTES: usize = 64 << 10;
/// Linux adjusts a buffer whose size is not set, between these.
const ADJUSTED_BUFFERS: [usize; 3] = [128 << 10, 1 << 20, 4 << 20];
const LEAST_BUFFER: usize = 4608;

impl World {
    pub(super) fn add_socket(
        &mut self,
        ends: (SocketAddrV4, SocketAddrV4),
        state: State,
        mut options: Options,
    ) -> Key {
        for size in [&mut options.send_buffer, &mut options.receive_buffer] {
            *size = match *size {
                0 => ADJUSTED_BUFFERS[self.random.usize(..ADJUSTED_BUFFERS.len())],
                asked => (2 * asked).max(LEAST_BUFFER),
            };
        }
        (self.sockets).insert(Socket::new(ends, state, options, self.now()))
    }

    pub(super) fn emit(&mut self, key: Key, content: Content) {
        self.emit_after(key, content, Duration::ZERO);
    }

    fn emit_after(&mut self, key: Key, content: Content, pause: Duration) {
        let socket = &mut self.sockets[key.slot()];
        socket.advertised = socket.window_end();
        let segment = Segment {
            from: socket.local,
            to: socket.remote,
            sender: key,
            receiver: socket.peer,
            ack: socket.received + usize::from(socket.has_fin),
            limit: socket.advertised,
            content,
        };
        self.put_on_wire(segment, pause);
    }

    /// Sends what the peer's window allows, and sets the timer.
    pub(super) fn transmit(&mut self, key: Key) {
        let mut pause = Duration::ZERO;
        while let socket = &mut self.sockets[key.slot()]
            && socket.sent < socket.written.min(socket.limit)
        {
            let at = socket.sent;
            let place = socket.outgoing.partition_point(|one| one.0 <= at) - 1;
            let (first, Bytes { all, .. }) = socket.outgoing[place].clone();
            let start = at - first;
            let mut len = (all.len() - start)
                .min(socket.limit - at)
                .min(SEGMENT_BYTES);
            let before = std::mem::take(&mut pause);
            // A reader must not count on any boundary.
            if self.random.u8(..16) == 0 {
                len = self.random.usize(1..=len);
                pause = Duration::from_micros(self.random.u64(1..20));
            }
            socket.sent += len;
            let range = start..start + len;
            self.emit_after(key, Content::Data(at, Bytes { all, range }), before);
        }
        let socket = &mut self.sockets[key.slot()];
        if socket.has_stopped && socket.sent == socket.written {
            socket.sent += 1;
            let fin = Content::Fin(socket.written);
            self.emit(key, fin);
        }
        self.set_timer(key);
    }

    pub(super) fn set_timer(&mut self, key: Key) {
        let socket = &mut self.sockets[key.slot()];
        let due = socket.next_try().min(socket.deadline());
        if due < socket.alarm {
            socket.alarm = due;
            self.schedule(due, Action::Timer(key));
        }
    }

    pub(super) fn expire(&mut self, key: Key, due: Duration) {
        let now = self.now();
        let is_set = |one: &&mut Socket| one.alarm == due && one.state != State::Closed;
        let Some(socket) = self.sockets.get_mut(key).filter(is_set) else {
            return;
        };
        socket.alarm = Duration::MAX;
        if socket.deadline() <= now {
            self.tally.timeouts += 1;
            return self.fail(key, Errno::TIMEDOUT);
        }
        if socket.next_try() <= now {
            socket.tries += 1;
            match socket.state {
                State::SynSent => self.emit(key, Content::Syn),
                State::SynReceived => self.emit(key, Content::SynAck),
                _ if socket.sent == socket.acked => self.emit(key, Content::Probe),
                _ => {
                    self.tally.retransmissions += 1;
                    socket.sent = socket.acked;
                }
            }
        }
        self.transmit(key);
    }

    /// Ends a connection, and tells its peer.
    pub(super) fn abort(&mut self, key: Key, errno: Errno) {
        match self.sockets[key.slot()].state {
            State::SynReceived | State::Established => self.emit(key, Content::Reset),
            State::SynSent | State::Closed => {}
        }
        self.fail(key, errno);
    }

    /// What it has received can still be read.
    fn fail(&mut self, key: Key, errno: Errno) {
        let socket = &mut self.sockets[key.slot()];
        if socket.is_orphan || socket.state == State::SynReceived {
            self.sockets.remove(key);
        } else if socket.state != State::Closed {
            (socket.state, socket.error) = (State::Closed, Some(errno));
            socket.outgoing.clear();
            let fd = socket.fd;
            self.signal(fd);
        }
    }

    fn answer_with_reset(&mut self, segment: &Segment) {
        let reset = Segment {
            from: segment.to,
            to: segment.from,
            receiver: Some(segment.sender),
            content: Content::Reset,
            ..*segment
        };
        if !matches!(segment.content, Content::Reset) {
            self.put_on_wire(reset, Duration::ZERO);
        }
    }

    fn take_syn(&mut self, syn: &Segment) {
        let known = self.answered.get(&syn.sender).copied();
        if let Some(key) = known.filter(|&key| self.sockets.get(key).is_some()) {
            return self.emit(key, Content::SynAck);
        }
        let Some(listener) = self.listeners.get(&syn.to) else {
            self.tally.refusals += 1;
            return self.answer_with_reset(syn);
        };
        if listener.queue.len() <= listener.backlog {
            let key = self.add_socket((syn.to, syn.from), State::SynReceived, listener.options);
            self.sockets[key.slot()].peer = Some(syn.sender);
            self.answered.insert(syn.sender, key);
            self.emit(key, Content::SynAck);
            self.set_timer(key);
        }
    }

    pub(super) fn arrive(&mut self, segment: Segment) {
        let Some(key) = segment.receiver else {
            return self.take_syn(&segment);
        };
        let now = self.now();
        let is_its = |one: &&mut Socket| {
            let is_reset = matches!(segment.content, Content::Reset);
            one.state != State::Closed
                && (is_reset || one.peer.is_none_or(|peer| peer == segment.sender))
        };
        let Some(socket) = self.sockets.get_mut(key).filter(is_its) else {
            return self.answer_with_reset(&segment);
        };
        match (socket.state, &segment.content) {
            (State::SynSent, Content::Reset) => return self.fail(key, Errno::CONNREFUSED),
            (_, Content::Reset) => {
                self.tally.resets += 1;
                return self.fail(key, Errno::CONNRESET);
            }
            (State::SynSent, _) => {
                (socket.state, socket.peer) = (State::Established, Some(segment.sender));
                socket.wants_room = true;
            }
            (State::SynReceived, _) => {
                let Some(listener) = self.listeners.get_mut(&socket.local) else {
                    return self.abort(key, Errno::CONNRESET);
                };
                socket.state = State::Established;
                listener.queue.push_back(key);
                self.tally.connections += 1;
                let fd = listener.fd;
                self.signal(Some(fd));
            }
            _ => {}
        }
        self.sockets[key.slot()].last_heard = now;
        self.take_ack(key, &segment);
        self.take_content(key, segment.content);
    }

    fn take_ack(&mut self, key: Key, segment: &Segment) {
        let now = self.now();
        let socket = &mut self.sockets[key.slot()];
        socket.limit = socket.limit.max(segment.limit);
        if segment.ack > socket.acked {
            (socket.acked, socket.sent) = (segment.ack, socket.sent.max(segment.ack));
            (socket.stalled_since, socket.tries) = (now, 0);
            let is_acked = |(first, bytes): &(usize, Bytes)| first + bytes.all.len() <= segment.ack;
            while socket.outgoing.front().is_some_and(is_acked) {
                socket.outgoing.pop_front();
            }
        } else if !socket.awaits_ack() {
            socket.tries = 0;
        }
        if socket.is_writable() && std::mem::take(&mut socket.wants_room) {
            let fd = socket.fd;
            self.signal(fd);
        }
    }

    fn take_content(&mut self, key: Key, content: Content) {
        let socket = &mut self.sockets[key.slot()];
        let (fd, wants_ack) = (socket.fd, !matches!(content, Content::Ack));
        match content {
            Content::Data(at, mut bytes)
                if (at..at + bytes.range.len()).contains(&socket.received) =>
            {
                if socket.is_orphan {
                    return self.abort(key, Errno::CONNRESET);
                }
                bytes.range.start += socket.received - at;
                socket.received += bytes.range.len();
                socket.incoming.push_back(bytes);
                self.signal(fd);
            }
            Content::Fin(at) if at == socket.received && !socket.has_fin => {
                socket.has_fin = true;
                self.signal(fd);
            }
            _ => {}
        }
        if wants_ack {
            self.emit(key, Content::Ack);
        }
        let socket = &self.sockets[key.slot()];
        if socket.is_orphan && socket.has_fin && !socket.awaits_ack() {
            self.sockets.remove(key);
        } else {
            self.transmit(key);
        }
    }
}
