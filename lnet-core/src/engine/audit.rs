//! Recounts the core's books, for tests.

use super::Core;
use super::parking::Wait;
use super::records::{Message, Place, Role};
use crate::router::{Class, Loan};

impl Core {
    /// Panics unless credits are conserved, nothing waits for a credit that is free, and every
    /// descriptor's count of messages is right.
    pub fn audit(&self) {
        let count = |test: &dyn Fn(&Message) -> bool| {
            self.messages.iter().filter(|(_, m)| test(m)).count() as u32
        };
        for (id, peer) in self.peers.iter() {
            let at = |place| count(&|m| m.peer == id && m.place == place);
            let held = at(Place::NiQueue) + at(Place::Sending);
            let limit = self.nis[peer.ni.0 as usize].peer_credits;
            assert_eq!(peer.credits.available + held, limit, "{}", peer.id);
            let queued = peer.credits.waiting(&self.message_links).count() as u32;
            assert_eq!(queued, at(Place::PeerQueue), "{}", peer.id);
            assert_eq!(peer.demand, held + queued, "{}", peer.id);
            assert!(queued == 0 || peer.credits.available == 0, "{}", peer.id);
            assert_eq!(peer.sending, at(Place::Sending), "{}", peer.id);
            let behind = self.ni_queue_links.iter(peer.in_ni_queue).count() as u32;
            assert_eq!(behind, at(Place::NiQueue), "{}", peer.id);
            assert!(behind == 0 || peer.sending > 0, "{}", peer.id);
        }
        for (index, ni) in self.nis.iter().enumerate() {
            let here = |m: &Message| self.peers[m.peer].ni.0 as usize == index;
            let at = |place| count(&|m| here(m) && m.place == place);
            assert_eq!(ni.sending, at(Place::Sending), "{}", ni.nid);
            let peers = self.peers.iter().map(|(_, peer)| peer);
            let busy = peers.filter(|peer| peer.ni.0 as usize == index && peer.sending > 0);
            let overdraft = ni.sending.saturating_sub(ni.credits);
            assert!(overdraft as usize <= busy.count(), "{}", ni.nid);
            let queued = self.message_links.iter(ni.waiting).count() as u32;
            assert_eq!(queued, at(Place::NiQueue), "{}", ni.nid);
            assert!(queued == 0 || !ni.has_credit(), "{}", ni.nid);
        }
        assert_eq!(
            self.queued_work,
            self.nis.iter().map(|ni| ni.work.len()).sum()
        );
        let mut users = std::collections::HashMap::new();
        for slot in self.messages.iter().filter_map(|(_, m)| m.descriptor) {
            *users.entry(slot).or_insert(0) += 1;
        }
        for (key, descriptor) in self.descriptors.iter() {
            let users = users.get(&key.slot()).copied().unwrap_or(0);
            assert_eq!(descriptor.busy, users, "{descriptor:?}");
            assert!(users == 0 || !descriptor.ended, "{descriptor:?}");
        }
        let waiting = |test: fn(Wait) -> bool| {
            u64::from(count(
                &|m| matches!(m.role, Role::Parked { wait, .. } if test(wait)),
            ))
        };
        assert_eq!(waiting(|wait| wait == Wait::Entry), self.stats.parked);
        let parked = self.peers.iter().map(|(_, peer)| u64::from(peer.parked));
        assert_eq!(parked.sum::<u64>(), self.stats.parked);
        assert_eq!(
            waiting(|wait| matches!(wait, Wait::Router(_))),
            self.router.waiting
        );
        self.audit_loans();
    }

    fn audit_loans(&self) {
        let loans = self.messages.iter().filter_map(|(_, m)| match m.role {
            Role::Inbound(loan) | Role::Forward(loan) => Some(loan),
            _ => None,
        });
        let loans: Vec<_> = loans.collect();
        let count = |test: &dyn Fn(&Loan) -> bool| loans.iter().filter(|l| test(l)).count() as u32;
        for (id, peer) in self.peers.iter() {
            assert_eq!(peer.loans, count(&|loan| loan.sender == id), "{}", peer.id);
            assert!(
                peer.loans > 0 || peer.awaiting_loan.first().is_none(),
                "{}",
                peer.id
            );
        }
        for (&(target, class), share) in &self.router.shares {
            assert_eq!(
                share.held,
                count(&|l| (l.target, l.class) == (target, class))
            );
            assert!(share.held > 0, "{target} waits for nothing");
        }
        for (class, pool) in Class::ALL.into_iter().zip(self.router().pools) {
            assert_eq!(pool.in_use, count(&|loan| loan.class == class));
        }
    }

    /// The number of peers remembered, the node itself included.
    pub fn peer_count(&self) -> usize {
        self.peers.iter().count()
    }
}
