//! Drives the core and its LNDs: one turn at a time, or until something is true.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use ulnet_core::{
    Core, Error, ErrorKind, Handle, Lnd, Loopback, PeerId, Put, Refused, Sent, Time, error, seldom,
};
use ulnet_memory::{Birth, Buffer, Memory, MemoryError, Pool};

use crate::clock::Clock;
use crate::crew::Seat;
use crate::interface::Driver;
use crate::queue::DroppedQueues;
use crate::simulated::Host;
use crate::sweep::Sweeper;
use crate::{Waker, fork};

/// Turns between looks at connection events and idle peers, which cost a system call.
const TURNS_PER_CHECK: u32 = 1024;
/// Turns between readings of the exact clock while spinning.
const TURNS_PER_GLANCE: u32 = 32;
/// A longer spin gives way to other threads: a router or a software device may need the same CPU.
const YIELD_AFTER: Duration = Duration::from_micros(30);
/// Batches of arrivals that an interface takes before it closes.
const LAST_BATCHES: u32 = 4096;

pub(crate) struct Worker {
    pub(crate) core: Core,
    pub(crate) loopback: Loopback,
    /// Oldest first.
    pub(crate) drivers: Vec<Driver>,
    pub(crate) waker: Waker,
    pub(crate) spin: Duration,
    /// Whether the latest turn of a wait had anything to do.
    pub(crate) found_work: bool,
    pub(crate) host: Host,
    pub(crate) clock: Clock,
    /// Its place among several workers.
    pub(crate) seat: Option<Seat>,
    pub(crate) birth: Birth,
    pub(crate) dropped_queues: DroppedQueues,
    pub(crate) clock_step: Duration,
    last_tick: Time,
    turns_unchecked: u32,
    flushing: Flushing,
    sweeper: Sweeper,
}

/// What has been done for the work that the LNDs were last given.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flushing {
    Due,
    Nudged,
    Done,
}

impl Worker {
    pub(crate) fn new(
        mut core: Core,
        drivers: Vec<Driver>,
        host: Host,
        seat: Option<Seat>,
    ) -> Result<Self, Error> {
        seat.iter().for_each(|seat| seat.join(&mut core));
        let waker = seat.as_ref().and_then(Seat::waker);
        Ok(Self {
            core,
            loopback: Loopback::default(),
            drivers,
            waker: waker.map_or_else(|| host.waker(), Ok)?,
            seat,
            birth: Birth::here(),
            dropped_queues: DroppedQueues::new(),
            spin: Duration::ZERO,
            found_work: false,
            clock: host.clock(),
            clock_step: host.clock().step(),
            host,
            last_tick: Time::default(),
            turns_unchecked: 0,
            flushing: Flushing::Done,
            sweeper: Sweeper::default(),
        })
    }

    /// Runs one of the user's requests, and starts the work that it makes.
    #[inline]
    pub(crate) fn request<T>(&mut self, act: impl FnOnce(&mut Core) -> T) -> T {
        self.check_fork();
        self.core.set_time(self.clock.now());
        let result = act(&mut self.core);
        self.transmit();
        result
    }

    /// The same for one with memory, which another worker may have made.
    #[inline]
    pub(crate) fn request_with(
        &mut self,
        memory: Memory,
        act: impl FnOnce(&mut Core, Memory) -> Result<Handle, Refused>,
    ) -> Result<Handle, Refused> {
        if self.seat.is_some()
            && let Err(error) = self.register_siblings(&memory)
        {
            return Err(Refused::new(error, memory));
        }
        self.request(|core| act(core, memory))
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, put: Put, memory: Memory) -> Result<Handle, Refused> {
        self.check_fork();
        if let Some(shortcut) = self.core.shortcut(&put, &memory)
            && let Some(driver) = self.drivers.iter_mut().find(|one| one.ni == shortcut.ni)
        {
            let (sent, peer) = (
                driver.lnd.send_now(&mut self.core, &shortcut),
                shortcut.peer,
            );
            self.flushing = Flushing::Due;
            match sent {
                Sent::Completed => return Ok(self.core.put_completed(&put, peer, memory)),
                Sent::Posted => return Ok(self.put_posted(put, peer, memory)),
                Sent::No => {}
            }
        }
        seldom();
        self.put_queued(put, memory)
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, put: Put, bytes: &[u8]) -> Result<Option<Handle>, Error> {
        self.check_fork();
        // Beforehand, since a message that the LND has posted cannot be refused any more.
        if !self.core.has_send_buffer(bytes.len()) {
            self.add_send_buffer(bytes.len())?;
        }
        let mut posted = None;
        if self.core.has_queue(put.queue_id())
            && let Some(shortcut) = self.core.shortcut_for(&put, bytes.into())
            && let Some(driver) = self.drivers.iter_mut().find(|one| one.ni == shortcut.ni)
        {
            self.flushing = Flushing::Due;
            match driver.lnd.send_now(&mut self.core, &shortcut) {
                Sent::Completed => {
                    self.core.count_shortcut(shortcut.peer, bytes.len());
                    return Ok(None);
                }
                Sent::Posted => posted = Some(shortcut.peer),
                Sent::No => {}
            }
        }
        seldom();
        self.send_copy(put, bytes, posted).map(Some)
    }

    #[cold]
    fn add_send_buffer(&mut self, len: usize) -> Result<(), Error> {
        let (pool, drivers) = (self.core.pool().clone(), &mut self.drivers);
        (self.core).add_send_buffer(len, |len| reserve(&pool, drivers, len))
    }

    #[inline(never)]
    fn send_copy(
        &mut self,
        put: Put,
        bytes: &[u8],
        posted: Option<PeerId>,
    ) -> Result<Handle, Error> {
        self.request(|core| core.put_copy(put, bytes, posted))
    }

    #[inline(never)]
    fn put_posted(&mut self, put: Put, peer: PeerId, memory: Memory) -> Handle {
        self.request(|core| core.put_posted(put, peer, memory))
    }

    #[inline(never)]
    fn put_queued(&mut self, put: Put, memory: Memory) -> Result<Handle, Refused> {
        self.request_with(memory, |core, memory| core.put(put, memory))
    }

    #[inline(always)]
    pub(crate) fn transmit(&mut self) {
        self.give_out_work();
        while self.core.needs_memory() {
            if let Err(cause) = self.replenish() {
                tracing::warn!("pings get an outdated answer: {cause}");
            }
        }
        if self.seat.is_some() {
            self.send_notices();
        }
    }

    /// Gives the core the buffers that it asks for.
    #[cold]
    pub(crate) fn replenish(&mut self) -> Result<(), Error> {
        let (pool, drivers) = (self.core.pool().clone(), &mut self.drivers);
        let result = self.core.replenish(|len| allocate(&pool, drivers, len));
        self.give_out_work();
        result
    }

    #[inline(always)]
    pub(crate) fn give_out_work(&mut self) {
        if self.core.has_work() {
            self.give_work_to_lnds();
        }
    }

    #[inline(never)]
    fn give_work_to_lnds(&mut self) {
        while let Some(ni) = self.core.pending_ni() {
            match self.drivers.iter_mut().find(|driver| driver.ni == ni) {
                Some(driver) => driver.lnd.transmit(&mut self.core),
                None => self.loopback.transmit(&mut self.core),
            }
            self.flushing = Flushing::Due;
        }
    }

    #[inline]
    pub(crate) fn flush(&mut self) {
        if std::mem::replace(&mut self.flushing, Flushing::Done) != Flushing::Done {
            self.drivers.iter_mut().for_each(|one| one.lnd.flush());
        }
    }

    /// Comes before handing over an event. The user may stop polling after the last one.
    #[inline]
    pub(crate) fn flush_for_event(&mut self) {
        if self.core.event_count() > 1 {
            return self.nudge();
        }
        self.check_fork();
        self.flush();
    }

    #[inline]
    pub(crate) fn nudge(&mut self) {
        self.check_fork();
        if self.flushing == Flushing::Due {
            self.flushing = Flushing::Nudged;
            self.drivers
                .iter_mut()
                .for_each(|one| one.lnd.flush_lightly());
        }
    }

    /// Returns whether anything arrived or completed.
    #[inline(never)]
    pub(crate) fn turn(&mut self) -> bool {
        self.check_fork();
        self.flush();
        let now = self.clock.now();
        self.core.set_time(now);
        let ticked = now != self.last_tick;
        if ticked {
            // Before the arrivals, which their inboxes would swallow.
            self.dropped_queues.close(&mut self.core);
        }
        if ticked || self.turns_unchecked >= TURNS_PER_CHECK {
            self.check();
        }
        let active = self.take_arrivals();
        // After the arrivals, so that an answer which is already here beats its deadline.
        if ticked {
            self.expire(now);
        }
        self.transmit();
        self.flush();
        active
    }

    /// A turn for the middle of a spin, which leaves the clock and the timers to the next whole one.
    #[inline(always)]
    fn short_turn(&mut self) -> bool {
        let active = self.take_arrivals();
        self.transmit();
        self.flush();
        active
    }

    #[inline(always)]
    fn take_arrivals(&mut self) -> bool {
        self.turns_unchecked += 1;
        let mut active = self.seat.is_some() && self.collect_notices();
        for Driver { lnd, .. } in &mut self.drivers {
            active |= lnd.progress(&mut self.core);
        }
        if active {
            self.flushing = Flushing::Due;
        }
        active
    }

    fn check(&mut self) {
        self.turns_unchecked = 0;
        self.seat.iter_mut().for_each(|seat| seat.post.check());
        self.drivers.iter_mut().for_each(|one| one.lnd.check());
    }

    #[cold]
    fn expire(&mut self, now: Time) {
        self.last_tick = now;
        self.core.expire();
        // Cancellations go first: their causes say more than a connection's timer would.
        self.transmit();
        for Driver { lnd, .. } in &mut self.drivers {
            lnd.expire(&mut self.core);
        }
        if self.sweeper.expire(&mut self.core, now) {
            self.check();
            // They may have registered those regions too.
            self.seat.iter().for_each(|seat| seat.post.rouse_all());
        }
        self.flushing = Flushing::Due;
    }

    /// Turns, spinning and then sleeping, until `done` has a value or `timeout` has passed. A wake
    /// ends it too if it is `wakeable`.
    #[inline]
    pub(crate) fn run_until<T>(
        &mut self,
        timeout: Duration,
        wakeable: bool,
        mut done: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        if self.host.0.is_some() {
            return self.simulate_until(timeout, &mut done);
        }
        let (mut started, mut quiet_since) = (None, None);
        let turns = if timeout.is_zero() || self.spin.is_zero() {
            1
        } else {
            TURNS_PER_GLANCE
        };
        loop {
            for turn in 0..turns {
                // Work takes time, so the clock is read again after it.
                self.found_work = if turn == 0 || self.found_work {
                    self.turn()
                } else {
                    self.short_turn()
                };
                if self.found_work {
                    quiet_since = None;
                }
                if let Some(value) = done(self) {
                    return Some(value);
                }
            }
            let now = Instant::now();
            let left = timeout.saturating_sub(now - *started.get_or_insert(now));
            if left.is_zero() || (wakeable && self.waker.take()) {
                return None;
            }
            let quiet = now - *quiet_since.get_or_insert(now);
            if quiet >= self.spin {
                self.sleep(left);
            } else if quiet >= YIELD_AFTER {
                std::thread::yield_now();
            }
        }
    }

    #[cold]
    fn sleep(&mut self, limit: Duration) {
        if let Some(until_due) = self.arm() {
            self.waker.sleep(self.fds(), limit.min(until_due));
        }
        self.check();
    }

    /// How long a sleep may last, unless there is work to do. A check must follow.
    pub(crate) fn arm(&mut self) -> Option<Duration> {
        let is_idle = self.drivers.iter_mut().all(|one| one.lnd.arm())
            && self.seat.as_mut().is_none_or(|seat| seat.post.arm());
        is_idle.then(|| (self.next_deadline().since(self.clock.now())).max(self.clock_step))
    }

    /// The same for a sleep in the caller's code, after which the next turn checks.
    pub(crate) fn arm_for_caller(&mut self) -> Duration {
        self.turns_unchecked = TURNS_PER_CHECK;
        self.arm().unwrap_or_default()
    }

    /// The descriptors that end a sleep, apart from the waker's.
    pub(crate) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.drivers.iter().filter_map(|one| one.lnd.fd())
    }

    /// No timer is due before this.
    pub(crate) fn next_deadline(&self) -> Time {
        if self
            .seat
            .as_ref()
            .is_some_and(|seat| seat.post.has_backlog())
        {
            return Time::default();
        }
        let deadlines = self.drivers.iter().map(|one| one.lnd.next_deadline());
        let sweep = self.sweeper.next_deadline(self.core.pool());
        deadlines.fold(self.core.next_deadline().min(sweep), Time::min)
    }

    /// Whether nothing is in progress, and peers have all that they are owed.
    pub(crate) fn is_idle(&self) -> bool {
        !self.core.is_transferring()
            && self.core.is_settled()
            && self.drivers.iter().all(|one| one.lnd.is_drained())
    }

    /// Closes one interface.
    pub(crate) fn remove(&mut self, index: usize, cause: &Error) {
        self.core.set_time(self.clock.now());
        self.core.retire_ni(self.drivers[index].ni, cause);
        // Their senders count these as delivered, and will not resend them.
        self.drivers[index].lnd.check();
        for _ in 0..LAST_BATCHES {
            // A batch ends early while any interface has work.
            self.give_out_work();
            if !self.drivers[index].lnd.progress(&mut self.core) {
                break;
            }
        }
        let mut driver = self.drivers.remove(index);
        driver.lnd.close(&mut self.core, cause);
        self.core.remove_ni(driver.ni, cause);
        self.transmit();
    }

    /// Fails whatever is in progress, and lets go of the devices and ports.
    pub(crate) fn close(&mut self, cause: &Error) {
        self.loopback.close(&mut self.core, cause);
        for driver in &mut self.drivers {
            driver.lnd.close(&mut self.core, cause);
        }
        self.core.fail_all(cause);
        self.transmit();
        self.leave_crew();
        self.drivers.clear();
        self.core.expire();
    }
}

/// A buffer that every interface can use.
pub(crate) fn allocate(pool: &Pool, drivers: &mut [Driver], len: usize) -> Result<Buffer, Error> {
    let mut buffer = reserve(pool, drivers, len)?;
    buffer.fill(0);
    Ok(buffer)
}

/// The same, with the bytes that their last user left.
pub(crate) fn reserve(pool: &Pool, drivers: &mut [Driver], len: usize) -> Result<Buffer, Error> {
    let buffer = pool.reserve(len).map_err(|cause| match cause {
        MemoryError::TooLong(_) => error(ErrorKind::InvalidInput, cause),
        MemoryError::Inherited => fork::inherited(),
        _ => error(ErrorKind::Exhausted, cause),
    })?;
    let region = pool.region_of(&buffer);
    for driver in drivers {
        if let Err(cause) = driver.lnd.register(region) {
            pool.retract(buffer);
            return Err(cause);
        }
    }
    Ok(buffer)
}
