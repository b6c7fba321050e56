//! Carries jobs from any thread to the node's, in order.
//!
//! A job belongs to a *lane*, which has a number of places. It holds one from when it is admitted
//! until the node's thread says that it has ended, whatever becomes of its future. The others wait
//! here in order of arrival, so a future that is forgotten or never polled again holds up nobody.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::mem;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::lock;
use super::sync::Mutex;
use super::sync::atomic::{AtomicBool, Ordering};

/// Waiting jobs are searched for missed deadlines at most this often.
const SCAN_INTERVAL: Duration = Duration::from_millis(5);
/// An `Instant` cannot be for ever away.
const LONGEST_WAIT: Duration = Duration::from_secs(1 << 30);

pub(crate) trait Lane: Copy + Eq + Hash {
    fn places(self) -> usize;
}

/// Names one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ticket<L> {
    pub(crate) lane: L,
    pub(crate) number: u64,
}

/// What the node's thread is told.
pub(crate) enum Message<L, J, N> {
    /// The job has a place. If it had to wait, this much of its time is left.
    Start(Ticket<L>, J, Option<Duration>),
    /// The job waited for all of this time, and has no place.
    Overdue(L, J, Duration),
    /// The future of a job that had a place was dropped.
    Cancel(Ticket<L>),
    /// Needs no place, since each comes from a thing that is counted elsewhere.
    Notice(N),
}

pub(crate) struct Queue<L, J, N> {
    state: Mutex<State<L, J, N>>,
    /// Spares the node's thread the lock while there is nothing to take.
    has_news: AtomicBool,
    wake: Box<dyn Fn() + Send + Sync>,
}

struct State<L, J, N> {
    messages: Vec<Message<L, J, N>>,
    lanes: HashMap<L, Places<J>>,
    tickets: u64,
    /// No waiting job's deadline is before this.
    next_scan: Option<Instant>,
    is_asleep: bool,
    is_closed: bool,
}

struct Places<J> {
    taken: usize,
    waiting: BTreeMap<u64, Waiter<J>>,
}

struct Waiter<J> {
    job: J,
    timeout: Duration,
    deadline: Instant,
}

/// What an [exchange](Queue::exchange) found, apart from messages.
pub(crate) struct Outlook {
    /// When to exchange again, even without news.
    pub(crate) due: Option<Instant>,
    /// No message will follow these.
    pub(crate) is_closed: bool,
}

impl<L: Lane, J, N> Queue<L, J, N> {
    /// `wake` ends the sleep of the node's thread, or else its next one.
    pub(crate) fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            state: Mutex::new(State {
                messages: Vec::new(),
                lanes: HashMap::default(),
                tickets: 0,
                next_scan: None,
                is_asleep: false,
                is_closed: false,
            }),
            has_news: AtomicBool::new(false),
            wake: Box::new(wake),
        }
    }

    /// Changes the state and tells the node's thread; or, once closed, hands `value` back.
    fn tell<V, T>(
        &self,
        value: V,
        change: impl FnOnce(&mut State<L, J, N>, V) -> T,
    ) -> Result<T, V> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return Err(value);
        }
        let result = change(&mut state, value);
        self.has_news.store(true, Ordering::Relaxed);
        let was_asleep = mem::take(&mut state.is_asleep);
        drop(state);
        if was_asleep {
            (self.wake)();
        }
        Ok(result)
    }

    /// Queues a job that may wait for `timeout`.
    pub(crate) fn submit(&self, lane: L, job: J, timeout: Duration) -> Result<Ticket<L>, J> {
        self.tell(job, |state, job| {
            state.tickets += 1;
            let number = state.tickets;
            let ticket = Ticket { lane, number };
            let places = state.lanes.entry(lane).or_insert_with(|| Places {
                taken: 0,
                waiting: BTreeMap::new(),
            });
            if places.taken < lane.places() {
                places.taken += 1;
                state.messages.push(Message::Start(ticket, job, None));
                return ticket;
            }
            let deadline = deadline_after(timeout);
            let waiter = Waiter {
                job,
                timeout,
                deadline,
            };
            places.waiting.insert(number, waiter);
            state.next_scan = Some(state.next_scan.map_or(deadline, |due| due.min(deadline)));
            ticket
        })
    }

    /// Drops a job that still waits, and asks that any other be cancelled.
    pub(crate) fn withdraw(&self, ticket: Ticket<L>) {
        let _waiter = self.tell((), |state, ()| {
            // A job can outlast its place, and so its lane.
            let places = state.lanes.get_mut(&ticket.lane);
            let waiter = places.and_then(|places| places.waiting.remove(&ticket.number));
            if waiter.is_none() {
                state.messages.push(Message::Cancel(ticket));
            }
            waiter
        });
    }

    pub(crate) fn post(&self, notice: N) -> Result<(), N> {
        self.tell(notice, |state, notice| {
            state.messages.push(Message::Notice(notice));
        })
    }

    /// Takes no more, and returns the jobs that waited. The messages are still to be taken.
    pub(crate) fn close(&self) -> Vec<J> {
        let waiting = self.tell((), |state, ()| {
            state.is_closed = true;
            let lanes = state.lanes.drain().map(|(_, places)| places.waiting);
            lanes.flatten().map(|(_, waiter)| waiter.job).collect()
        });
        waiting.unwrap_or_default()
    }

    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.has_news.load(Ordering::Relaxed)
    }

    /// Frees a place for each of `ended`, and fills the empty `messages`.
    pub(crate) fn exchange(
        &self,
        ended: &mut Vec<L>,
        messages: &mut Vec<Message<L, J, N>>,
    ) -> Outlook {
        let mut state = lock(&self.state);
        self.has_news.store(false, Ordering::Relaxed);
        state.is_asleep = false;
        if state.next_scan.is_some_and(|due| due <= Instant::now()) {
            state.scan();
        }
        ended.drain(..).for_each(|lane| state.pass_on(lane));
        mem::swap(&mut state.messages, messages);
        Outlook {
            due: state.next_scan,
            is_closed: state.is_closed,
        }
    }

    /// Asks to be woken by the next news. Returns `false` if there is some already.
    pub(crate) fn may_sleep(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_asleep = !self.has_news();
        state.is_asleep
    }
}

impl<L: Lane, J, N> State<L, J, N> {
    /// Gives a place to the job that has waited longest.
    fn pass_on(&mut self, lane: L) {
        let Entry::Occupied(mut places) = self.lanes.entry(lane) else {
            return;
        };
        while let Some((number, waiter)) = places.get_mut().waiting.pop_first() {
            let left = waiter.deadline.saturating_duration_since(Instant::now());
            if !left.is_zero() {
                let ticket = Ticket { lane, number };
                return (self.messages).push(Message::Start(ticket, waiter.job, Some(left)));
            }
            (self.messages).push(Message::Overdue(lane, waiter.job, waiter.timeout));
        }
        places.get_mut().taken -= 1;
        if places.get().taken == 0 {
            places.remove();
        }
    }

    #[cold]
    fn scan(&mut self) {
        let now = Instant::now();
        for (&lane, Places { waiting, .. }) in &mut self.lanes {
            let overdue = waiting.iter().filter(|(_, waiter)| waiter.deadline <= now);
            for number in overdue.map(|(&number, _)| number).collect::<Vec<_>>() {
                let Waiter { job, timeout, .. } = waiting.remove(&number).expect("it was found");
                self.messages.push(Message::Overdue(lane, job, timeout));
            }
        }
        let waiters = (self.lanes.values()).flat_map(|places| places.waiting.values());
        let earliest = waiters.map(|waiter| waiter.deadline).min();
        self.next_scan = earliest.map(|due| due.max(now + SCAN_INTERVAL));
    }
}

pub(crate) fn deadline_after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(LONGEST_WAIT)
}
