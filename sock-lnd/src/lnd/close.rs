//! Ends a peer's connections, which all go together, as a kernel's do.

use std::time::Duration;

use ulnet_core::{
    Counted, Error, ErrorKind, Level, LndContext, MessageId, PeerId, Stage, Time, Topic, error,
};

use super::Sock;
use crate::fault::{Fault, lost, unsent};

/// How long a peer's other connections are read after it has closed one.
pub(super) const LINGER: Duration = Duration::from_secs(1);
const LINK_RETRY: Duration = Duration::from_millis(200);

impl Sock {
    #[cold]
    pub(super) fn broken(&mut self, core: &mut LndContext, index: u32, fault: Fault) {
        let peer = self.connections[index].peer;
        let is_closed = matches!(fault, Fault::Closed);
        if matches!(fault, Fault::Malformed(_)) {
            core.count(Counted::Malformed);
        }
        let cause = fault.into_error(core.peer_id(peer));
        if !is_closed {
            return self.abandon(core, peer, &cause);
        }
        let peer_ni = &mut self.peers[peer.0];
        let has_ended = |&index: &u32| self.connections[index].inbound.has_ended;
        if peer_ni.connections.iter().all(has_ended) {
            core.log_failure(Level::Debug, Topic::Connection, &cause);
            return self.lose_peer(core, peer, &cause);
        }
        if peer_ni.ending.is_none() {
            peer_ni.is_open = false;
            peer_ni.ending = Some((cause, self.io.timers.after(core, LINGER)));
            for &index in &peer_ni.connections {
                self.connections[index].socket.stop_sending();
            }
        }
    }

    /// Loses a peer for a fault, and takes back what has not left.
    pub(super) fn abandon(&mut self, core: &mut LndContext, peer: PeerId, cause: &Error) {
        core.log_failure(Level::Warn, Topic::Connection, cause);
        for &index in &self.peers[peer.0].connections {
            self.connections[index].socket.abandon();
        }
        self.lose_peer(core, peer, cause);
    }

    /// Closes a peer's connections and attempts, and fails all that depends on them.
    pub(super) fn lose_peer(&mut self, core: &mut LndContext, peer: PeerId, cause: &Error) {
        let peer_ni = self.peers.remove(peer.0).expect("a known peer");
        let waiting = self.connector.dequeue(peer, |_| true);
        if self.connector.attempts(peer) > 0 {
            for index in self.handshakes.keys() {
                if self.handshakes[index].attempt.peer == peer {
                    self.handshakes.remove(index);
                }
            }
        }
        self.connector.forget(peer);
        peer_ni.zc_acks.fail(core, cause);
        for index in peer_ni.connections {
            let connection = self.connections.remove(index).expect("a known connection");
            self.connector.connection_closed(core, index);
            connection.fail(&mut self.io, core, cause);
            core.count(Counted::Close);
        }
        let never_sent = unsent(cause);
        for message in waiting {
            core.finish(message, Err(never_sent.clone()));
        }
        core.peer_lost(peer, cause);
        core.release_peer(peer);
    }

    #[cold]
    pub(super) fn cancel(
        &mut self,
        core: &mut LndContext,
        message: MessageId,
        cause: Error,
        may_close: bool,
    ) {
        if !core.is_unfinished(message) {
            return;
        }
        let peer = core.next_hop(message);
        let Some(peer_ni) = self.peers.get_mut(peer.0) else {
            return;
        };
        let waiting = self.connector.dequeue(peer, |&other| other == message);
        if !waiting.is_empty() || peer_ni.zc_acks.withdraw(message) {
            return core.finish(message, Err(cause));
        }
        for index in peer_ni.connections.clone() {
            let connection = &mut self.connections[index];
            let has_begun = connection.has_begun(message);
            if has_begun && may_close {
                let id = core.peer_id(peer);
                let text = format_args!("closed the connection to {id} because {cause}");
                let cause = error(ErrorKind::Disconnected, text).at(Stage::Transfer, id);
                return self.abandon(core, peer, &cause);
            }
            if connection.cancel(&mut self.io, core, message) {
                let is_overdue = cause.kind() == ErrorKind::TimedOut;
                if is_overdue && !has_begun && connection.outbound.is_blocked {
                    let why = "waiting for room in the socket: the peer is slow or stopped";
                    core.explain_delay(message, Stage::Waiting, why);
                }
                core.finish(message, Err(cause));
                return self.process(core, index);
            }
        }
    }

    /// Tells the core if the link has changed, and ends every connection if it is down.
    #[cold]
    pub(super) fn check_link(&mut self, core: &mut LndContext) {
        self.link_retry = Time::NEVER;
        if let Err(cause) = self.port.link.refresh() {
            tracing::debug!("cannot list this host's addresses: {cause}");
            self.link_retry = self.io.timers.after(core, LINK_RETRY);
            return;
        }
        let (outage, nid) = (self.port.link.outage(), self.io.identity.id.nid());
        if outage.is_none() == self.link_is_up {
            return;
        }
        self.link_is_up = outage.is_none();
        core.link_changed(self.ni, self.link_is_up);
        let Some(why) = outage else {
            // It may be a new device with the old name.
            if let Some(device) = self.port.link.origin().device {
                self.port.listeners.iter().for_each(|one| one.pin(device));
            }
            return core.log(Level::Info, Topic::Link, None, format_args!("{nid} is up"));
        };
        let text = format_args!("{nid} is down: {why}");
        core.log(Level::Warn, Topic::Link, None, text);
        for peer in self.peers.keys().into_iter().map(PeerId) {
            let cause = lost(ErrorKind::Disconnected, core.peer_id(peer), &why);
            self.abandon(core, peer, &cause);
        }
    }
}
