//! A client and a server that one thread drives.

use std::collections::VecDeque;

use ulnet::{Buffer, Builder, Event, Memory, Nid, Node};
use ulnet_rpc::{
    Call, CallId, Client, ClientOptions, Completion, Direction, Moved, Request, Server,
    ServerOptions, Step,
};
use ulnet_testkit::{Polled, pattern};

pub const PORTAL: u32 = 28;
const GUARD: u8 = 0xa5;

pub struct Rig {
    pub near: Node,
    pub far: Node,
    pub client: Client,
    pub server: Server,
    /// The client node's events that were not the client's.
    pub others: VecDeque<Event>,
    pub router: Option<Node>,
    /// An interface that the server loses after so many turns.
    pub doomed: Option<(Nid, u32)>,
}

impl Rig {
    pub fn new(
        builder: Builder,
        adjust: impl FnOnce(&mut ClientOptions, &mut ServerOptions),
    ) -> Self {
        Self::between(builder.clone(), builder, adjust)
    }

    pub fn between(
        near: Builder,
        far: Builder,
        adjust: impl FnOnce(&mut ClientOptions, &mut ServerOptions),
    ) -> Self {
        let (mut ours, mut theirs) = (ClientOptions::new(1), ServerOptions::new(2, PORTAL));
        adjust(&mut ours, &mut theirs);
        let mut far = far.build().unwrap();
        Self {
            near: near.build().unwrap(),
            client: Client::new(ours).unwrap(),
            server: Server::open(&mut far, theirs).unwrap(),
            far,
            others: VecDeque::new(),
            router: None,
            doomed: None,
        }
    }

    pub fn shm(adjust: impl FnOnce(&mut ClientOptions, &mut ServerOptions)) -> Self {
        Self::new(Node::builder(), adjust)
    }

    pub fn call(&self) -> Call<'static> {
        Call::new(self.far.id(), PORTAL)
    }

    pub fn start(&mut self, call: Call<'_>, direction: Direction, memory: Memory) -> CallId {
        match direction {
            Direction::Write => self.client.write(&mut self.near, call, memory).unwrap(),
            Direction::Read => self.client.read(&mut self.near, call, memory).unwrap(),
        }
    }

    pub fn turn_client(&mut self) {
        if let Some(event) = self.near.poll() {
            self.others
                .extend(self.client.handle(&mut self.near, event));
        }
    }

    #[track_caller]
    pub fn request(&mut self) -> Request {
        match self.until(|rig| rig.server.next_step()) {
            Step::Request(request) => request,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn transfer(&mut self, request: &Request, memory: Memory) -> Moved {
        self.server
            .transfer(&mut self.far, request.id, memory)
            .unwrap();
        match self.until(|rig| rig.server.next_step()) {
            Step::Moved(moved) => moved,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn reply(&mut self, request: &Request, code: u32, body: &[u8]) {
        self.server
            .reply(&mut self.far, request.id, code, body)
            .unwrap();
    }

    #[track_caller]
    pub fn completion(&mut self) -> Completion {
        self.until(|rig| rig.client.next_completion())
    }

    /// Serves the bytes of `file` in the layouts that `layout` makes, until a call ends.
    pub fn serve(
        &mut self,
        file: &mut [u8],
        mut layout: impl FnMut(usize) -> Vec<(usize, usize)>,
    ) -> Completion {
        let mut open = Vec::new();
        self.until(|rig| {
            match rig.server.next_step() {
                Some(Step::Request(request)) => {
                    let len = request.len.min(file.len().saturating_sub(request.offset));
                    let fragments = layout(len);
                    let mut memory = scattered(&mut rig.far, &fragments);
                    if request.direction == Some(Direction::Read) && len > 0 {
                        pattern::store(&mut memory, &file[request.offset..][..len]);
                    }
                    rig.server
                        .transfer(&mut rig.far, request.id, memory)
                        .unwrap();
                    open.push((request, fragments));
                }
                Some(Step::Moved(moved)) => {
                    let index = open.iter().position(|(request, _)| request.id == moved.id);
                    let (request, fragments) = open.swap_remove(index.unwrap());
                    let bytes = unguarded(moved.memory, &fragments);
                    if moved.status.is_ok() {
                        if request.direction == Some(Direction::Write) {
                            file[request.offset..][..request.len].copy_from_slice(&bytes);
                        }
                        rig.reply(&request, 0, &request.offset.to_le_bytes());
                    }
                }
                _ => {}
            }
            rig.client.next_completion()
        })
    }

    /// Nothing is left in either node.
    #[track_caller]
    pub fn finish(mut self) {
        self.server.close(&mut self.far);
        self.until(|rig| {
            match rig.server.next_step() {
                None | Some(Step::Moved(Moved { status: Err(_), .. })) => {}
                Some(step) => panic!("{step:?}"),
            }
            assert!(rig.client.next_completion().is_none());
            (rig.client.is_idle() && rig.server.has_ended()).then_some(())
        });
        self.client = Client::new(ClientOptions::default()).unwrap();
        self.until(|rig| (rig.near.stats().handles + rig.far.stats().handles == 0).then_some(()));
    }
}

impl Polled for Rig {
    fn turn(&mut self) {
        match &mut self.doomed {
            Some((nid, 0)) => {
                self.far.remove_interface(*nid).unwrap();
                self.doomed = None;
            }
            Some((_, turns)) => *turns -= 1,
            None => {}
        }
        assert!(self.router.as_mut().and_then(Node::poll).is_none());
        self.turn_client();
        if let Some(event) = self.far.poll() {
            assert!(self.server.handle(&mut self.far, event).is_none());
        }
    }
}

pub fn under_rule(builder: Builder, release: &str) -> Builder {
    let rule = ulnet::tunable("fragment_rule").unwrap();
    builder.set(rule.name, rule.parse(release).unwrap())
}

/// The offset and length of each page that `len` bytes touch, if they start at `offset`.
pub fn pages(mut offset: usize, mut len: usize) -> Vec<(usize, usize)> {
    let mut all = Vec::new();
    while len > 0 {
        let share = len.min(4096 - offset);
        all.push((std::mem::take(&mut offset), share));
        len -= share;
    }
    all
}

/// Poisoned fragments, each with guard bytes before its offset and after its end.
pub fn scattered(node: &mut Node, fragments: &[(usize, usize)]) -> Memory {
    let make = |&(offset, len): &(usize, usize)| {
        let mut buffer = node.buffer((offset + len + 8).max(4096)).unwrap();
        buffer.fill(GUARD);
        buffer.set_range(offset..offset + len);
        buffer.fill(pattern::POISON);
        buffer
    };
    fragments.iter().map(make).collect::<Vec<Buffer>>().into()
}

/// The bytes of memory that has come back in the layout it was made with, its guards untouched.
#[track_caller]
pub fn unguarded(memory: Memory, fragments: &[(usize, usize)]) -> Vec<u8> {
    let bytes = pattern::contents(&memory);
    assert_eq!(memory.buffers().len(), fragments.len());
    for (mut buffer, &(offset, len)) in memory.into_buffers().into_iter().zip(fragments) {
        assert_eq!(buffer.range(), offset..offset + len);
        buffer.set_range(0..(offset + len + 8).max(4096));
        let mut guards = buffer[..offset].iter().chain(&buffer[offset + len..]);
        assert!(guards.all(|&byte| byte == GUARD));
    }
    bytes
}
