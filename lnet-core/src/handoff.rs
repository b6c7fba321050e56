//! The seam between a core and the other workers of its node.
//!
//! A peer may answer on any connection that it has to our NID, and from any NID of its own. So one
//! worker owns them all. It may also answer through any gateway, so one worker owns all of those. The
//! core asks who owns a peer, and hands off whatever is another's. The node does the rest.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt::Debug;
use std::time::Duration;

use ulnet_memory::Memory;

use crate::clock::Clock;
use crate::header::Header;
use crate::{
    Action, Error, Handle, Inboxes, MessageId, Net, NiId, Nid, PeerId, ProcessId, QueueId, Table,
    Time, Traffic,
};

/// How long a path to another worker's neighbour is kept, so that no message has to look it up.
const KEEP: Duration = Duration::from_secs(30);

/// The table of which worker owns which neighbour, as one worker sees it. `None` is that worker.
pub trait PeerOwners: Debug + Send {
    /// A neighbour that has no owner goes to this worker if it `claims` it, else to the least loaded.
    fn owner(&self, id: ProcessId, claims: bool, now: Time) -> Option<u16>;
    /// The same with a claim, for a path that has been made.
    fn hold(&self, id: ProcessId, now: Time) -> Option<u16>;
    /// That path has been forgotten.
    fn release(&self, id: ProcessId);
    /// Gives all of one peer's NIDs one owner. Returns whether any has moved.
    fn unite(&self, ids: &[ProcessId], is_gateway: bool, now: Time) -> bool;
    /// Where every worker notes its inboxes.
    fn inboxes(&self) -> Inboxes;
    /// Takes when this worker last heard anything on a network, and returns when any did.
    fn heard(&self, net: Net, at: Option<Time>) -> Option<Time>;
    /// The other worker that puts this seed in its handles.
    fn worker_with_seed(&self, seed: u64) -> Option<u16>;
}

/// A peer's request for a connection, in the terms of the LND that heard it. Dropping it hangs up.
pub type ConnectionRequest = Box<dyn Any + Send>;

/// Who must answer a request for a connection.
#[derive(Clone, Copy, Debug)]
pub enum Recipient {
    /// The worker that owns the peer.
    Worker(u16),
    /// The interface that the request names, which shares the listener's address.
    Interface(NiId),
}

/// A message, and the path on which it is to leave or has arrived.
#[derive(Debug)]
pub struct Relayed<P> {
    /// The local interface.
    pub via: Nid,
    /// The neighbour.
    pub hop: ProcessId,
    /// Its header.
    pub header: Header,
    /// Its payload.
    pub payload: P,
}

/// The payload of a message that another worker is to send.
#[derive(Debug)]
pub enum RelayedPayload {
    /// A router buffer, which must come back.
    Lent(Memory),
    /// A ping's or a push's.
    Copied(Vec<u8>),
}

/// What the node must do for a core that is one of several workers.
#[derive(Debug)]
pub enum Handoff {
    /// Give this to that worker's LND for this NID.
    Connection(u16, Nid, ConnectionRequest),
    /// Have the owner [start](crate::Core::start_delegated) what the user has this handle for.
    Delegate {
        /// The worker.
        owner: u16,
        /// The user's.
        handle: Handle,
        /// What to start.
        action: Action,
        /// When it times out, on either worker.
        deadline: Time,
        /// Its memory.
        memory: Memory,
    },
    /// Ask for the end of what was delegated.
    Unlink(Handle),
    /// Its deadline has passed.
    Expire(Handle),
    /// [End](crate::Core::end_delegated) it now.
    Fail(Handle, Error),
    /// Have that worker [send](crate::Core::send_for_worker) this, and then
    /// [finish](crate::Core::finish_relayed) it. Its credits, deadline and resends stay here.
    Send(u16, MessageId, Relayed<RelayedPayload>),
    /// The message that was sent for another worker with this token has left or failed.
    Sent(u32, Memory, Result<(), Error>),
    /// Have that worker [receive](crate::Core::receive_relayed) the REPLY to its ping, or a PUT for its
    /// inbox.
    Receive(u16, Relayed<Vec<u8>>),
    /// Have every worker [fail](crate::Core::fail_relayed_pings) its pings that await this neighbour.
    Lost(ProcessId, Error),
    /// Have that worker [keep](crate::Core::keep_counts) what this one has counted on a path to its neighbour.
    Counts(u16, Nid, ProcessId, Box<Traffic>),
    /// Have every worker [readmit](crate::Core::readmit_puts) the PUTs that wait for this one's inboxes.
    Room,
    /// Have that worker, or with `None` every one, [learn](crate::Core::learn_from_push) from a push.
    Push(Option<u16>, Header, Vec<u8>),
    /// Have every worker [review](crate::Core::review_owners) its paths.
    Moved,
    /// Close the connections of a path that has become another worker's, and release it.
    Evict(NiId, PeerId),
}

/// What a core that is one of several workers keeps.
#[derive(Debug)]
pub(crate) struct Workers {
    pub(crate) owners: Box<dyn PeerOwners>,
    pub(crate) handoffs: VecDeque<Handoff>,
    /// The event queue of what it does for the others.
    pub(crate) queue: QueueId,
    /// PUTs that they have handed to it, and for which its inbox has no room yet.
    pub(crate) handed: Vec<Relayed<Vec<u8>>>,
    /// Paths to others' neighbours. Each has a hold.
    kept: Table<()>,
    kept_until: Time,
}

impl Workers {
    pub(crate) fn new(owners: Box<dyn PeerOwners>, queue: QueueId) -> Self {
        Self {
            owners,
            handoffs: VecDeque::new(),
            queue,
            handed: Vec::new(),
            kept: Table::default(),
            kept_until: Time::NEVER,
        }
    }

    /// Returns whether the caller must take a hold on the path.
    pub(crate) fn keep(&mut self, peer: PeerId, clock: &mut Clock) -> bool {
        let is_new = self.kept.get(peer.0).is_none();
        if is_new {
            self.kept.insert(peer.0, ());
            self.kept_until = self.kept_until.min(clock.now + KEEP);
            clock.wake_at(self.kept_until);
        }
        is_new
    }

    /// Returns whether the caller must release the path.
    pub(crate) fn let_go(&mut self, peer: PeerId) -> bool {
        self.kept.remove(peer.0).is_some()
    }

    pub(crate) fn kept_until(&self) -> Time {
        self.kept_until
    }

    /// The caller must release each.
    pub(crate) fn take_kept(&mut self) -> Vec<PeerId> {
        self.kept_until = Time::NEVER;
        let kept = std::mem::take(&mut self.kept);
        kept.iter().map(|(index, ())| PeerId(index)).collect()
    }
}
