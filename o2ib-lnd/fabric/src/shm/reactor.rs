//! The one fd to sleep on: every socket, and a timer for handshakes.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use smallvec::SmallVec;

use crate::{FabricError, Qp, RequestId};

/// How often a handshake that cannot go on is looked at again.
const TICK: Duration = Duration::from_millis(20);
const BATCH: usize = 128;

/// What became readable.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    Timer,
    Listener,
    Request(RequestId),
    Pair(Qp),
}

impl Source {
    fn token(self) -> u64 {
        match self {
            Self::Timer => 0,
            Self::Listener => 1,
            Self::Request(RequestId(id)) => id << 2 | 2,
            Self::Pair(Qp(index)) => u64::from(index) << 2 | 3,
        }
    }

    fn from_token(token: u64) -> Self {
        match token & 3 {
            0 => Self::Timer,
            1 => Self::Listener,
            2 => Self::Request(RequestId(token >> 2)),
            _ => Self::Pair(Qp((token >> 2) as u32)),
        }
    }
}

#[derive(Debug)]
pub struct Reactor {
    epoll: OwnedFd,
    timer: OwnedFd,
    tick_due: bool,
}

impl Reactor {
    pub fn new() -> Result<Self, FabricError> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let reactor = Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)
                .map_err(FabricError::system("create an epoll file descriptor"))?,
            timer: timerfd_create(TimerfdClockId::Monotonic, flags)
                .map_err(FabricError::system("create a timer"))?,
            tick_due: false,
        };
        reactor.watch(&reactor.timer, Source::Timer)?;
        Ok(reactor)
    }

    /// Starts watching `file`, or changes what it is reported as.
    pub fn watch(&self, file: &impl AsFd, source: Source) -> Result<(), FabricError> {
        let data = EventData::new_u64(source.token());
        match epoll::add(&self.epoll, file, data, EventFlags::IN) {
            Err(Errno::EXIST) => epoll::modify(&self.epoll, file, data, EventFlags::IN),
            added => added,
        }
        .map_err(FabricError::system("watch a file descriptor"))
    }

    /// Needed before closing too, as a forked child's copy would keep the watch alive.
    pub fn forget(&self, file: &impl AsFd) {
        // This fails only if it was not being watched.
        let _ = epoll::delete(&self.epoll, file);
    }

    /// Asks for one [`Source::Timer`], a tick from now at the latest.
    pub fn request_tick(&mut self) {
        if !self.tick_due {
            self.set_timer(TICK);
        }
    }

    pub fn acknowledge_tick(&mut self) {
        self.set_timer(Duration::ZERO);
    }

    fn set_timer(&mut self, delay: Duration) {
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: delay.try_into().expect("a tick is short"),
        };
        let set = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
        self.tick_due = set.is_ok() && !delay.is_zero();
    }

    /// A batch of what is readable now. The rest stays readable.
    pub fn ready(&self) -> SmallVec<[Source; BATCH]> {
        let mut space = [MaybeUninit::uninit(); BATCH];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        else {
            return SmallVec::new();
        };
        let tokens = events.iter().map(|event| { event.data }.u64());
        tokens.map(Source::from_token).collect()
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
