//! Opens flows for clients, receives their parts, and echoes or reports progress.

use std::time::Duration;

use slab::Slab;
use ulnet::{Buffer, Error, Event, Handle, Nid, Node, Ping, ProcessId, Put, Timer};

use super::control::{self, Command};
use super::lease::{self, Lease, Standing};
use super::params::Params;
use super::receiver::{self, Received, Receiver};
use super::sender::Sender;
use super::{ERROR_FLAG, PORTAL, spin_for, step};
use crate::message::{MESSAGE_BYTES, REPLY_PORTAL, status};
use crate::replies::Replies;
use crate::request_buffers::{self, RequestBuffers};
use crate::token::{Slot, Space, split};

const MAX_FLOWS: usize = 1024;
const MAX_FLOWS_PER_NID: usize = MAX_FLOWS / 4;
const MAX_FLOW_BYTES: usize = 2 << 30;
const SPACE: Space = Space::FLOW_SERVER;

#[derive(Debug)]
pub(crate) struct FlowServer {
    requests: RequestBuffers,
    flows: Slab<Flow>,
    replies: Replies,
    has_timer: bool,
}

/// Lasts until its entry has ended, which the loss or long silence of the client brings about too,
/// and all its buffers are back.
#[derive(Debug)]
struct Flow {
    client: ProcessId,
    id: u64,
    params: Params,
    entry: Option<Handle>,
    lease: Lease,
    receiver: Receiver,
    answer: Answer,
}

#[derive(Debug)]
enum Answer {
    Nothing,
    Echo(Sender),
    Progress(Progress),
}

/// Tells the client how far its stream has been checked, with one empty PUT at a time.
#[derive(Debug)]
struct Progress {
    put: Put,
    buffer: Option<Buffer>,
    is_sending: bool,
    reported: u64,
    interval: u64,
}

impl FlowServer {
    pub(crate) fn open(node: &mut Node) -> Result<Self, Error> {
        let address = (PORTAL, control::MATCH_BITS);
        let requests =
            RequestBuffers::open(node, address, (SPACE, step::REQUEST), request_buffers::BUSY)?;
        Ok(Self {
            requests,
            flows: Slab::new(),
            replies: Replies::default(),
            has_timer: false,
        })
    }

    pub(crate) fn close(&mut self, node: &mut Node) {
        self.requests.close(node);
        self.flows.iter_mut().for_each(|(_, flow)| flow.end(node));
    }

    pub(crate) fn in_progress(&self) -> usize {
        self.flows.len()
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self, node: &mut Node, mut event: Event) {
        let (index, step) = split(event.token);
        match step {
            step::REQUEST => return self.request(node, event),
            step::REPLY => return self.replies.ended(index),
            step::TICK => return self.tick(node),
            step::PING => return self.pinged(index, &event),
            _ => {}
        }
        let flow = &mut self.flows[index];
        if let Err(cause) = flow.handle(node, step, &mut event) {
            tracing::debug!("a flow from {} failed: {cause}", flow.client);
            flow.end(node);
        }
        if flow.has_ended() {
            self.flows.remove(index);
            self.review_spin(node);
        }
    }

    #[cold]
    fn review_spin(&self, node: &mut Node) {
        spin_for(node, self.flows.iter().any(|(_, flow)| flow.params.echoes));
    }

    /// An idle server has no timer.
    fn keep_timer(&mut self, node: &mut Node) {
        if !self.has_timer && !self.flows.is_empty() {
            let timer = Timer::at(node.deadline(lease::TICK));
            node.start_timer(timer.token(SPACE.slot(0).token(step::TICK)));
            self.has_timer = true;
        }
    }

    #[cold]
    fn tick(&mut self, node: &mut Node) {
        for (index, flow) in (self.flows.iter_mut()).filter(|(_, flow)| flow.entry.is_some()) {
            match flow.lease.tick(flow.receiver.received.parts) {
                Standing::Good => {}
                Standing::Doubtful => {
                    let token = SPACE.slot(index).token(step::PING);
                    // One that cannot be sent is as one that is not answered.
                    let _ = node.start_ping(Ping::new(flow.client, lease::TICK).token(token));
                }
                Standing::Expired => {
                    tracing::info!("ending a test of {}, which has gone silent", flow.client);
                    flow.end(node);
                }
            }
        }
        self.has_timer = false;
        self.keep_timer(node);
    }

    /// If another flow has taken the place meanwhile, it is too new for this to matter.
    #[cold]
    fn pinged(&mut self, index: usize, event: &Event) {
        if let Some(flow) = self.flows.get_mut(index).filter(|_| event.status.is_ok()) {
            flow.lease.renew();
        }
    }

    #[cold]
    fn request(&mut self, node: &mut Node, event: Event) {
        let (client, via) = (event.peer, event.via);
        let message = self.requests.take(node, event);
        let Some((id, command)) = message.and_then(|bytes| control::decode_request(&bytes)) else {
            return;
        };
        let mut flows = self.flows.iter_mut().map(|(_, flow)| flow);
        let flow = flows.find(|flow| (flow.client, flow.id) == (client, id));
        let reply = match (command, flow) {
            (Ok(Command::Close), flow) => return flow.into_iter().for_each(|flow| flow.end(node)),
            _ if !self.replies.has_room(client) => return,
            (Ok(Command::Open(params, timeout)), None) => {
                self.open_flow(node, (client, via), id, (params, timeout))
            }
            (Ok(Command::Open(params, _)), Some(flow)) if params != flow.params => {
                Err(status::EINVAL)
            }
            // A request may arrive twice.
            (Ok(Command::Open(..) | Command::Count), Some(flow)) => {
                flow.lease.renew();
                Ok(flow.receiver.count(node))
            }
            (Ok(Command::Count), None) => Err(status::ENOENT),
            (Err(status), _) => Err(status),
        };
        let sent = node.buffer(MESSAGE_BYTES).and_then(|mut buffer| {
            control::encode_reply(reply.as_ref().map_err(|status| *status), &mut buffer);
            let put = Put::new(client, REPLY_PORTAL, id).via(via);
            (self.replies).send(node, (client, put), (SPACE, step::REPLY), buffer)
        });
        if let Err(cause) = sent {
            tracing::warn!("cannot answer {client}: {cause}");
        }
    }

    fn open_flow(
        &mut self,
        node: &mut Node,
        (client, via): (ProcessId, Nid),
        id: u64,
        (params, timeout): (Params, Duration),
    ) -> Result<Received, u32> {
        let refuse = |cause: &dyn std::fmt::Display| {
            tracing::warn!("refusing a test from {client}: {cause}");
            status::ENOMEM
        };
        let clients = self.flows.iter().map(|(_, flow)| flow.client.nid());
        if clients.filter(|&nid| nid == client.nid()).count() >= MAX_FLOWS_PER_NID {
            return Err(refuse(&format_args!(
                "one NID may run {MAX_FLOWS_PER_NID} pingpongs and streams at once"
            )));
        }
        let all = self.flows.iter().map(|(_, flow)| flow.params);
        let bytes: usize = all.chain([params]).map(footprint).sum();
        let index = self.flows.vacant_key();
        if self.flows.len() == MAX_FLOWS || bytes > MAX_FLOW_BYTES {
            return Err(refuse(&format_args!(
                "the limits are {MAX_FLOWS} pingpongs and streams, in {MAX_FLOW_BYTES} bytes"
            )));
        }
        let flow = Flow::new(
            node,
            SPACE.slot(index),
            (client, via),
            id,
            params,
            Lease::new(timeout),
        );
        let flow = flow.map_err(|cause| refuse(&cause))?;
        self.flows.insert(flow);
        self.review_spin(node);
        self.keep_timer(node);
        Ok(Received::default())
    }
}

fn footprint(params: Params) -> usize {
    let echo_buffers = usize::from(params.echoes) * (params.window * params.parts() + 1);
    params.ring_bytes() + echo_buffers * params.part_len(0)
}

impl Flow {
    fn new(
        node: &mut Node,
        slot: Slot,
        (client, via): (ProcessId, Nid),
        id: u64,
        params: Params,
        lease: Lease,
    ) -> Result<Self, Error> {
        let put = Put::new(client, PORTAL, id).via(via);
        let answer = if params.echoes {
            Answer::Echo(Sender::new(node, put, slot, params, !id)?)
        } else if params.reports_progress() {
            Answer::Progress(Progress {
                put: put.token(slot.token(step::PROGRESS)),
                buffer: Some(node.buffer(0)?),
                is_sending: false,
                reported: 0,
                interval: params.parts_per_report(),
            })
        } else {
            Answer::Nothing
        };
        let ring = node.buffer(params.ring_bytes())?;
        Ok(Self {
            client,
            id,
            params,
            entry: Some(node.attach(receiver::entry(client, id, slot), ring)?),
            lease,
            receiver: Receiver::new(params, id),
            answer,
        })
    }

    #[inline(always)]
    fn handle(&mut self, node: &mut Node, step: u8, event: &mut Event) -> Result<(), Error> {
        match (step, &mut self.answer) {
            (step::ARRIVAL, _) if event.memory.is_some() => {
                self.entry = None;
                return event.status.clone();
            }
            // A part that broke off is sent again, or its sender reports that.
            (step::ARRIVAL, _) if event.status.is_err() => return Ok(()),
            (step::ARRIVAL, Answer::Echo(sender)) => {
                if self.receiver.accept(node, event) {
                    sender.allowed += self.params.parts() as u64;
                }
                if self.receiver.received.errors > 0 {
                    sender.flag_error();
                }
            }
            (step::ARRIVAL, _) => _ = self.receiver.accept(node, event),
            (_, Answer::Echo(sender)) => sender.reclaim(event)?,
            (_, Answer::Progress(progress)) => progress.reclaim(event)?,
            (_, Answer::Nothing) => unreachable!("it has sent nothing"),
        }
        match &mut self.answer {
            Answer::Echo(sender) if self.entry.is_some() => sender.pump(node),
            Answer::Progress(progress) if self.entry.is_some() => {
                progress.tell(node, &self.receiver)
            }
            _ => Ok(()),
        }
    }

    fn end(&mut self, node: &mut Node) {
        if let Answer::Echo(sender) = &mut self.answer {
            sender.allowed = 0;
        }
        if let Some(entry) = self.entry {
            node.unlink(entry);
        }
    }

    #[inline]
    fn has_ended(&self) -> bool {
        self.entry.is_none()
            && match &self.answer {
                Answer::Nothing => true,
                Answer::Echo(sender) => sender.is_idle(),
                Answer::Progress(progress) => !progress.is_sending,
            }
    }
}

impl Progress {
    #[inline]
    fn tell(&mut self, node: &mut Node, receiver: &Receiver) -> Result<(), Error> {
        let report = match receiver.received.errors {
            0 => receiver.checked(),
            _ => ERROR_FLAG,
        };
        if report >= self.reported + self.interval
            && let Some(buffer) = self.buffer.take()
        {
            node.put(self.put.header_data(report), buffer)?;
            (self.reported, self.is_sending) = (report, true);
        }
        Ok(())
    }

    fn reclaim(&mut self, event: &mut Event) -> Result<(), Error> {
        self.is_sending = false;
        event.status.clone()?;
        self.buffer = event
            .memory
            .take()
            .and_then(|memory| memory.into_buffer().ok());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Check;

    #[test]
    fn one_nid_gets_a_share_of_the_flows_whatever_its_pids() {
        let mut node = Node::builder().build().unwrap();
        let (mut server, via) = (FlowServer::open(&mut node).unwrap(), node.id().nid());
        let params = Params {
            echoes: false,
            size: 8,
            window: 1,
            check: Check::None,
        };
        let mut open = |nid: &str, port| {
            let client = ProcessId::user(nid.parse().unwrap(), port);
            server
                .open_flow(&mut node, (client, via), 1, (params, Duration::ZERO))
                .err()
        };
        for port in 1..=256 {
            assert_eq!(open("127.0.0.2@o2ib", port), None);
        }
        assert_eq!(open("127.0.0.2@o2ib", 257), Some(status::ENOMEM));
        assert_eq!(open("127.0.0.3@o2ib", 1), None);
    }
}
