//! Zero-copy ACKs, which say that the peer has read a message (Lustre: `ksocknal_handle_zcack`).

use std::collections::VecDeque;

use ulnet_core::{Error, LndContext, Malformed, MessageId, Time};

use crate::wire::Cookies;

/// One peer's, since a request may be answered on any of its connections.
#[derive(Debug)]
pub(crate) struct ZcAcks {
    last_cookie: u64,
    /// Oldest first.
    awaited: VecDeque<Awaited>,
    /// The first and last of each run of the peer's cookies that is still to be acknowledged.
    pub(crate) owed: Vec<(u64, u64)>,
}

#[derive(Debug)]
struct Awaited {
    cookie: u64,
    /// `None` once it is cancelled.
    message: Option<MessageId>,
    deadline: Time,
}

impl ZcAcks {
    /// With another `serial` each time, an ACK from earlier connections names no new message.
    pub(crate) fn new(serial: u32) -> Self {
        Self {
            last_cookie: u64::from(serial >> 1) << 32 | 1,
            awaited: VecDeque::new(),
            owed: Vec::new(),
        }
    }

    pub(crate) fn next_cookie(&mut self) -> u64 {
        self.last_cookie += 1;
        self.last_cookie
    }

    /// Only for a message whose memory is no longer needed, since a peer can answer early.
    pub(crate) fn expect(&mut self, cookie: u64, message: Option<MessageId>, deadline: Time) {
        self.awaited.push_back(Awaited {
            cookie,
            message,
            deadline,
        });
    }

    /// Finishes the messages that the peer has acknowledged.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        core: &mut LndContext,
        cookies: Cookies,
    ) -> Result<(), Malformed> {
        let mut settle = |cookie| self.settle_one(core, cookie);
        match cookies {
            Cookies::None => Ok(()),
            Cookies::Run(first, last) => (first..=last).try_for_each(settle),
            Cookies::Pair(first, second) => settle(first).and_then(|()| settle(second)),
        }
    }

    fn settle_one(&mut self, core: &mut LndContext, cookie: u64) -> Result<(), Malformed> {
        let index = self.awaited.iter().position(|one| one.cookie == cookie);
        let Some(awaited) = index.and_then(|index| self.awaited.remove(index)) else {
            let what = format_args!("a zero-copy ACK for the unknown cookie {cookie:#x}");
            return Err(Malformed::new(what));
        };
        if let Some(message) = awaited.message {
            core.finish(message, Ok(()));
        }
        Ok(())
    }

    /// Notes that a frame has been read to its end.
    #[inline]
    pub(crate) fn owe(&mut self, cookie: u64) {
        match self.owed.last_mut() {
            _ if cookie == 0 => {}
            Some((_, last)) if *last == cookie - 1 => *last = cookie,
            _ => self.owed.push((cookie, cookie)),
        }
    }

    /// Gives up a message, if it is here. Its ACK is still expected.
    pub(crate) fn withdraw(&mut self, message: MessageId) -> bool {
        let found = (self.awaited.iter_mut()).find(|one| one.message == Some(message));
        found.and_then(|one| one.message.take()).is_some()
    }

    pub(crate) fn deadline(&self) -> Time {
        self.awaited.front().map_or(Time::NEVER, |one| one.deadline)
    }

    pub(crate) fn postpone(&mut self, deadline: Time) {
        (self.awaited.iter_mut()).for_each(|one| one.deadline = deadline);
    }

    pub(crate) fn fail(self, core: &mut LndContext, cause: &Error) {
        for message in self.awaited.into_iter().filter_map(|one| one.message) {
            core.finish(message, Err(cause.clone()));
        }
    }
}
