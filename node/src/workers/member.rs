//! One worker's part among several: it sends what its core hands off, and acts on the others' messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use ulnet_core::header::Header;
use ulnet_core::{Core, Error, ErrorKind, Handoff, ProcessId, Time, error};

use super::Shared;
use super::carrier::Carrier;
use super::delegation::Delegation;
use super::delegator::Delegator;
use super::mailbox::Mail;
use super::message::Message;
use super::relay::Relay;
use crate::Waker;
use crate::drivers::Drivers;
use crate::simulated::Handoffs;

/// Messages handled before the interfaces have their turn again.
const BATCH: usize = 32;
/// For a peer to see that a connection has closed, before an ACK lets it send again.
const MOVING_PAUSE: Duration = Duration::from_millis(50);
/// Pushes past this many wait for their senders to try again.
const MAX_PUSHES: usize = 4096;

/// What a worker or listener is given, before it has a core.
#[derive(Debug)]
pub(crate) struct Place {
    pub(crate) shared: Arc<Shared>,
    /// A worker's number and its inbox. A listener has neither, and owns nobody.
    pub(super) inbox: Option<(usize, Receiver<Message>)>,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) shared: Arc<Shared>,
    worker: Option<u16>,
    pub(crate) mail: Mail,
    delegator: Delegator,
    carrier: Carrier,
    relay: Relay,
    /// Pushes that another worker received, and when to acknowledge each.
    pushes: VecDeque<(Time, Header)>,
    pub(crate) handoffs: Handoffs,
}

impl Member {
    pub(crate) fn join(Place { shared, inbox }: Place, core: &mut Core) -> Self {
        let worker = inbox.as_ref().map(|(index, _)| *index as u16);
        Self {
            carrier: Carrier::new(core.join(|seed| Box::new(shared.owners.enter(worker, seed)))),
            mail: Mail::new(shared.mailboxes.clone(), inbox),
            shared,
            worker,
            delegator: Delegator::default(),
            relay: Relay::new(),
            pushes: VecDeque::new(),
            handoffs: Handoffs::default(),
        }
    }

    pub(crate) fn number(&self) -> u16 {
        self.worker.unwrap_or(0)
    }

    pub(crate) fn moved_peers(&self) -> Vec<ProcessId> {
        self.shared.owners.moved_peers()
    }

    /// What the others wake it by.
    pub(crate) fn waker(&self) -> Option<Waker> {
        let mailbox = &self.shared.mailboxes[usize::from(self.worker?)];
        Some(mailbox.waker.clone())
    }

    /// Handles a batch of what the others have said, and returns whether there was any.
    #[inline(never)]
    pub(crate) fn receive(&mut self, core: &mut Core, drivers: &mut Drivers) -> bool {
        for count in 0..BATCH {
            let Some(message) = self.mail.receive() else {
                return count > 0;
            };
            // Accepting takes a card milliseconds, so traffic has its turn after each.
            let is_slow = matches!(message, Message::Connection(..));
            self.act_on(message, core, drivers);
            if is_slow {
                break;
            }
        }
        true
    }

    fn act_on(&mut self, message: Message, core: &mut Core, drivers: &mut Drivers) {
        match message {
            Message::Connection(nid, request) => {
                self.handoffs.connections += 1;
                if let Some(driver) = drivers.iter_mut().find(|one| one.nid.shares_address(nid)) {
                    driver.lnd.take_connection(core, request);
                }
            }
            Message::Send(from, id, relayed) => {
                self.handoffs.relays += 1;
                let (own, allocate) = (self.number(), |core: &Core, len| {
                    drivers.allocate(core.pool(), len)
                });
                let refusal = self.relay.send((core, own), (from, id, relayed), allocate);
                refusal
                    .into_iter()
                    .for_each(|answer| self.mail.send(answer));
            }
            Message::Sent(id, payload, result) => core.finish_relayed(id, payload, result),
            Message::Receive(message) => core.receive_relayed(message),
            Message::Lost(hop, cause) => core.fail_relayed_pings(hop, &cause),
            Message::Counts(via, hop, traffic) => core.keep_counts(via, hop, traffic),
            Message::Room => core.readmit_puts(),
            Message::Push(header, bytes) => {
                core.learn_from_push(&header, &bytes);
                if self.pushes.len() < MAX_PUSHES {
                    self.pushes.push_back((core.now() + MOVING_PAUSE, header));
                }
            }
            Message::Moved => {
                let has_left = self.shared.owners.who_has_left();
                core.review_owners();
                self.delegator.review(core, &has_left);
                self.carrier.review(core, &has_left);
                // A worker that has left makes no more room.
                core.readmit_puts();
            }
            Message::Delegate(delegation) => {
                self.handoffs.delegations += 1;
                let register =
                    |core: &Core, memory: &_| drivers.register_siblings(core.pool(), memory);
                self.carrier
                    .start((core, &mut self.mail), delegation, register);
            }
            Message::Unlink(one) => {
                (one.started_as.get().into_iter()).for_each(|&own| _ = core.unlink(own))
            }
            Message::Drain(one) => {
                (one.started_as.get().into_iter()).for_each(|&own| core.withdraw(own, None))
            }
            Message::CaughtUp(one) => {
                (one.started_as.get().into_iter()).for_each(|&own| core.set_inbox_full(own, false))
            }
            Message::Event(handle, event) => self.delegator.take_event(core, handle, event),
            Message::Short(inbox, from, bytes) => {
                (self.delegator).take_short((core, &mut self.mail), inbox, from, &bytes)
            }
            Message::Refusal(handle, cause) => self.delegator.fail(core, handle, &cause),
        }
    }

    /// The user has emptied a queue that was full.
    pub(crate) fn review_inboxes(&mut self, core: &mut Core) {
        self.delegator.review_inboxes(core, &mut self.mail);
    }

    /// Sends all that the core has for the others. That can give the LNDs work.
    #[inline(never)]
    pub(crate) fn send(&mut self, core: &mut Core, drivers: &mut Drivers) {
        loop {
            self.carrier.report(core, &mut self.mail);
            let Some(handoff) = core.next_handoff() else {
                return self.mail.flush();
            };
            self.hand_off(handoff, core, drivers);
        }
    }

    fn hand_off(&mut self, handoff: Handoff, core: &mut Core, drivers: &mut Drivers) {
        let (own, mail) = (self.number(), &mut self.mail);
        match handoff {
            Handoff::Connection(owner, nid, request) => {
                mail.send((owner, Message::Connection(nid, request)))
            }
            Handoff::Delegate {
                owner,
                handle,
                action,
                deadline,
                memory,
            } => {
                let delegation = Delegation::new((own, owner), handle, action, deadline, memory);
                self.delegator.start(mail, delegation);
            }
            Handoff::Unlink(handle) => self.delegator.unlink(core, mail, handle),
            Handoff::Expire(handle) => self.delegator.expire(core, handle),
            Handoff::Fail(handle, cause) => self.delegator.fail(core, handle, &cause),
            Handoff::Send(owner, id, relayed) => {
                mail.send((owner, Message::Send(own, id, relayed)))
            }
            Handoff::Sent(token, memory, result) => {
                mail.send(self.relay.sent(token, memory, result))
            }
            Handoff::Receive(worker, message) => mail.send((worker, Message::Receive(message))),
            Handoff::Lost(hop, cause) => mail.send_to_all(|| Message::Lost(hop, cause.clone())),
            Handoff::Counts(owner, via, hop, traffic) => {
                mail.send((owner, Message::Counts(via, hop, traffic)))
            }
            Handoff::Room => mail.send_to_all(|| Message::Room),
            Handoff::Push(Some(owner), header, bytes) => {
                mail.send((owner, Message::Push(header, bytes)))
            }
            Handoff::Push(None, header, bytes) => {
                mail.send_to_all(|| Message::Push(header, bytes.clone()))
            }
            Handoff::Moved => {
                self.handoffs.moves += 1;
                mail.send_to_all(|| Message::Moved)
            }
            Handoff::Evict(ni, peer) => {
                let id = core.peer_id(peer);
                let text =
                    format_args!("closed the connection to {id}: it has moved to another worker");
                if let Some(driver) = drivers.iter_mut().find(|one| one.ni == ni) {
                    (driver.lnd).disconnect(core, peer, &error(ErrorKind::Disconnected, text));
                }
                core.release_peer(peer);
                drivers.transmit(core);
            }
        }
    }

    /// No timer of its own is due before this.
    pub(crate) fn next_deadline(&self) -> Time {
        if self.mail.has_backlog() {
            return Time::default();
        }
        self.pushes.front().map_or(Time::NEVER, |(due, _)| *due)
    }

    pub(crate) fn expire(&mut self, core: &mut Core) {
        while let Some(&(_, header)) = self.pushes.front().filter(|(due, _)| *due <= core.now()) {
            self.pushes.pop_front();
            core.acknowledge_push(&header);
        }
    }

    pub(crate) fn sweep_spare_buffers(&mut self) {
        self.relay.sweep();
    }

    /// Whether any operation or entry waits for its final event from another worker.
    pub(crate) fn has_delegated(&self) -> bool {
        !self.delegator.is_empty()
    }

    /// Asks for the end of all of those.
    pub(crate) fn unlink_delegated(&self, core: &mut Core) {
        (self.delegator.handles().into_iter()).for_each(|handle| _ = core.unlink(handle));
    }

    /// Its connections are closed, and the others go on without it.
    pub(crate) fn leave(&mut self, core: &mut Core, drivers: &mut Drivers) {
        if let Some(worker) = self.worker {
            self.shared.owners.leave(worker);
            self.mail.send_to_all(|| Message::Moved);
            self.carrier.abandon_all(core, &mut self.mail);
        }
        self.send(core, drivers);
        self.mail.close();
    }

    /// Ends the copy that a forked child has. The threads of the others are gone, and may hold locks.
    pub(crate) fn orphan(mut self, core: &mut Core, cause: &Error) {
        (self.delegator.handles().into_iter())
            .for_each(|one| self.delegator.fail(core, one, cause));
        std::mem::forget(self);
    }
}
