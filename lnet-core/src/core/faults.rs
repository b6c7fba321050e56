//! Adds and removes fault rules, and fails the sends that they hit.

use super::Core;
use super::send::Destination;
use crate::peer::Peers;
use crate::{Error, Fault, FaultInfo, HealthError, MessageId, NiId, Work};

impl Core {
    /// Adds a fault rule. A message is hit by one rule at most.
    pub fn add_fault(&mut self, fault: Fault) -> Result<(), Error> {
        // No rule would see a shortcut.
        self.peers.forget_cached();
        self.screen.add_fault(fault, self.seed)
    }

    /// Removes the fault rules that `doomed` picks, and returns how many they were. The messages that
    /// they have delayed go on at once.
    pub fn remove_faults(&mut self, doomed: impl FnMut(&Fault) -> bool) -> usize {
        let count = self.screen.remove_faults(doomed);
        for slot in Vec::from_iter(self.parked.delayed()) {
            let message = &self.messages[slot];
            if !(self.screen).may_delay(&message.header, self.peers[message.peer].via) {
                self.readmit(slot);
            }
        }
        count
    }

    /// The fault rules, oldest first.
    pub fn faults(&self) -> Vec<FaultInfo> {
        self.screen.faults()
    }

    /// The first of `work` and what follows it that is not a send which a rule fails.
    #[cold]
    pub(super) fn next_work_despite_faults(&mut self, ni: NiId, mut work: Work) -> Option<Work> {
        while matches!(work, Work::Send(id) if self.feign_failure(id)) {
            work = self.work.pop(ni)?;
        }
        Some(work)
    }

    /// Returns whether a rule has hit the message.
    fn feign_failure(&mut self, id: MessageId) -> bool {
        let Some(message) = self.messages.get(id.0) else {
            return false;
        };
        let (mut header, peer) = (message.header, message.peer);
        let (mut ni, mut via, hop) = (
            Some(self.peers[peer].ni),
            self.peers[peer].via,
            self.peers[peer].id,
        );
        // To a rule, a message to one of the node's own NIDs leaves by that interface.
        if peer == Peers::OWN {
            (header.source, via) = (header.target, header.target.nid());
            ni = self.interface_named(via);
        }
        let Some(failure) = self.screen.failure(&header, via, self.clock.now) else {
            return false;
        };
        let cause = failure.cause(hop);
        if let Some(ni) = ni.filter(|_| failure.blames_interface()) {
            self.blame_interface(ni, &cause);
        }
        if failure.blames_peer() {
            self.lower_health(peer, &cause);
            self.health.blame_peer(self.peers[peer].path());
        }
        let (_, _, md) = self.vacate(id).expect("it was just found");
        self.count_failure(id, failure);
        let to = self.next_try(id, failure, &cause);
        if !self.resend(id, to, &cause) {
            self.conclude(id, (peer, md), Err(cause));
        }
        true
    }

    /// A user's ping is how an admin rehearses resends. It is resent wherever another message would be,
    /// but keeps to the path that it tests.
    fn next_try(
        &mut self,
        id: MessageId,
        failure: HealthError,
        cause: &Error,
    ) -> Option<Destination> {
        let message = &self.messages[id.0.slot()];
        if !failure.allows_resend() || self.is_hopeless(message) {
            return None;
        }
        if message.is_ping() && message.md.is_some_and(|md| !self.mds[md].internal) {
            let target = message.header.target;
            return (self.topology.has_several_paths(target)).then_some((message.peer, target));
        }
        let criteria = self.criteria_for_resend(message, cause)?;
        self.choose(&criteria).ok()
    }
}
