//! Tells the LNDs when they may connect, and which messages are to wait for that.

use std::time::Duration;

use super::Core;
use super::records::{Message, Role};
use crate::backoff::{LONGEST_RELAPSE_PAUSE, Path};
use crate::header::Kind;
use crate::peer::Connecting;
use crate::{Error, ErrorKind, Level, MessageId, PeerId, Stage, Stall, Time, Topic, ping};

/// A connection that ends sooner does not show that its peer is well.
const PROBATION: Duration = Duration::from_secs(1);

impl Core {
    fn path_of(&self, peer: PeerId) -> Path {
        (self.peers[peer].ni, self.peers[peer].id)
    }

    /// A message has no connection. Returns when its LND may make one, or else the error to finish
    /// it with now.
    #[cold]
    pub fn await_connection(&mut self, id: MessageId) -> Result<Time, Error> {
        let message = &self.messages[id.0.slot()];
        let (peer, rest) = (message.peer, self.backoff.get(self.path_of(message.peer)));
        let due = match rest {
            None => self.now,
            Some(rest) if is_ping(message) => rest.until_for_pings,
            // Waiting would keep it from a way that works, or hold its sender's router credit.
            Some(rest)
                if rest.until > self.now + LONGEST_RELAPSE_PAUSE
                    && (matches!(message.role, Role::Forward(_))
                        || self.has_working_detour(message, &rest.cause)) =>
            {
                return Err(rest.cause.clone());
            }
            Some(rest) => rest.until,
        };
        let is_resting = due > self.now;
        let obstacle = rest.filter(|_| is_resting).map(|rest| rest.cause.clone());
        self.peers[peer]
            .connecting
            .get_or_insert(Connecting { obstacle });
        self.stall(
            peer,
            if is_resting {
                Stall::Backoff
            } else {
                Stall::Connecting
            },
        );
        Ok(due)
    }

    /// An attempt begins. An earlier answer from the peer says nothing of this one.
    pub fn connect_started(&mut self, peer: PeerId) {
        if let Some(connecting) = &mut self.peers[peer].connecting {
            connecting.obstacle.take_if(|cause| !may_pass(cause));
        }
    }

    /// Says what holds up a connection, for the operations whose deadlines pass meanwhile.
    pub fn connection_held_up(&mut self, peer: PeerId, cause: Error) {
        let obstacle = Some(cause);
        self.peers[peer].connecting = Some(Connecting { obstacle });
    }

    /// The last attempt at a connection to a peer has failed. Returns when the next may start.
    #[cold]
    pub fn connect_failed(&mut self, peer: PeerId, cause: &Error) -> Time {
        let was_wanted = self.peers[peer].connecting.is_some();
        if !was_wanted || matches!(cause.kind(), ErrorKind::Cancelled | ErrorKind::InvalidInput) {
            return self.now;
        }
        self.stats.connect_failures += 1;
        // Otherwise the operations fail now, and their owner has the cause.
        let level = if may_pass(cause) {
            Level::Warn
        } else {
            Level::Debug
        };
        self.log_failure(level, Topic::Connect, cause);
        self.charge(peer, cause);
        self.connection_held_up(peer, cause.clone());
        let path = self.path_of(peer);
        let due = self.backoff.failed(path, self.now, cause);
        self.wake_at(self.backoff.next_sweep);
        due
    }

    /// Whether a message is to wait for another attempt, after one has failed with `cause`.
    #[cold]
    pub fn waits_for_retry(&self, id: MessageId, cause: &Error) -> bool {
        let message = &self.messages[id.0.slot()];
        may_pass(cause)
            && matches!(message.role, Role::Request)
            && !is_ping(message)
            && !self.has_working_detour(message, cause)
    }

    fn has_working_detour(&self, message: &Message, cause: &Error) -> bool {
        let way = (self.second_wish(message, cause)).and_then(|wish| self.best_ways(&wish));
        way.is_some_and(|(way, _)| self.is_working(way.ni, way.hop))
    }

    /// A peer can be sent to, whichever side has connected. That ends its back-off.
    pub fn connected(&mut self, peer: PeerId) {
        let rest = self.backoff.end(self.path_of(peer));
        let path = &mut self.peers[peer];
        if path.connecting.take().is_some() {
            path.dialed = Some((self.now, rest.map_or(0, |rest| rest.relapses)));
        }
        if !std::mem::replace(&mut path.is_connected, true) {
            let (id, via) = (path.id, path.via);
            let text = format_args!("connected to {id} from {via}");
            self.log(Level::Debug, Topic::Connection, Some(id), text);
        }
    }

    pub(super) fn disconnected(&mut self, peer: PeerId, cause: &Error) {
        let path = &mut self.peers[peer];
        (path.connecting, path.is_connected) = (None, false);
        if let Some((since, relapses)) = path.dialed.take()
            && self.now < since + PROBATION
        {
            let relapses = relapses.saturating_add(1);
            let path = self.path_of(peer);
            self.backoff.relapsed(path, self.now, relapses, cause);
            self.wake_at(self.backoff.next_sweep);
        }
    }

    /// From half of `pause` to all of it, so that nodes which failed together do not return together.
    pub fn jitter(&mut self, pause: Duration) -> Duration {
        pause.mul_f64(self.backoff.share(0.5))
    }

    /// The share of a configured interval to wait this time, so that nodes drift apart.
    pub(super) fn drift(&mut self) -> f64 {
        self.backoff.share(0.75)
    }
}

/// An address or path that does not resolve may only want a subnet manager that is being replaced.
/// Any other failure is an answer.
fn may_pass(cause: &Error) -> bool {
    matches!(cause.stage(), Some(Stage::Address | Stage::Route))
}

/// Also a push, which tells a peer our NIDs.
fn is_ping(message: &Message) -> bool {
    matches!(message.role, Role::Request)
        && matches!(message.header.kind, Kind::Put { address, .. } | Kind::Get { address, .. }
            if address.portal == ping::PORTAL)
}
