//! Drives the core and its LNDs: one turn at a time, or until something is true.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use ulnet_core::{Core, Error, Handle, Lnd, MAX_SHORT, PeerId, Put, Refused, Time, seldom};
use ulnet_memory::{Birth, Memory};

use crate::Waker;
use crate::clock::Clock;
use crate::drivers::Drivers;
use crate::interface::Driver;
use crate::queue::DroppedQueues;
use crate::simulated::Host;
use crate::sweep::Sweeper;
use crate::workers::{Member, Place};
use crate::yielding::Yielding;

/// Turns between looks at connection events and idle peers, which cost a system call.
const TURNS_PER_CHECK: u32 = 1024;
/// Turns between readings of the exact clock while spinning.
const TURNS_PER_CLOCK_READING: u32 = 32;
/// Batches of arrivals that an interface takes before it closes.
const LAST_BATCHES: u32 = 4096;
const LONGEST_LINGER: Duration = Duration::from_millis(250);

pub(crate) struct Worker {
    pub(crate) core: Core,
    pub(crate) drivers: Drivers,
    pub(crate) waker: Waker,
    pub(crate) spin: Duration,
    pub(crate) least_spin: Duration,
    /// Whether the latest turn of a wait had anything to do.
    pub(crate) found_work: bool,
    pub(crate) host: Host,
    pub(crate) clock: Clock,
    /// Its place among several workers.
    pub(crate) member: Option<Box<Member>>,
    pub(crate) birth: Birth,
    pub(crate) dropped_queues: DroppedQueues,
    pub(crate) clock_step: Duration,
    last_tick: Time,
    turns_unchecked: u32,
    sweeper: Sweeper,
    yielding: Yielding,
}

impl Worker {
    pub(crate) fn new(
        mut core: Core,
        interfaces: Vec<Driver>,
        host: Host,
        place: Option<Place>,
    ) -> Result<Self, Error> {
        let member = place.map(|place| Box::new(Member::join(place, &mut core)));
        let waker = member.as_deref().and_then(Member::waker);
        let mut drivers = Drivers::default();
        drivers.extend(interfaces);
        Ok(Self {
            core,
            drivers,
            waker: waker.map_or_else(|| host.waker(), Ok)?,
            member,
            birth: Birth::here(),
            dropped_queues: DroppedQueues::new(),
            spin: Duration::ZERO,
            least_spin: Duration::ZERO,
            found_work: false,
            clock: host.clock(),
            clock_step: host.clock().step(),
            host,
            last_tick: Time::default(),
            turns_unchecked: 0,
            sweeper: Sweeper::default(),
            yielding: Yielding::default(),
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
        if self.member.is_some()
            && let Err(error) = self.drivers.register_siblings(self.core.pool(), &memory)
        {
            return Err(Refused::new(error, memory));
        }
        self.request(|core| act(core, memory))
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, put: Put, memory: Memory) -> Result<Handle, Refused> {
        self.check_fork();
        let Some((path, payload)) = self.core.plain_put(&put, &memory) else {
            return self.put_queued(&{ put }, memory);
        };
        let (peer, len) = (path.peer, payload.len());
        if !self.core.has_backlog(peer) {
            if let Some(shortcut) = self.core.shortcut(&put, path, payload)
                && self.drivers.send_now(&mut self.core, &shortcut)
            {
                return Ok(self.core.put_completed(&put, peer, memory, len));
            }
            if !self.starts_backlog(peer) {
                return self.put_queued(&{ put }, memory);
            }
        }
        Ok((self.core).put_later(&put, path, memory, || self.clock.now()))
    }

    #[inline(never)]
    fn starts_backlog(&mut self, peer: PeerId) -> bool {
        let ni = self.core.may_start_backlog(peer);
        let starts = ni.is_some_and(|ni| self.drivers.await_backlog(ni, peer));
        if starts {
            self.core.start_backlog(peer);
        }
        starts
    }

    #[inline(always)]
    pub(crate) fn try_send(&mut self, put: &Put, bytes: &[u8]) -> bool {
        self.check_fork();
        if bytes.len() <= MAX_SHORT
            && let Some(path) = self.core.plain_copy(put)
            && let Some(shortcut) = self.core.shortcut(put, path, bytes.into())
            && self.drivers.send_now(&mut self.core, &shortcut)
        {
            self.core.count_shortcuts(path.peer, 1, bytes.len());
            return true;
        }
        false
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, put: Put, bytes: &[u8]) -> Result<Option<Handle>, Error> {
        if self.try_send(&put, bytes) {
            return Ok(None);
        }
        seldom();
        self.send_copy(&{ put }, bytes).map(Some)
    }

    #[cold]
    fn add_send_buffer(&mut self, len: usize) -> Result<(), Error> {
        let (pool, drivers) = (self.core.pool().clone(), &mut self.drivers);
        (self.core).add_send_buffer(len, |len| drivers.reserve(&pool, len))
    }

    #[inline(never)]
    fn send_copy(&mut self, &put: &Put, bytes: &[u8]) -> Result<Handle, Error> {
        if !self.core.has_send_buffer(bytes.len()) {
            self.add_send_buffer(bytes.len())?;
        }
        self.request(|core| core.put_copy(put, bytes))
    }

    /// It is given a copy of `put`, so that the usual case need not have that in memory.
    #[inline(never)]
    fn put_queued(&mut self, &put: &Put, memory: Memory) -> Result<Handle, Refused> {
        self.request_with(memory, |core, memory| core.put(put, memory))
    }

    #[inline(always)]
    pub(crate) fn transmit(&mut self) {
        self.drivers.transmit(&mut self.core);
        while self.core.needs_memory() {
            if let Err(cause) = self.replenish() {
                tracing::warn!("pings get an outdated answer: {cause}");
            }
        }
        if let Some(member) = &mut self.member {
            member.send(&mut self.core, &mut self.drivers);
        }
    }

    #[cold]
    pub(crate) fn readmit_puts(&mut self) {
        if let Some(member) = &mut self.member {
            member.review_inboxes(&mut self.core);
        }
        self.request(Core::readmit_puts);
        self.drivers.flush();
    }

    /// Gives the core the buffers that it asks for.
    #[cold]
    pub(crate) fn replenish(&mut self) -> Result<(), Error> {
        let (pool, drivers) = (self.core.pool().clone(), &mut self.drivers);
        let result = self.core.replenish(|len| drivers.allocate(&pool, len));
        self.drivers.transmit(&mut self.core);
        result
    }

    /// Comes before handing over an event. The user may stop polling after the last one.
    #[inline(always)]
    pub(crate) fn flush_for_event(&mut self) {
        self.check_fork();
        if self.core.event_count() > 1 {
            self.drivers.flush_lightly();
        } else {
            self.drivers.flush();
        }
    }

    /// Returns whether anything arrived or completed.
    #[inline(never)]
    pub(crate) fn turn(&mut self) -> bool {
        self.check_fork();
        self.drivers.flush();
        let now = self.clock.now();
        self.core.set_time(now);
        let ticked = now != self.last_tick;
        if ticked || self.turns_unchecked >= TURNS_PER_CHECK {
            self.check_before_turn(ticked);
        }
        let active = self.take_arrivals();
        // After the arrivals, so that an answer which is already here beats its deadline.
        if ticked {
            self.expire(now);
        }
        self.transmit();
        self.drivers.flush();
        active
    }

    /// A turn for the middle of a spin, which leaves the clock and the timers to the next whole one.
    #[inline(always)]
    fn short_turn(&mut self) -> bool {
        let active = self.take_arrivals();
        self.transmit();
        self.drivers.flush();
        active
    }

    #[inline(always)]
    fn take_arrivals(&mut self) -> bool {
        self.turns_unchecked += 1;
        let mut active = (self.member.as_mut())
            .is_some_and(|member| member.receive(&mut self.core, &mut self.drivers));
        for Driver { lnd, .. } in self.drivers.iter_mut() {
            active |= lnd.progress(&mut self.core);
        }
        if active {
            self.drivers.need_flush();
        }
        active
    }

    #[cold]
    fn check_before_turn(&mut self, ticked: bool) {
        if ticked {
            // Before the arrivals, which their inboxes would swallow.
            self.dropped_queues.close(&mut self.core);
        }
        self.check();
    }

    fn check(&mut self) {
        self.turns_unchecked = 0;
        self.member
            .iter_mut()
            .for_each(|member| member.mail.check());
        self.drivers.iter_mut().for_each(|one| one.lnd.check());
    }

    #[cold]
    fn expire(&mut self, now: Time) {
        self.last_tick = now;
        self.core.expire();
        self.member
            .iter_mut()
            .for_each(|member| member.expire(&mut self.core));
        // Cancellations go first: their causes say more than a connection's timer would.
        self.transmit();
        for Driver { lnd, .. } in self.drivers.iter_mut() {
            lnd.expire(&mut self.core);
        }
        if self
            .sweeper
            .expire(&mut self.core, self.member.as_deref_mut(), now)
        {
            self.check();
            // They may have registered those regions too.
            self.member
                .iter()
                .for_each(|member| member.mail.interrupt_all());
        }
        self.drivers.need_flush();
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
            TURNS_PER_CLOCK_READING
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
            if self.spin.is_zero() || quiet >= self.spin.max(self.least_spin) {
                self.sleep(left);
            } else {
                self.yielding.offer(now, quiet);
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
            && self.member.as_mut().is_none_or(|member| member.mail.arm());
        is_idle.then(|| (self.next_deadline().since(self.clock.now())).max(self.clock_step))
    }

    /// The same for a sleep in the caller's code, after which the next turn checks.
    pub(crate) fn arm_for_caller(&mut self) -> Duration {
        self.turns_unchecked = TURNS_PER_CHECK;
        self.arm().unwrap_or_default()
    }

    /// The fds that end a sleep, apart from the waker's.
    pub(crate) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.drivers.iter().filter_map(|one| one.lnd.fd())
    }

    /// No timer is due before this.
    pub(crate) fn next_deadline(&self) -> Time {
        let deadlines = self.drivers.iter().map(|one| one.lnd.next_deadline());
        let sweep = self.sweeper.next_deadline(self.core.pool());
        let member = self.member.as_deref().map(Member::next_deadline);
        deadlines
            .chain(member)
            .fold(self.core.next_deadline().min(sweep), Time::min)
    }

    /// Refuses new operations, and has the LNDs find out when their last messages have arrived.
    pub(crate) fn stop_accepting(&mut self, cause: &Error) {
        self.request(|core| core.stop_accepting(cause));
        for Driver { lnd, .. } in self.drivers.iter_mut() {
            lnd.start_draining(&mut self.core);
        }
        self.drivers.need_flush();
    }

    /// Whether nothing is in progress, and peers have all that they are owed.
    pub(crate) fn is_idle(&self) -> bool {
        self.core.unsettled() == 0 && !self.is_transferring()
    }

    /// Whether a message has yet to leave, or to arrive in full.
    pub(crate) fn is_transferring(&self) -> bool {
        self.core.is_transferring() || !self.drivers.iter().all(|one| one.lnd.is_drained())
    }

    /// Turns until it is idle, and returns whether it was in time.
    pub(crate) fn drain(&mut self, timeout: Duration) -> bool {
        (self.run_until(timeout, false, |worker| worker.is_idle().then_some(()))).is_some()
    }

    /// Goes on serving for a moment, if closing now could harm a peer.
    pub(crate) fn linger(&mut self) {
        let latest = self.clock.now() + LONGEST_LINGER;
        loop {
            let ends = self.drivers.iter().map(|one| one.lnd.lingers_until());
            let left = ends
                .max()
                .unwrap_or_default()
                .min(latest)
                .since(self.clock.now());
            // A simulated node's time may stand still.
            if left.is_zero() || self.host.0.is_some() {
                return;
            }
            self.run_until(left, false, |_| None::<()>);
        }
    }

    /// Closes one interface.
    pub(crate) fn remove(&mut self, index: usize, cause: &Error) {
        self.core.set_time(self.clock.now());
        // What is held back may have been reported as sent.
        self.drivers.flush();
        self.core.retire_ni(self.drivers[index].ni, cause);
        // Their senders count these as delivered, and will not resend them.
        self.drivers[index].lnd.check();
        for _ in 0..LAST_BATCHES {
            // A batch ends early while any interface has work.
            self.drivers.transmit(&mut self.core);
            if !self.drivers[index].lnd.progress(&mut self.core) {
                break;
            }
        }
        let mut driver = self.drivers.remove(index);
        driver.lnd.close(&mut self.core, cause);
        self.core.remove_ni(driver.ni, cause);
        self.transmit();
        self.drivers.pass_port_on(index, driver);
    }

    /// Fails whatever is in progress, and lets go of the devices and ports.
    pub(crate) fn close(&mut self, cause: &Error) {
        self.drivers.loopback.close(&mut self.core, cause);
        for driver in self.drivers.iter_mut() {
            driver.lnd.close(&mut self.core, cause);
        }
        self.core.fail_all(cause);
        self.transmit();
        self.leave();
        self.drivers.clear();
        self.core.expire();
    }

    /// Cancels what other workers do for this one, and waits for its memory.
    pub(crate) fn recall_delegated(&mut self, timeout: Duration) {
        if let Some(member) = self.member.as_ref().filter(|member| member.has_delegated()) {
            member.unlink_delegated(&mut self.core);
            self.transmit();
            let is_back =
                |worker: &mut Self| (!worker.member.as_ref()?.has_delegated()).then_some(());
            self.run_until(timeout, false, is_back);
        }
    }

    /// Lets the other workers go on without this one.
    pub(crate) fn leave(&mut self) {
        if let Some(member) = &mut self.member {
            member.leave(&mut self.core, &mut self.drivers);
        }
    }
}
