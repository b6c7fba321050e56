//! The life of the node's thread: its loop, its shutdown, and its death.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use ulnet::Node;

use super::Driver;
use crate::handover::queue::{Message, deadline_after};
use crate::link::Shared;

/// Events between looks at the queue.
const EVENTS_PER_ROUND: usize = 16;
/// Quiet rounds between readings of the clock.
const ROUNDS_PER_GLANCE: u32 = 16;
/// For this long after any activity, a job needs no system call to be noticed. The node's own wait
/// follows, which spins for `spin_us` and then sleeps.
const ATTENTIVE: Duration = Duration::from_micros(50);

pub(crate) fn run(node: Node, shared: &Shared) {
    let mut driver = Driver::default();
    // A panic drops the node, and with it the devices, before the memory that the driver has on loan.
    let ended = catch_unwind(AssertUnwindSafe(|| {
        let mut node = node;
        driver.serve(&mut node, shared);
        driver.drain(&mut node, deadline_after(shared.grace()));
    }));
    if let Err(panic) = ended {
        let cause = shared.died(&format!("a panic: {}", message(&*panic)));
        tracing::error!("{cause}");
        shared.stop(cause, Duration::ZERO);
        let mut messages = Vec::new();
        shared.queue.exchange(&mut Vec::new(), &mut messages);
        for message in messages {
            if let Message::Start(_, job, _) | Message::Overdue(_, job, _) = message {
                job(Err(shared.cause()));
            }
        }
    }
    drop(driver);
    shared.announce_end();
}

fn message(panic: &(dyn Any + Send)) -> &str {
    (panic.downcast_ref::<&str>().copied())
        .or(panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("it has no message")
}

impl Driver {
    /// Runs until the queue is closed.
    fn serve(&mut self, node: &mut Node, shared: &Shared) {
        let (queue, mut messages) = (&shared.queue, Vec::new());
        let (mut due, mut quiet_rounds, mut quiet_since) = (None, 0, None);
        loop {
            let mut is_active = queue.has_news() || !self.ended.is_empty();
            if is_active || due.is_some_and(|due| due <= Instant::now()) {
                let outlook = queue.exchange(&mut self.ended, &mut messages);
                (messages.drain(..)).for_each(|message| self.obey(node, shared, message));
                if outlook.is_closed {
                    return self.buffers.fail_all(&shared.cause());
                }
                let retry = self.buffers.supply(node, &mut self.ended);
                due = outlook.due.into_iter().chain(retry).min();
            }
            for _ in 0..EVENTS_PER_ROUND {
                let Some(event) = node.poll() else { break };
                self.dispatch(node, event);
                is_active = true;
            }
            if is_active || !self.ended.is_empty() {
                (quiet_rounds, quiet_since) = (0, None);
                continue;
            }
            quiet_rounds += 1;
            if quiet_rounds < ROUNDS_PER_GLANCE {
                continue;
            }
            quiet_rounds = 0;
            let now = Instant::now();
            if now - *quiet_since.get_or_insert(now) < ATTENTIVE {
                // The task that has the next job may need this CPU.
                std::thread::yield_now();
            } else if queue.may_sleep() {
                let timeout = due.map_or(Duration::MAX, |due| due.saturating_duration_since(now));
                if let Some(event) = node.wait(timeout) {
                    self.dispatch(node, event);
                    quiet_since = None;
                }
            }
        }
    }

    fn drain(&mut self, node: &mut Node, deadline: Instant) {
        let left = || deadline.saturating_duration_since(Instant::now());
        self.close_all(node);
        while (!self.running.is_empty() || self.is_transferring()) && !left().is_zero() {
            if let Some(event) = node.wait(left()) {
                self.dispatch(node, event);
            }
        }
        node.shutdown(left());
        while let Some(event) = node.poll() {
            self.dispatch(node, event);
        }
    }
}
