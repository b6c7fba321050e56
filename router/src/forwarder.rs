//! Shares out a router's buffers (Lustre: `lnet_post_routed_recv_locked`).
//!
//! A message is taken in only when it has a buffer. Until then it stays with its sender, which is
//! the back-pressure. Each waits in the queue for the one thing that it lacks, and is looked at again
//! when that thing comes back.
//!
//! A sender's messages come in order, so the router must take those for a stalled destination to reach
//! the rest. It first lets the sender overdraw its buffer credits, which loses nothing. When half of the
//! pool is in use and the destination still takes none, it drops them.

use std::collections::HashMap;
use std::time::Duration;

use foldhash::fast::FixedState;
use ulnet_memory::{Links, List};
use ulnet_types::{ProcessId, Time};

use crate::neighbours::Neighbours;
use crate::pool::Pool;
use crate::{Class, NextHop, Quota, RouterInfo, Routing, Transit};

/// How often destinations are looked over, while a message waits or a sender overdraws.
const REVIEW: Duration = Duration::from_millis(250);
/// Stalls are counted in reviews, so that a router which was itself stopped blames nobody.
const REVIEWS_TO_OVERDRAW: u8 = 2;
const REVIEWS_TO_DROP: u8 = 9;

/// What becomes of a message that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It may [take a buffer](Forwarder::take_buffer).
    Buffer,
    /// It must [wait](Forwarder::wait).
    Wait(WaitReason),
    /// Its destination has stalled, and waiting would hold up its sender's other messages.
    Drop,
}

/// What a message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// One of its sender's `peer_buffer_credits`.
    SenderCredit,
    /// Its destination has all the buffers that one may have.
    Share,
    /// It is bound for another router, and what is left is kept for last hops.
    Reserve,
    /// A buffer, which may only need to be allocated.
    Buffer,
}

/// The setting that a wait is counted against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// The sender's credits.
    SenderCredits,
    /// The destination's pace.
    Destination,
    /// The size of a pool.
    Pool(Class),
}

/// The messages that wait for the same thing, oldest first.
#[derive(Clone, Copy, Debug)]
pub struct WaitQueue(Transit, WaitReason);

#[derive(Clone, Copy, Debug)]
struct Waiter {
    transit: Transit,
    quota: Quota,
    reason: WaitReason,
}

/// One destination's part of one pool.
#[derive(Clone, Copy, Debug, Default)]
struct Share {
    held: u32,
    waiting: List,
    /// Reviews since it last took a message.
    idle_reviews: u8,
}

/// A router's buffer pools, who holds how much of them, and who waits.
///
/// The caller names messages, buffers and neighbours by small numbers of its own.
#[derive(Debug)]
pub struct Forwarder {
    pools: [Pool; 3],
    /// Only those that hold or await a buffer.
    shares: HashMap<(ProcessId, Class), Share, FixedState>,
    neighbours: Neighbours,
    /// By message.
    waiters: Vec<Option<Waiter>>,
    links: Links,
    waiting: u64,
    next_review: Time,
    /// Apart from its gauges.
    counts: RouterInfo,
}

/// Admitting and releasing.
impl Forwarder {
    /// One that does not route yet, with the most buffers of each class.
    pub fn new(limits: [u32; 3], seed: u64) -> Self {
        let pools = Class::ALL.map(|class| Pool::new(class, limits[class as usize]));
        Self {
            counts: RouterInfo {
                routing: Routing::Off,
                messages_forwarded: 0,
                bytes_forwarded: 0,
                messages_dropped: 0,
                in_transit: 0,
                sender_waits: 0,
                destination_waits: 0,
                pools: pools.each_ref().map(Pool::info),
            },
            pools,
            shares: HashMap::with_hasher(FixedState::with_seed(seed)),
            neighbours: Neighbours::default(),
            waiters: Vec::new(),
            links: Links::default(),
            waiting: 0,
            next_review: Time::NEVER,
        }
    }

    /// Decides on a message that has arrived, or that has left its queue.
    pub fn admit(&mut self, transit: &Transit, quota: Quota, now: Time) -> Admission {
        self.neighbours[transit.sender].note_partner(transit.target, now);
        match self.wait_reason(transit, quota, now) {
            None => Admission::Buffer,
            Some(_) if quota.next_hop == NextHop::Destination && self.blocks(transit, now) => {
                Admission::Drop
            }
            Some(reason) => Admission::Wait(reason),
        }
    }

    fn wait_reason(&self, transit: &Transit, quota: Quota, now: Time) -> Option<WaitReason> {
        let (pool, held) = (self.pool(transit.class), self.share(transit).held);
        let is_spent = |credits| self.neighbours[transit.sender].held >= credits;
        if quota.sender_credits.is_some_and(is_spent) && !self.may_overdraw(transit, now) {
            Some(WaitReason::SenderCredit)
        // No more than it leaves for the others: however many are slow, the next still finds one.
        } else if held > 0 && held >= self.share_limit(transit, quota, now).min(pool.free()) {
            Some(WaitReason::Share)
        } else if quota.next_hop == NextHop::Router && pool.free() <= pool.reserve() {
            Some(WaitReason::Reserve)
        } else {
            (!pool.has_buffer()).then_some(WaitReason::Buffer)
        }
    }

    /// How many buffers a destination may hold while there are plenty.
    fn share_limit(&self, transit: &Transit, quota: Quota, now: Time) -> u32 {
        match (quota.next_hop, transit.class) {
            _ if quota.sender_credits.is_none() => u32::MAX,
            // The next router may park these, each holding a peer credit that other traffic needs.
            (NextHop::Router, Class::Large) => quota.next_hop_credits.div_ceil(2),
            (NextHop::Destination, _) if self.may_overdraw(transit, now) => u32::MAX,
            _ => quota.next_hop_credits.saturating_mul(2),
        }
    }

    /// Gives an admitted message its buffer. A tiny one has no number.
    pub fn take_buffer(&mut self, transit: &Transit) -> Option<u32> {
        self.neighbours[transit.sender].held += 1;
        self.edit_share(transit, |share, _| share.held += 1);
        self.pools[transit.class as usize].take()
    }

    /// A message from `source` sets out for the neighbour `next_hop`.
    pub fn note_departure(&mut self, source: ProcessId, next_hop: u32, now: Time) {
        self.neighbours[next_hop].note_partner(source, now);
    }

    /// The neighbour `next_hop` has taken a message.
    pub fn note_forwarded(&mut self, transit: &Transit, next_hop: u32, len: u32, now: Time) {
        self.neighbours[next_hop].took_at = now;
        self.edit_share(transit, |share, _| share.idle_reviews = 0);
        self.counts.messages_forwarded += 1;
        self.counts.bytes_forwarded += u64::from(len);
    }

    /// Counts a message that could not be forwarded.
    pub fn note_dropped(&mut self) {
        self.counts.messages_dropped += 1;
    }

    /// Takes back the buffer of a message that has left or is lost, with its number unless its memory is
    /// lost too. Returns the queues in which a message may now be [ready](Self::ready).
    pub fn release(&mut self, transit: &Transit, buffer: Option<u32>) -> [WaitQueue; 4] {
        use WaitReason::{Buffer, Reserve, SenderCredit, Share};
        self.pools[transit.class as usize].put_back(buffer);
        self.edit_share(transit, |share, _| share.held -= 1);
        self.neighbours[transit.sender].held -= 1;
        [Buffer, Reserve, Share, SenderCredit].map(|reason| WaitQueue(*transit, reason))
    }

    /// A neighbour's number is free for another.
    pub fn forget(&mut self, neighbour: u32) {
        self.neighbours.forget(neighbour);
    }

    fn pool(&self, class: Class) -> &Pool {
        &self.pools[class as usize]
    }

    fn share(&self, transit: &Transit) -> Share {
        let found = self.shares.get(&(transit.target, transit.class));
        found.copied().unwrap_or_default()
    }

    fn edit_share(&mut self, transit: &Transit, edit: impl FnOnce(&mut Share, &mut Links)) {
        let key = (transit.target, transit.class);
        let share = self.shares.entry(key).or_default();
        edit(share, &mut self.links);
        if share.held == 0 && share.waiting.first().is_none() {
            self.shares.remove(&key);
        }
    }
}

/// Waiting.
impl Forwarder {
    /// Queues a message that must wait.
    pub fn wait(
        &mut self,
        message: u32,
        transit: Transit,
        quota: Quota,
        reason: WaitReason,
        now: Time,
    ) {
        if message as usize >= self.waiters.len() {
            self.waiters.resize(message as usize + 1, None);
        }
        self.waiters[message as usize] = Some(Waiter {
            transit,
            quota,
            reason,
        });
        self.edit_queue(WaitQueue(transit, reason), |links, list| {
            links.push_back(list, message)
        });
        self.waiting += 1;
        self.review_soon(now);
    }

    /// Counts the wait of a message that is queued, unless it only waits for an allocation.
    pub fn count_wait(&mut self, message: u32, now: Time) -> Option<Shortage> {
        let Waiter {
            transit,
            quota,
            reason,
        } = self.waiters[message as usize]?;
        let is_at_limit = self.share(&transit).held >= self.share_limit(&transit, quota, now);
        let pool = &mut self.pools[transit.class as usize];
        let (counter, shortage) = match reason {
            WaitReason::SenderCredit => (&mut self.counts.sender_waits, Shortage::SenderCredits),
            WaitReason::Share if is_at_limit => {
                (&mut self.counts.destination_waits, Shortage::Destination)
            }
            WaitReason::Buffer if pool.free() > 0 => return None,
            _ => (&mut pool.shortages, Shortage::Pool(transit.class)),
        };
        *counter += 1;
        Some(shortage)
    }

    /// Takes a message out of its queue.
    pub fn stop_waiting(&mut self, message: u32) {
        let waiter = self.waiters[message as usize].take().expect("it waits");
        let queue = WaitQueue(waiter.transit, waiter.reason);
        self.edit_queue(queue, |links, list| links.remove(list, message));
        self.waiting -= 1;
    }

    /// The first message of a queue, if it no longer lacks what that queue is for. It must
    /// [stop waiting](Self::stop_waiting) and be admitted afresh.
    pub fn ready(&self, queue: WaitQueue, now: Time) -> Option<u32> {
        let message = (self.waiting > 0).then(|| self.list(queue).first())??;
        let Waiter { transit, quota, .. } = self.waiters[message as usize]?;
        let still_waits = self.has_memory(transit.class)
            && self.wait_reason(&transit, quota, now) == Some(queue.1);
        (!still_waits).then_some(message)
    }

    /// The first message that waits for its turn at the same destination.
    pub fn next_for(&self, transit: &Transit) -> Option<u32> {
        self.share(transit).waiting.first()
    }

    /// Every message that waits.
    pub fn all_waiting(&self) -> Vec<u32> {
        let all = (0..).zip(&self.waiters);
        all.filter_map(|(message, waiter)| waiter.map(|_| message))
            .collect()
    }

    fn list(&self, WaitQueue(transit, reason): WaitQueue) -> List {
        match reason {
            WaitReason::SenderCredit => self.neighbours[transit.sender].waiting,
            WaitReason::Share => self.share(&transit).waiting,
            WaitReason::Reserve => self.pool(transit.class).waiting_for_reserve,
            WaitReason::Buffer => self.pool(transit.class).waiting,
        }
    }

    fn edit_queue(&mut self, queue: WaitQueue, edit: impl FnOnce(&mut Links, &mut List)) {
        let WaitQueue(transit, reason) = queue;
        let pool = &mut self.pools[transit.class as usize];
        let list = match reason {
            WaitReason::SenderCredit => &mut self.neighbours[transit.sender].waiting,
            WaitReason::Reserve => &mut pool.waiting_for_reserve,
            WaitReason::Buffer => &mut pool.waiting,
            WaitReason::Share => {
                return self.edit_share(&transit, |share, links| edit(links, &mut share.waiting));
            }
        };
        edit(&mut self.links, list);
    }
}

/// Destinations that have stalled.
impl Forwarder {
    /// Why a message for such a destination is dropped.
    pub const STALLED: &str = "it has taken no message for 2s, and its sender has others to send";

    /// When to call [`review`](Self::review).
    pub fn next_review(&self) -> Time {
        self.next_review
    }

    /// Looks for destinations that have stalled. `last_hops` are the messages that wait, here or for
    /// their destination to take them: only the last router can tell which destination has stalled.
    ///
    /// Returns the messages to drop, if the rules have changed for those that wait. Admit all of those
    /// afresh first.
    pub fn review<M>(
        &mut self,
        mut last_hops: Vec<(M, Transit)>,
        now: Time,
    ) -> Option<Vec<(M, Transit)>> {
        self.next_review = Time::NEVER;
        for share in self.shares.values_mut() {
            share.idle_reviews = share.idle_reviews.saturating_add(1);
        }
        last_hops.retain(|(_, transit)| self.has_stalled(transit, REVIEWS_TO_OVERDRAW, now));
        let mut stalled = last_hops;
        for (_, transit) in &stalled {
            self.neighbours[transit.sender].overdraft_until = now + 2 * REVIEW;
        }
        if !stalled.is_empty() || self.waiting > 0 {
            self.review_soon(now);
        }
        if stalled.is_empty() || self.waiting == 0 {
            return None;
        }
        // Chosen now, since the first drops would spare the others and free too little.
        stalled.retain(|(_, transit)| self.blocks(transit, now));
        Some(stalled)
    }

    fn review_soon(&mut self, now: Time) {
        self.next_review = self.next_review.min(now + REVIEW);
    }

    /// Whether a sender may go past its credits and a destination's share.
    fn may_overdraw(&self, transit: &Transit, now: Time) -> bool {
        now < self.neighbours[transit.sender].overdraft_until
            && !self.pool(transit.class).is_half_used()
    }

    /// Whether a message is dropped rather than left to hold up its sender's others.
    fn blocks(&self, transit: &Transit, now: Time) -> bool {
        self.has_stalled(transit, REVIEWS_TO_DROP, now) && self.pool(transit.class).is_half_used()
    }

    /// A sender with one destination holds up nothing else.
    fn has_stalled(&self, transit: &Transit, reviews: u8, now: Time) -> bool {
        self.share(transit).idle_reviews >= reviews
            && self.neighbours[transit.sender].has_several_partners(now)
    }
}

/// Growing and shrinking the pools. The caller has the memory.
impl Forwarder {
    /// Whether a class has any buffer, or may get one.
    pub fn has_memory(&self, class: Class) -> bool {
        self.pool(class).capacity() > 0
    }

    /// Whether a message waits for a buffer that may be allocated.
    pub fn wants_buffer(&self, class: Class) -> bool {
        self.pool(class).should_grow()
    }

    /// Takes a new buffer, or with `None` the news that there is no memory for one. Returns the queues
    /// in which a message may now be [ready](Self::ready).
    pub fn grow(&mut self, class: Class, buffer: Option<u32>) -> [WaitQueue; 2] {
        let pool = &mut self.pools[class as usize];
        match buffer {
            Some(buffer) => pool.spare.push(buffer),
            None => pool.stop_growing(),
        }
        let any = Transit {
            class,
            ..Transit::new(0, ProcessId::ANY, 0)
        };
        [WaitReason::Buffer, WaitReason::Reserve].map(|reason| WaitQueue(any, reason))
    }

    /// Lets the pools that were refused memory ask again.
    pub fn resume_growing(&mut self) {
        self.pools.iter_mut().for_each(Pool::resume_growing);
    }

    /// Changes the most buffers of each class. Admit all that waits afresh.
    pub fn set_limits(&mut self, limits: [u32; 3]) {
        (self.pools.iter_mut().zip(limits)).for_each(|(pool, limit)| pool.set_limit(limit));
    }

    /// A spare buffer to free, since its limit no longer allows it.
    pub fn surplus(&mut self) -> Option<u32> {
        self.pools.iter_mut().find_map(Pool::surplus)
    }

    /// The buffers to free, since they have not been needed since the last call.
    pub fn sweep(&mut self) -> impl Iterator<Item = u32> {
        self.pools.iter_mut().flat_map(|pool| pool.spare.sweep())
    }
}

/// State and counters.
impl Forwarder {
    /// Whether the node forwards.
    #[inline]
    pub fn routing(&self) -> Routing {
        self.counts.routing
    }

    /// Returns whether that is a change.
    pub fn set_routing(&mut self, routing: Routing) -> bool {
        std::mem::replace(&mut self.counts.routing, routing) != routing
    }

    /// The buffers that hold a neighbour's messages.
    pub fn held_by(&self, neighbour: u32) -> u32 {
        self.neighbours[neighbour].held
    }

    /// When a neighbour last took a message that was forwarded to it.
    pub fn last_taken_by(&self, neighbour: u32) -> Time {
        self.neighbours[neighbour].took_at
    }

    /// What has been forwarded, and the state of the buffers.
    pub fn info(&self) -> RouterInfo {
        let pools = self.pools.each_ref().map(Pool::info);
        let in_use = pools.iter().map(|pool| u64::from(pool.in_use));
        RouterInfo {
            in_transit: self.waiting + in_use.sum::<u64>(),
            pools,
            ..self.counts
        }
    }

    /// Panics unless its books agree with the messages that have buffers, and nothing waits for a buffer
    /// that will never come back.
    pub fn audit(&self, in_buffers: &[Transit]) {
        let count = |test: &dyn Fn(&Transit) -> bool| {
            in_buffers.iter().filter(|one| test(one)).count() as u32
        };
        for (number, neighbour) in self.neighbours.iter() {
            assert_eq!(neighbour.held, count(&|one| one.sender == number));
            assert!(neighbour.held > 0 || neighbour.waiting.first().is_none());
        }
        for (&(target, class), share) in &self.shares {
            let held = count(&|one| (one.target, one.class) == (target, class));
            assert_eq!(share.held, held);
            assert!(held > 0, "{target} waits for nothing");
        }
        for (class, pool) in Class::ALL.into_iter().zip(self.info().pools) {
            assert_eq!(pool.in_use, count(&|one| one.class == class));
        }
        assert_eq!(self.all_waiting().len() as u64, self.waiting);
    }
}
