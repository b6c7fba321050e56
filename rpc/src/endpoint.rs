//! What a client and a server each have of their node: an event queue, a timer and tokens.

use std::time::Duration;

use ulnet::{Event, EventKind, EventQueue, Node, ProcessId, QueueId, Time, Timer, TimerId};

/// The top 16 bits of the tokens of a client or server that names none.
pub(crate) const DEFAULT_TOKEN_SPACE: u16 = u16::MAX;
/// A user who always has a result waiting still hears from the network this often.
const RESULTS_PER_TURN: u32 = 32;

/// What an operation or entry is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Inbox,
    /// An entry that ends when the connection to a server is lost.
    Watch,
    /// A request or a reply.
    Message,
    /// A hello or a probe.
    Hello,
    /// A message whose loss costs nothing.
    Notice,
    Offer,
    Transfer,
}

/// The low 48 bits of a token.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token {
    pub(crate) purpose: Purpose,
    /// Which MD.
    pub(crate) part: u8,
    /// Which of a client's servers.
    pub(crate) target: u32,
    pub(crate) index: u32,
}

impl Token {
    pub(crate) const TARGETS: usize = 1 << 18;
    pub(crate) const INDICES: usize = 1 << 20;

    #[inline]
    pub(crate) fn new(purpose: Purpose, target: u32, index: u32) -> Self {
        Self {
            purpose,
            part: 0,
            target,
            index,
        }
    }

    #[inline]
    pub(crate) fn read(token: u64) -> Self {
        use Purpose::{Hello, Inbox, Message, Notice, Offer, Transfer, Watch};
        let purposes = [
            Inbox, Watch, Message, Hello, Notice, Offer, Transfer, Notice,
        ];
        Self {
            purpose: purposes[(token >> 45) as usize % purposes.len()],
            target: (token >> 27) as u32 % Self::TARGETS as u32,
            index: (token >> 7) as u32 % Self::INDICES as u32,
            part: token as u8 % 128,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    queue: EventQueue,
    space: u64,
    timer: Option<TimerId>,
    due: Time,
    results_since_turn: u32,
    /// It has asked for a `Ready` that has not come yet.
    is_reminded: bool,
    /// The user has taken no result since the last reminder.
    is_ignored: bool,
    random: fastrand::Rng,
}

impl Endpoint {
    pub(crate) fn new(node: &mut Node, token_space: u16, seed: Option<u64>) -> Self {
        let space = u64::from(token_space) << 48;
        Self {
            queue: node.event_queue(space),
            space,
            timer: None,
            due: Time::NEVER,
            results_since_turn: 0,
            is_reminded: false,
            is_ignored: false,
            random: fastrand::Rng::with_seed(seed.unwrap_or_else(|| node.random())),
        }
    }

    #[inline]
    pub(crate) fn queue(&self) -> &EventQueue {
        &self.queue
    }

    #[inline]
    pub(crate) fn id(&self) -> QueueId {
        self.queue.id()
    }

    /// An MD's token is this plus its index.
    #[inline]
    pub(crate) fn token(&self, token: Token) -> u64 {
        let Token { target, index, .. } = token;
        self.space | (token.purpose as u64) << 45 | u64::from(target) << 27 | u64::from(index) << 7
    }

    pub(crate) fn random(&mut self) -> u64 {
        self.random.u64(..)
    }

    /// Half to one and a half times `pause`, so that clients which failed together do not return
    /// together.
    pub(crate) fn jitter(&mut self, pause: Duration) -> Duration {
        pause * (512 + self.random() as u32 % 1024) / 1024
    }

    /// Makes the timer go off no later than `due`.
    #[inline]
    pub(crate) fn wake_by(&mut self, node: &mut Node, due: Time) {
        if due < self.due {
            self.set_timer(node, due);
        }
    }

    #[cold]
    pub(crate) fn set_timer(&mut self, node: &mut Node, due: Time) {
        if let Some(timer) = self.timer.take() {
            node.cancel_timer(timer);
        }
        self.due = due;
        let timer = Timer::at(due).token(self.space).queue(self.id());
        self.timer = (due != Time::NEVER).then(|| node.start_timer(timer));
    }

    /// The next event but the timer's, which sets `is_due`.
    #[inline(always)]
    pub(crate) fn next_event(&mut self, node: &mut Node, is_due: &mut bool) -> Option<Event> {
        self.is_reminded = false;
        loop {
            let event = self.queue.next_event(node)?;
            if event.kind != EventKind::Timer {
                return Some(event);
            }
            self.set_timer(node, Time::NEVER);
            *is_due = true;
        }
    }

    /// Follows a `Ready` that has left `waiting` results. A loop that takes one result for each event
    /// must not sleep on the others, and one that takes all the events first must come to an end.
    pub(crate) fn remind_of(&mut self, node: &mut Node, waiting: usize) {
        if waiting > 1 && !std::mem::replace(&mut self.is_ignored, true) {
            self.remind(node);
        }
    }

    #[inline]
    pub(crate) fn note_result_taken(&mut self) {
        self.is_ignored = false;
    }

    /// Asks for a `Ready`, since there are results that no event has brought.
    pub(crate) fn remind(&mut self, node: &mut Node) {
        self.is_reminded = true;
        self.queue.set_muted(node, false);
        self.queue.notify(node);
    }

    pub(crate) fn is_reminded(&self) -> bool {
        self.is_reminded
    }

    /// Stops its `Ready` events while its owner is idle.
    #[inline]
    pub(crate) fn set_idle(&self, node: &mut Node, is_idle: bool) {
        self.queue.set_muted(node, is_idle && !self.is_reminded);
    }

    /// Comes before handing over one of `waiting` results, and returns whether there are events. The user
    /// may stop polling after the last.
    #[inline]
    pub(crate) fn poll(&mut self, node: &mut Node, waiting: usize) -> bool {
        if waiting == 0 || self.results_since_turn >= RESULTS_PER_TURN {
            self.results_since_turn = 0;
            return self.queue.poll(node);
        }
        self.results_since_turn += 1;
        if waiting == 1 {
            node.flush();
        } else {
            node.flush_lightly();
        }
        false
    }
}

/// One blocking wait, which events that give the user nothing do not lengthen.
pub(crate) struct Wait {
    left: Duration,
    end: Time,
    is_over: bool,
}

impl Wait {
    #[inline]
    pub(crate) fn new(node: &Node, timeout: Duration) -> Self {
        Self {
            left: timeout,
            end: node.deadline(timeout),
            is_over: false,
        }
    }

    /// Blocks, and returns whether there are events.
    #[inline]
    pub(crate) fn for_events(&mut self, node: &mut Node, endpoint: &mut Endpoint) -> bool {
        endpoint.results_since_turn = 0;
        !self.is_over && endpoint.queue.wait(node, self.left)
    }

    /// The events gave the user nothing.
    pub(crate) fn go_on(&mut self, node: &Node) {
        self.is_over = self.left.is_zero();
        self.left = self.end.since(node.time());
    }
}

/// Whether any path to `peer` leads through a router.
pub(crate) fn is_routed(node: &Node, peer: ProcessId) -> bool {
    let paths = node.ways(peer).unwrap_or_default();
    paths.iter().any(|path| path.gateway.is_some())
}

/// `first`, doubled `times` times, but no longer than `longest` unless `first` is.
pub(crate) fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    (first.saturating_mul(1 << times.min(16))).min(longest.max(first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_are_spread_around_their_length() {
        let mut node = Node::builder().build().unwrap();
        let mut in_each_tenth = [0; 10];
        for seed in 0..1000 {
            let pause = Endpoint::new(&mut node, 1, Some(seed)).jitter(Duration::from_secs(1));
            in_each_tenth[(pause.as_millis() as usize - 500) / 100] += 1;
        }
        let is_even = in_each_tenth.iter().all(|count| (60..140).contains(count));
        assert!(is_even, "{in_each_tenth:?}");
    }
}
