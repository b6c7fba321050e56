//! Drives a pingpong or a stream to each server.

use std::time::{Duration, Instant};

use ulnet::{Entry, Error, ErrorKind, Event, Handle, Node, ProcessId, Put};

use super::control::{self, Command};
use super::params::Params;
use super::receiver::{self, Received, Receiver};
use super::sender::Sender;
use super::{ERROR_FLAG, PORTAL, spin_for, step};
use crate::client::{Client, first_id};
use crate::message::{MESSAGE_BYTES, REPLY_PORTAL};
use crate::report::{Cause, Tally};
use crate::token::{Slot, Space, split};
use crate::{Destination, Spec, Test};

/// For the requests that follow a failure or the end. A server that misses the request to close
/// frees the flow when the client disconnects or stays silent.
const LAST_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct FlowClient {
    flows: Vec<Flow>,
    busy: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Opening,
    Idle,
    Sending,
    /// The burst's last message has begun.
    Draining,
    /// Asks until the server has every part, since the question may overtake some.
    Counting,
    /// Nothing has moved for too long. Asks once, to tell a loss from a server that is stopped.
    Stalled,
    /// Closed or failed. Events only return buffers.
    Ended,
}

#[derive(Debug)]
struct Flow {
    server: ProcessId,
    id: u64,
    slot: Slot,
    params: Params,
    timeout: Duration,
    phase: Phase,
    entry: Option<Handle>,
    reply: Option<Handle>,
    requests: usize,
    sender: Sender,
    receiver: Receiver,
    /// Parts that the server has confirmed, in earlier bursts.
    counted: u64,
    /// Second copies that the tally has been told of.
    duplicates: u64,
    round_started: Instant,
    /// How far the flow had come at a tick, and since when it has been there.
    watched: (u64, Instant),
}

impl FlowClient {
    pub(crate) fn new(
        node: &mut Node,
        spec: &Spec,
        servers: &[Destination],
    ) -> Result<Self, Error> {
        let (space, each) = (Space::FIRST_CLIENT, servers.iter().enumerate());
        let flows = each.map(|(index, server)| Flow::new(node, space.slot(index), spec, server.id));
        let flows = flows.collect::<Result<_, _>>()?;
        Ok(Self { flows, busy: 0 })
    }

    fn each(&mut self, mut act: impl FnMut(&mut Flow)) {
        self.flows.iter_mut().for_each(&mut act);
        self.busy = self.flows.iter().filter(|flow| flow.is_busy()).count();
    }
}

impl Client for FlowClient {
    fn open(&mut self, node: &mut Node, tally: &mut Tally) {
        self.each(|flow| flow.attempt(node, tally, |flow, node, _| flow.open(node)));
    }

    fn start(&mut self, node: &mut Node, tally: &mut Tally) {
        spin_for(node, self.flows.iter().any(|flow| flow.params.echoes));
        self.each(|flow| flow.attempt(node, tally, Flow::start));
    }

    #[inline(always)]
    fn handle(&mut self, node: &mut Node, mut event: Event, tally: &mut Tally) {
        let (index, step) = split(event.token);
        let flow = &mut self.flows[index];
        let was_busy = flow.is_busy();
        if let Err(cause) = flow.handle(node, step, &mut event, tally) {
            flow.fail(node, tally, 1, cause);
        }
        self.busy = self.busy + usize::from(flow.is_busy()) - usize::from(was_busy);
    }

    fn tick(&mut self, node: &mut Node, tally: &mut Tally) {
        self.each(|flow| flow.attempt(node, tally, Flow::tick));
    }

    fn close(&mut self, node: &mut Node) {
        spin_for(node, false);
        self.each(|flow| flow.close(node));
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.busy == 0
    }
}

impl Flow {
    fn new(node: &mut Node, slot: Slot, spec: &Spec, server: ProcessId) -> Result<Self, Error> {
        let params = Params {
            echoes: spec.test == Test::Pingpong,
            size: spec.size as usize,
            window: spec.concurrency as usize,
            check: spec.check,
        };
        let (id, now) = (first_id(), node.now());
        let put = Put::new(server, PORTAL, id).timeout(spec.timeout);
        Ok(Self {
            server,
            id,
            slot,
            params,
            timeout: spec.timeout,
            phase: Phase::Opening,
            entry: None,
            reply: None,
            requests: 0,
            sender: Sender::new(node, put, slot, params, id)?,
            receiver: Receiver::new(params, !id),
            counted: 0,
            duplicates: 0,
            round_started: now,
            watched: (0, now),
        })
    }

    #[inline]
    fn is_busy(&self) -> bool {
        match self.phase {
            Phase::Idle => false,
            Phase::Ended => {
                self.entry.or(self.reply).is_some() || self.requests > 0 || !self.sender.is_idle()
            }
            _ => true,
        }
    }

    fn attempt(
        &mut self,
        node: &mut Node,
        tally: &mut Tally,
        act: impl FnOnce(&mut Self, &mut Node, &mut Tally) -> Result<(), Cause>,
    ) {
        if let Err(cause) = act(self, node, tally) {
            self.fail(node, tally, 1, cause);
        }
    }

    fn open(&mut self, node: &mut Node) -> Result<(), Cause> {
        let ring = node.buffer(usize::from(self.params.echoes) * self.params.ring_bytes())?;
        let entry = receiver::entry(self.server, self.id, self.slot);
        self.entry = Some(node.attach(entry, ring)?);
        self.ask(node, Command::Open(self.params, self.timeout), self.timeout)
    }

    fn start(&mut self, node: &mut Node, tally: &mut Tally) -> Result<(), Cause> {
        self.phase = Phase::Sending;
        self.round_started = tally.read_clock(node);
        self.watched.1 = tally.now;
        if !self.params.echoes {
            self.sender.start_sampling();
        }
        // The server has checked all that was sent before.
        self.sender.allowed = if self.params.echoes || self.params.is_checked() {
            self.sender.sent + self.params.ring_parts() as u64
        } else {
            u64::MAX
        };
        Ok(self.sender.pump(node)?)
    }

    #[inline(always)]
    fn handle(
        &mut self,
        node: &mut Node,
        step: u8,
        event: &mut Event,
        tally: &mut Tally,
    ) -> Result<(), Cause> {
        match step {
            step::PART => self.sender.reclaim(event)?,
            step::TIMED_PART => {
                self.sender.reclaim(event)?;
                if let Some(started) = self.sender.take_sample() {
                    let latency = tally.read_clock(node) - started;
                    tally.record(latency);
                }
                self.stop_if_due(tally);
            }
            step::ARRIVAL if event.memory.is_some() => {
                self.entry = None;
                return Ok(event.status.clone()?);
            }
            // A part that broke off is sent again, or is missed in the end.
            step::ARRIVAL if event.status.is_err() => return Ok(()),
            step::ARRIVAL if self.params.echoes => self.echoed(node, event, tally)?,
            step::ARRIVAL => self.progressed(event.header_data),
            step::REQUEST => {
                self.requests -= 1;
                return Ok(event.status.clone()?);
            }
            _ => return self.reply_arrived(node, event, tally),
        }
        self.proceed(node)
    }

    #[inline(always)]
    fn proceed(&mut self, node: &mut Node) -> Result<(), Cause> {
        self.sender.pump(node)?;
        if self.phase == Phase::Draining
            && self.sender.is_idle()
            && !(self.params.echoes && self.receiver.received.parts < self.sender.sent)
        {
            self.phase = Phase::Counting;
            self.ask(node, Command::Count, self.timeout)?;
        }
        Ok(())
    }

    #[inline]
    fn echoed(&mut self, node: &mut Node, event: &Event, tally: &mut Tally) -> Result<(), Cause> {
        if !self.receiver.accept(node, event) || self.phase != Phase::Sending {
            return Ok(());
        }
        if self.receiver.received.errors > 0 || event.header_data & ERROR_FLAG != 0 {
            self.phase = Phase::Draining;
            return Ok(());
        }
        // The next round leaves first, so that the bookkeeping overlaps its flight.
        if tally.is_running() {
            self.sender.allowed += self.params.parts() as u64;
            self.sender.pump(node)?;
        } else {
            self.phase = Phase::Draining;
        }
        let started = std::mem::replace(&mut self.round_started, tally.read_clock(node));
        tally.record((self.round_started - started) / 2);
        tally.completed += 1;
        Ok(())
    }

    #[inline]
    fn progressed(&mut self, checked: u64) {
        match self.phase {
            Phase::Sending if checked & ERROR_FLAG != 0 => self.stop(),
            Phase::Sending => {
                let allowed = checked + self.params.ring_parts() as u64;
                // Rounded down, so that a stream can always stop at the end of a message.
                let allowed = allowed - allowed % self.params.parts() as u64;
                self.sender.allowed = self.sender.allowed.max(allowed);
            }
            _ => {}
        }
    }

    fn stop_if_due(&mut self, tally: &Tally) {
        if self.phase == Phase::Sending && !self.params.echoes && !tally.is_running() {
            self.stop();
        }
    }

    fn stop(&mut self) {
        self.phase = Phase::Draining;
        self.sender.allowed = (self.sender.sent).next_multiple_of(self.params.parts() as u64);
    }

    /// An entry that outlives its messages has no deadline for each, so silence is noticed here.
    fn tick(&mut self, node: &mut Node, tally: &mut Tally) -> Result<(), Cause> {
        if !matches!(self.phase, Phase::Sending | Phase::Draining) {
            return Ok(());
        }
        if self.is_stalled(self.sender.sent + self.receiver.received.parts, tally) {
            if !self.sender.is_idle() {
                return Err(self.silence());
            }
            (self.phase, self.sender.allowed) = (Phase::Stalled, 0);
            return self.ask(node, Command::Count, LAST_TIMEOUT.min(self.timeout));
        }
        self.stop_if_due(tally);
        self.proceed(node)
    }

    fn is_stalled(&mut self, position: u64, tally: &Tally) -> bool {
        if position != self.watched.0 {
            self.watched = (position, tally.now);
        }
        tally.now - self.watched.1 > self.timeout
    }

    fn ask(&mut self, node: &mut Node, command: Command, timeout: Duration) -> Result<(), Cause> {
        let entry = Entry::for_put(REPLY_PORTAL, self.id).timeout(timeout);
        let entry = entry.source(self.server).fail_with_source();
        let reply = node.buffer(MESSAGE_BYTES)?;
        self.reply = Some(node.attach(entry.token(self.slot.token(step::REPLY)), reply)?);
        self.tell(node, command, timeout)
    }

    fn tell(&mut self, node: &mut Node, command: Command, timeout: Duration) -> Result<(), Cause> {
        let mut request = node.buffer(MESSAGE_BYTES)?;
        control::encode_request(self.id, command, &mut request);
        let put = Put::new(self.server, PORTAL, control::MATCH_BITS).timeout(timeout);
        node.put(put.token(self.slot.token(step::REQUEST)), request)?;
        self.requests += 1;
        Ok(())
    }

    #[cold]
    fn reply_arrived(
        &mut self,
        node: &mut Node,
        event: &mut Event,
        tally: &mut Tally,
    ) -> Result<(), Cause> {
        self.reply = None;
        event.status.clone()?;
        let buffer = event
            .memory
            .take()
            .and_then(|memory| memory.into_buffer().ok());
        let reply = buffer.and_then(|buffer| control::decode_reply(&buffer[..event.length]));
        let reply = reply.ok_or_else(|| Cause::new("the reply has the wrong magic or type"))?;
        let received = reply.map_err(|status| Cause::refusal(status, None))?;
        tally.read_clock(node);
        match self.phase {
            Phase::Opening => self.phase = Phase::Idle,
            Phase::Counting | Phase::Stalled => self.count(node, &received, tally)?,
            _ => {}
        }
        Ok(())
    }

    fn count(&mut self, node: &mut Node, got: &Received, tally: &mut Tally) -> Result<(), Cause> {
        let (sent, is_stalled) = (self.sender.sent, self.phase == Phase::Stalled);
        let echoes = self.params.echoes.then(|| self.receiver.count(node));
        let ends = [("the server", Some(got)), ("the client", echoes.as_ref())];
        let ends = || {
            ends.into_iter()
                .filter_map(|(name, end)| Some((name, end?)))
        };
        let is_open =
            ends().any(|(_, end)| end.parts < sent) && ends().all(|(_, end)| end.errors == 0);
        if is_open && !is_stalled && !self.is_stalled(!got.parts, tally) {
            return self.ask(node, Command::Count, self.timeout);
        }
        self.phase = Phase::Idle;
        if !self.params.echoes {
            let good = got.parts.min(sent).saturating_sub(got.errors);
            tally.completed += good.saturating_sub(self.counted) / self.params.parts() as u64;
            self.counted = good;
        }
        let duplicates = ends().map(|(_, end)| end.duplicates).sum::<u64>();
        tally.duplicates +=
            duplicates.saturating_sub(std::mem::replace(&mut self.duplicates, duplicates));
        let may_resend = self.may_resend(node);
        match ends().try_for_each(|(name, end)| end.audit(sent, name, may_resend)) {
            Err((errors, cause)) => self.fail(node, tally, errors, cause),
            Ok(()) if is_stalled => return Err(self.silence()),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Whether either end, or a router, can have sent a PUT again by another path.
    fn may_resend(&self, node: &Node) -> bool {
        let ways = node.ways(self.server).unwrap_or_default();
        let has_one_path = matches!(&ways[..], [only] if only.gateway.is_none());
        !has_one_path || node.stats().messages_resent > 0
    }

    fn silence(&self) -> Cause {
        let timeout = self.timeout;
        Cause::timeout(format_args!(
            "timed out after {timeout:?}: a message was lost, or the server is stopped"
        ))
    }

    #[cold]
    fn fail(&mut self, node: &mut Node, tally: &mut Tally, errors: u64, mut cause: Cause) {
        if self.phase == Phase::Stalled && cause.transport == Some(ErrorKind::TimedOut) {
            cause = self.silence();
        }
        if self.phase != Phase::Ended {
            tally.fail(self.server, errors, cause);
            self.close(node);
        }
    }

    fn close(&mut self, node: &mut Node) {
        if std::mem::replace(&mut self.phase, Phase::Ended) == Phase::Ended {
            return;
        }
        self.sender.allowed = 0;
        for handle in [self.entry, self.reply].into_iter().flatten() {
            node.unlink(handle);
        }
        let _ = self.tell(node, Command::Close, LAST_TIMEOUT.min(self.timeout));
    }
}
