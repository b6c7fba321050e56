//! Carries jobs from any thread to the node's, in order.
//!
//! A job belongs to a *class*, which has a number of permits. It holds one from when it is admitted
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

pub(crate) trait Class: Copy + Eq + Hash {
    fn permits(self) -> usize;
}

/// Names one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JobId<C> {
    pub(crate) class: C,
    pub(crate) number: u64,
}

/// What the node's thread is told.
pub(crate) enum Message<C, J, M> {
    /// The job has a permit. If it had to wait, this much of its time is left.
    Start(JobId<C>, J, Option<Duration>),
    /// The job waited for all of this time, and has no permit.
    Overdue(C, J, Duration),
    /// The future of a job that had a permit was dropped.
    Cancel(JobId<C>),
    /// Needs no permit, since each comes from a thing that is counted elsewhere.
    Command(M),
}

pub(crate) struct Queue<C, J, M> {
    state: Mutex<State<C, J, M>>,
    /// Spares the node's thread the lock while there is nothing to take.
    has_work: AtomicBool,
    wake: Box<dyn Fn() + Send + Sync>,
}

struct State<C, J, M> {
    messages: Vec<Message<C, J, M>>,
    classes: HashMap<C, Permits<J>>,
    last_number: u64,
    /// No waiting job's deadline is before this.
    next_scan: Option<Instant>,
    is_asleep: bool,
    is_closed: bool,
}

struct Permits<J> {
    taken: usize,
    waiting: BTreeMap<u64, Waiter<J>>,
}

struct Waiter<J> {
    job: J,
    timeout: Duration,
    deadline: Instant,
}

/// What an [exchange](Queue::exchange) found, apart from messages.
pub(crate) struct Status {
    /// When to exchange again, even without new work.
    pub(crate) due: Option<Instant>,
    /// No message will follow these.
    pub(crate) is_closed: bool,
}

impl<C: Class, J, M> Queue<C, J, M> {
    /// `wake` ends the sleep of the node's thread, or else its next one.
    pub(crate) fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            state: Mutex::new(State {
                messages: Vec::new(),
                classes: HashMap::default(),
                last_number: 0,
                next_scan: None,
                is_asleep: false,
                is_closed: false,
            }),
            has_work: AtomicBool::new(false),
            wake: Box::new(wake),
        }
    }

    /// Changes the state and tells the node's thread; or, once closed, hands `value` back.
    fn tell<V, T>(
        &self,
        value: V,
        change: impl FnOnce(&mut State<C, J, M>, V) -> T,
    ) -> Result<T, V> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return Err(value);
        }
        let result = change(&mut state, value);
        self.has_work.store(true, Ordering::Relaxed);
        let was_asleep = mem::take(&mut state.is_asleep);
        drop(state);
        if was_asleep {
            (self.wake)();
        }
        Ok(result)
    }

    /// Queues a job that may wait for `timeout`.
    pub(crate) fn submit(&self, class: C, job: J, timeout: Duration) -> Result<JobId<C>, J> {
        self.tell(job, |state, job| {
            state.last_number += 1;
            let number = state.last_number;
            let id = JobId { class, number };
            let permits = state.classes.entry(class).or_insert_with(|| Permits {
                taken: 0,
                waiting: BTreeMap::new(),
            });
            if permits.taken < class.permits() {
                permits.taken += 1;
                state.messages.push(Message::Start(id, job, None));
                return id;
            }
            let deadline = deadline_after(timeout);
            let waiter = Waiter {
                job,
                timeout,
                deadline,
            };
            permits.waiting.insert(number, waiter);
            state.next_scan = Some(state.next_scan.map_or(deadline, |due| due.min(deadline)));
            id
        })
    }

    /// Drops a job that still waits, and asks that any other be cancelled.
    pub(crate) fn withdraw(&self, id: JobId<C>) {
        let _waiter = self.tell((), |state, ()| {
            // A job can outlast its permit, and so its class.
            let permits = state.classes.get_mut(&id.class);
            let waiter = permits.and_then(|permits| permits.waiting.remove(&id.number));
            if waiter.is_none() {
                state.messages.push(Message::Cancel(id));
            }
            waiter
        });
    }

    pub(crate) fn post(&self, command: M) -> Result<(), M> {
        self.tell(command, |state, command| {
            state.messages.push(Message::Command(command));
        })
    }

    /// Takes no more, and returns the jobs that waited. The messages are still to be taken.
    pub(crate) fn close(&self) -> Vec<J> {
        let waiting = self.tell((), |state, ()| {
            state.is_closed = true;
            let classes = state.classes.drain().map(|(_, permits)| permits.waiting);
            classes.flatten().map(|(_, waiter)| waiter.job).collect()
        });
        waiting.unwrap_or_default()
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.has_work.load(Ordering::Relaxed)
    }

    /// Frees a permit for each of `ended`, and fills the empty `messages`.
    pub(crate) fn exchange(
        &self,
        ended: &mut Vec<C>,
        messages: &mut Vec<Message<C, J, M>>,
    ) -> Status {
        let mut state = lock(&self.state);
        self.has_work.store(false, Ordering::Relaxed);
        state.is_asleep = false;
        if state.next_scan.is_some_and(|due| due <= Instant::now()) {
            state.scan();
        }
        (ended.drain(..)).for_each(|class| state.release_permit(class));
        mem::swap(&mut state.messages, messages);
        Status {
            due: state.next_scan,
            is_closed: state.is_closed,
        }
    }

    /// Asks to be woken when there is work. Returns `false` if there is some already.
    pub(crate) fn may_sleep(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_asleep = !self.has_work();
        state.is_asleep
    }
}

impl<C: Class, J, M> State<C, J, M> {
    /// Gives a permit to the job that has waited longest.
    fn release_permit(&mut self, class: C) {
        let Entry::Occupied(mut permits) = self.classes.entry(class) else {
            return;
        };
        while let Some((number, waiter)) = permits.get_mut().waiting.pop_first() {
            let left = waiter.deadline.saturating_duration_since(Instant::now());
            if !left.is_zero() {
                let id = JobId { class, number };
                return (self.messages).push(Message::Start(id, waiter.job, Some(left)));
            }
            (self.messages).push(Message::Overdue(class, waiter.job, waiter.timeout));
        }
        permits.get_mut().taken -= 1;
        if permits.get().taken == 0 {
            permits.remove();
        }
    }

    #[cold]
    fn scan(&mut self) {
        let now = Instant::now();
        for (&class, Permits { waiting, .. }) in &mut self.classes {
            let overdue = waiting.iter().filter(|(_, waiter)| waiter.deadline <= now);
            for number in overdue.map(|(&number, _)| number).collect::<Vec<_>>() {
                let Waiter { job, timeout, .. } = waiting.remove(&number).expect("it was found");
                self.messages.push(Message::Overdue(class, job, timeout));
            }
        }
        let waiters = (self.classes.values()).flat_map(|permits| permits.waiting.values());
        let earliest = waiters.map(|waiter| waiter.deadline).min();
        self.next_scan = earliest.map(|due| due.max(now + SCAN_INTERVAL));
    }
}

pub(crate) fn deadline_after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(LONGEST_WAIT)
}
