//! What every LND keeps while it connects: the messages that wait for a connection, the attempts
//! that wait for their time, and the address that each passive connection came from.
//!
//! The core decides how long a back-off lasts. The LND makes the attempts and sets the timers.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};

use crate::{Error, LndContext, MessageId, PeerId, ProcessId, Table, Time, invalid};

/// The connecting state of one interface. `A` describes one attempt to the LND.
#[derive(Debug)]
pub struct Connector<A> {
    /// The port on which PID 12345 listens.
    service: u16,
    peers: HashMap<u32, Pending>,
    /// With the times at which they are due, on the LND's clock.
    delayed: Vec<(Time, PeerId, A)>,
    /// By the LND's index of each passive connection.
    hosts: Table<IpAddr>,
    closed: Option<Error>,
}

#[derive(Debug, Default)]
struct Pending {
    waiting: VecDeque<MessageId>,
    /// Under way or delayed.
    attempts: u32,
    backoff_until: Option<Time>,
}

impl<A> Connector<A> {
    /// For a network on which PID 12345 listens on the port `service`.
    pub fn new(service: u16) -> Self {
        Self {
            service,
            peers: HashMap::new(),
            delayed: Vec::new(),
            hosts: Table::default(),
            closed: None,
        }
    }

    fn pending(&mut self, peer: PeerId) -> &mut Pending {
        self.peers.entry(peer.0).or_default()
    }

    /// Where a process listens.
    pub fn address_of(&self, id: ProcessId) -> Result<SocketAddr, Error> {
        let service = (id == id.nid().into()).then_some(self.service);
        match (id.nid().ip(), service.or(id.user_port())) {
            (Some(address), Some(port)) => Ok(SocketAddr::new(address, port)),
            _ => Err(invalid(format_args!(
                "{id} names no port; use PID 12345, or U and the peer's port"
            ))),
        }
    }

    /// Queues a message that has no connection, and returns when an attempt may start for it, on
    /// the core's clock. `None` means that the message has been failed instead.
    pub fn enqueue(&mut self, core: &mut LndContext, message: MessageId) -> Option<Time> {
        let due = (self.closed.clone()).map_or_else(|| core.await_connection(message), Err);
        let due = due.map_err(|cause| core.finish(message, Err(cause))).ok()?;
        let waiting = &mut self.pending(core.next_hop(message)).waiting;
        waiting.push_back(message);
        Some(due)
    }

    /// Whether any message waits for a connection to the peer.
    pub fn has_waiting(&self, peer: PeerId) -> bool {
        (self.peers.get(&peer.0)).is_some_and(|pending| !pending.waiting.is_empty())
    }

    /// Removes the waiting messages that `pick` accepts, oldest first.
    pub fn dequeue(&mut self, peer: PeerId, pick: impl Fn(&MessageId) -> bool) -> Vec<MessageId> {
        let waiting = &mut self.pending(peer).waiting;
        let (picked, kept): (Vec<_>, _) = waiting.drain(..).partition(pick);
        *waiting = kept.into();
        picked
    }

    /// How many attempts are under way or delayed.
    pub fn attempts(&self, peer: PeerId) -> u32 {
        self.peers.get(&peer.0).map_or(0, |one| one.attempts)
    }

    /// Counts new attempts. Each lasts through all its retries, until `end_attempt`.
    pub fn begin_attempts(&mut self, peer: PeerId, count: u32) {
        self.pending(peer).attempts += count;
    }

    /// An attempt has become a connection, or failed.
    pub fn end_attempt(&mut self, peer: PeerId) {
        self.pending(peer).attempts -= 1;
    }

    /// Keeps an attempt until it is due.
    pub fn delay(&mut self, peer: PeerId, attempt: A, due: Time) {
        self.delayed.push((due, peer, attempt));
    }

    /// The same for a back-off, which can be shortened or cancelled.
    pub fn back_off(&mut self, peer: PeerId, attempt: A, until: Time) {
        self.pending(peer).backoff_until = Some(until);
        self.delay(peer, attempt, until);
    }

    /// Whether the peer's attempts wait for the end of a back-off.
    pub fn is_backing_off(&self, peer: PeerId) -> bool {
        (self.peers.get(&peer.0)).is_some_and(|pending| pending.backoff_until.is_some())
    }

    /// Ends the peer's back-off at `due`, if it would last longer, and returns whether it would.
    pub fn shorten_backoff(&mut self, peer: PeerId, due: Time) -> bool {
        let until = self.pending(peer).backoff_until.as_mut();
        let Some(until) = until.filter(|until| due < **until) else {
            return false;
        };
        *until = due;
        let own = self.delayed.iter_mut().filter(|one| one.1 == peer);
        own.for_each(|one| one.0 = due);
        true
    }

    /// Ends the peer's back-off, and the attempts that wait for it.
    pub fn cancel_backoff(&mut self, peer: PeerId) {
        if self.is_backing_off(peer) {
            let cancelled = self.take_delayed(|_, other| other == peer).len();
            self.pending(peer).attempts -= cancelled as u32;
        }
    }

    /// Removes the delayed attempts that `pick` accepts by their time and peer, oldest first.
    pub fn take_delayed(&mut self, pick: impl Fn(Time, PeerId) -> bool) -> Vec<(PeerId, A)> {
        let picked = self.delayed.extract_if(.., |one| pick(one.0, one.1));
        let picked: Vec<_> = picked.map(|(_, peer, attempt)| (peer, attempt)).collect();
        for &(peer, _) in &picked {
            self.pending(peer).backoff_until = None;
        }
        picked
    }

    /// When the next delayed attempt is due.
    pub fn next_due(&self) -> Time {
        (self.delayed.iter().map(|one| one.0).min()).unwrap_or(Time::NEVER)
    }

    /// Drops a peer's attempts, since another peer may get its id. No message may wait for it.
    pub fn forget(&mut self, peer: PeerId) {
        let pending = self.peers.remove(&peer.0);
        if pending.is_some_and(|one| one.attempts > 0) {
            self.delayed.retain(|one| one.1 != peer);
        }
    }

    /// Calls `accept`, which returns a connection's index, if `host` may have another connection.
    /// Otherwise `refusal` is given the reason.
    pub fn accept<E>(
        &mut self,
        core: &mut LndContext,
        host: IpAddr,
        refusal: impl FnOnce(String) -> E,
        accept: impl FnOnce() -> Result<u32, E>,
    ) -> Result<u32, E> {
        core.enter_host(host).map_err(refusal)?;
        let index = accept().inspect_err(|_| core.leave_host(host))?;
        self.hosts.insert(index, host);
        Ok(index)
    }

    /// A connection has closed. If it was accepted, it no longer counts against its host.
    pub fn connection_closed(&mut self, core: &mut LndContext, index: u32) {
        if let Some(host) = self.hosts.remove(index) {
            core.leave_host(host);
        }
    }

    /// From now on `enqueue` fails every message with `cause`.
    pub fn close(&mut self, cause: &Error) {
        self.closed = Some(cause.clone());
    }
}

#[cfg(test)]
mod tests {
    use ulnet_memory::Key;

    use super::*;
    use crate::{ErrorKind, Nid};

    const ONE: PeerId = PeerId(1);
    const TWO: PeerId = PeerId(2);

    /// `ONE` backs off with two attempts until 100, and `TWO` retries one at 50.
    fn connector() -> Connector<char> {
        let mut connector = Connector::new(987);
        connector.begin_attempts(ONE, 2);
        connector.back_off(ONE, 'a', Time(100));
        connector.back_off(ONE, 'b', Time(100));
        connector.begin_attempts(TWO, 1);
        connector.delay(TWO, 'c', Time(50));
        connector
    }

    fn due(connector: &mut Connector<char>, now: u64) -> String {
        let due = connector.take_delayed(|due, _| due <= Time(now));
        due.into_iter().map(|(_, attempt)| attempt).collect()
    }

    #[test]
    fn attempts_come_out_at_their_time_and_still_count() {
        let mut connector = connector();
        assert_eq!(connector.next_due(), Time(50));
        assert_eq!(due(&mut connector, 49), "");
        assert_eq!(due(&mut connector, 50), "c");
        assert!(connector.is_backing_off(ONE));
        assert_eq!(due(&mut connector, 100), "ab");
        assert!(!connector.is_backing_off(ONE));
        assert_eq!(connector.next_due(), Time::NEVER);
        connector.end_attempt(ONE);
        assert_eq!((connector.attempts(ONE), connector.attempts(TWO)), (1, 1));
    }

    #[test]
    fn only_a_backoff_is_shortened_and_none_is_lengthened() {
        let mut connector = connector();
        assert!(!connector.shorten_backoff(ONE, Time(200)));
        assert!(!connector.shorten_backoff(TWO, Time(10)));
        assert!(connector.shorten_backoff(ONE, Time(20)));
        assert!(!connector.shorten_backoff(ONE, Time(30)));
        assert_eq!(due(&mut connector, 20), "ab");
    }

    #[test]
    fn cancelling_a_backoff_ends_its_attempts_and_no_retry() {
        let mut connector = connector();
        connector.cancel_backoff(ONE);
        connector.cancel_backoff(TWO);
        assert_eq!((connector.attempts(ONE), connector.attempts(TWO)), (0, 1));
        assert!(!connector.is_backing_off(ONE));
        assert_eq!(due(&mut connector, 100), "c");
    }

    #[test]
    fn a_forgotten_peer_leaves_nothing_to_the_next_with_its_id() {
        let mut connector = connector();
        connector.forget(ONE);
        assert_eq!(connector.attempts(ONE), 0);
        assert!(!connector.is_backing_off(ONE));
        assert_eq!(due(&mut connector, 100), "c");
    }

    #[test]
    fn waiting_messages_keep_their_order() {
        let mut connector = connector();
        let [a, b, c] = [1, 2, 3].map(|key| MessageId(Key(key)));
        connector.pending(ONE).waiting.extend([a, b, c]);
        assert!(connector.has_waiting(ONE) && !connector.has_waiting(TWO));
        assert_eq!(connector.dequeue(ONE, |&message| message == b), [b]);
        assert_eq!(connector.dequeue(ONE, |_| true), [a, c]);
        assert!(!connector.has_waiting(ONE));
    }

    #[test]
    fn only_pid_12345_and_user_ids_have_an_address() {
        let nid: Nid = "192.0.2.1@o2ib".parse().unwrap();
        let address = |id| connector().address_of(id).map(|found| found.to_string());
        assert_eq!(address(nid.into()).unwrap(), "192.0.2.1:987");
        assert_eq!(address(ProcessId::user(nid, 7)).unwrap(), "192.0.2.1:7");
        let cause = address(ProcessId::new(nid, 7)).unwrap_err();
        assert_eq!(cause.kind(), ErrorKind::InvalidInput);
    }
}
