//! The server's side of a sweep.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;
use ulnet::{Buffer, Error, Event, Node, ProcessId, Timer};
use ulnet_rpc::{Direction, Moved, Request, RequestId, Server, ServerOptions, Step};

use super::private_node::PrivateNodes;
use super::protocol::{Command, Costs, Io, code};
use super::workload::{lay_out, scattered_pages, server_fragments};
use super::{MAX_MEMORY, PORTAL};
use crate::pattern::Pattern;
use crate::token::Space;

/// Spare pages that nobody has used for this long are freed, since their client may have gone.
const SPARE_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Service {
    server: Server,
    /// `None` in a private node.
    private_nodes: Option<PrivateNodes>,
    /// Of a write, its data, and its offset in a call of what length.
    moving: HashMap<RequestId, Option<(Pattern, usize, usize)>>,
    /// Never more pages than have been in use at once.
    spare: Vec<Vec<Buffer>>,
    /// While the timer runs, whether any have been used since it started.
    were_used: Option<bool>,
}

impl Service {
    /// A service in a private node starts no further ones.
    pub(crate) fn open(node: &mut Node, is_private: bool) -> Result<Self, Error> {
        let mut options = ServerOptions::new(Space::TUNE.number(), PORTAL);
        options.max_bulk_bytes = MAX_MEMORY;
        Ok(Self {
            server: Server::open(node, options)?,
            private_nodes: (!is_private).then(PrivateNodes::default),
            moving: HashMap::new(),
            spare: Vec::new(),
            were_used: None,
        })
    }

    pub(crate) fn handle(&mut self, node: &mut Node, event: Event) {
        if Space::of(event.token) == Space::TUNE_TIMER {
            return match self.were_used.take() {
                Some(true) => self.start_timer(node),
                _ => self.spare.clear(),
            };
        }
        self.handle_for(node, event, |_| true);
    }

    /// Takes an event of its RPC server, and serves only the clients that `admit` accepts.
    pub(crate) fn handle_for(
        &mut self,
        node: &mut Node,
        event: Event,
        mut admit: impl FnMut(ProcessId) -> bool,
    ) {
        self.server.handle(node, event);
        while let Some(step) = self.server.next_step() {
            match step {
                Step::Request(request) if !admit(request.client) => self.refuse(
                    node,
                    request.id,
                    code::REFUSED,
                    "it serves only its own survey",
                ),
                Step::Request(request) => self.serve(node, &request),
                Step::Moved(moved) => self.finish(node, moved),
                _ => {}
            }
        }
    }

    pub(crate) fn in_progress(&self) -> usize {
        self.server.in_progress()
    }

    pub(crate) fn close(&mut self, node: &mut Node) {
        self.server.close(node);
        self.private_nodes = None;
    }

    fn serve(&mut self, node: &mut Node, request: &Request) {
        let id = request.id;
        let command = Command::read(&request.body);
        match (command, request.direction, &mut self.private_nodes) {
            (Some(Command::Io(io)), Some(direction), _) => {
                if let Err(cause) = self.start(node, request, direction, io) {
                    self.spare.clear();
                    self.refuse(node, id, code::REFUSED, cause);
                }
            }
            (Some(Command::Open(values)), None, Some(private_nodes)) => {
                match private_nodes.port_for(node, request, values) {
                    Ok(port) => self.answer(node, id, port),
                    Err((code, why)) => self.refuse(node, id, code, why),
                }
            }
            (Some(Command::Close), None, _) => {
                self.spare.clear();
                let all = node.fragmentation();
                let own = all.peers.iter().find(|(peer, _)| *peer == request.client);
                let costs = own.map_or_else(Costs::default, |(_, counts)| Costs::new(counts, &all));
                self.answer(node, id, costs);
            }
            _ => {
                let why = "it speaks another version of `ulnet tune`";
                self.refuse(node, id, code::REFUSED, why)
            }
        }
    }

    fn start(
        &mut self,
        node: &mut Node,
        request: &Request,
        direction: Direction,
        io: Io,
    ) -> Result<(), Error> {
        let in_zfs = io.zfs_offset.map(|offset| offset + request.offset);
        let fragments = || server_fragments(in_zfs, direction, request.len);
        let count = fragments().count();
        let mut pages = loop {
            match self.spare.pop() {
                Some(pages) if pages.len() == count => break pages,
                Some(_) => {}
                None => break scattered_pages(node, count)?,
            }
        };
        lay_out(&mut pages, fragments());
        let pattern = Pattern::seeded(io.check, io.seed);
        let (offset, len) = (request.offset, request.total);
        if direction == Direction::Read {
            pattern.fill_parts(&mut pages, offset, len);
        }
        self.server.transfer(node, request.id, pages)?;
        let expected = (direction == Direction::Write).then_some((pattern, offset, len));
        self.moving.insert(request.id, expected);
        Ok(())
    }

    fn finish(&mut self, node: &mut Node, moved: Moved) {
        let expected = self.moving.remove(&moved.id).flatten();
        if moved.status.is_err() {
            // Its client may never close the trial.
            return self.spare.clear();
        }
        let pages = moved.memory.into_buffers();
        match expected.map(|(pattern, offset, len)| pattern.verify_parts(&pages, offset, len)) {
            Some(Err(mismatch)) => self.refuse(node, moved.id, code::WRONG_DATA, mismatch),
            _ => self.reply(node, moved.id, 0, &[]),
        }
        self.spare.push(pages);
        if self.were_used.replace(true).is_none() {
            self.start_timer(node);
        }
    }

    fn start_timer(&mut self, node: &mut Node) {
        let timer = Timer::at(node.deadline(SPARE_TIME));
        node.start_timer(timer.token(Space::TUNE_TIMER.slot(0).token(0)));
        self.were_used = Some(false);
    }

    fn answer(&mut self, node: &mut Node, id: RequestId, value: impl Serialize) {
        let body = postcard::to_stdvec(&value).expect("it is plain data");
        self.reply(node, id, 0, &body);
    }

    fn refuse(&mut self, node: &mut Node, id: RequestId, code: u32, why: impl Display) {
        let mut why = why.to_string().into_bytes();
        why.truncate(ulnet_rpc::MAX_BODY);
        self.reply(node, id, code, &why);
    }

    fn reply(&mut self, node: &mut Node, id: RequestId, code: u32, body: &[u8]) {
        let replied = self.server.reply(node, id, code, body);
        replied.expect("the request is open, and its transfer has ended");
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use ulnet_rpc::{Call, Client, ClientOptions};

    use super::*;
    use crate::Check;
    use crate::tune::protocol::COMMAND_BYTES;

    #[test]
    fn the_pages_of_a_client_that_goes_between_two_calls_are_freed() {
        let [mut node, mut caller] = [(); 2].map(|()| Node::builder().build().unwrap());
        let mut service = Service::open(&mut node, false).unwrap();
        let mut client = Client::new(ClientOptions::new(1)).unwrap();
        let io = Io {
            zfs_offset: None,
            check: Check::None,
            seed: 0,
        };
        let room = &mut [0; COMMAND_BYTES];
        let call = Call::new(node.id(), PORTAL).body(Command::Io(io).write(room));
        let data = caller.buffer(1 << 20).unwrap();
        client.write(&mut caller, call, data).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        let mut turn = |service: &mut Service| {
            assert!(Instant::now() < deadline);
            if let Some(event) = node.wait(Duration::from_millis(1)) {
                service.handle(&mut node, event);
            }
        };
        while client.next_completion().is_none() {
            turn(&mut service);
            if let Some(event) = caller.poll() {
                client.handle(&mut caller, event);
            }
        }
        assert_eq!(service.spare.len(), 1);
        drop(caller);
        while !service.spare.is_empty() {
            turn(&mut service);
        }
    }
}
