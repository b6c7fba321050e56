//! Every interleaving of the queue and the mailboxes. A lost wake-up or permit shows as a deadlock.

use std::time::Duration;

use loom::future::block_on;
use loom::sync::{Arc, Notify};
use loom::thread::{self, JoinHandle};

use super::mailbox::{Receiver, Sender, mailbox};
use super::queue::{Class, JobId, Message, Queue};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct OnePermit;

impl Class for OnePermit {
    fn permits(self) -> usize {
        1
    }
}

/// A job is answered with the number of those that started before it.
type Jobs = Queue<OnePermit, Sender<usize>, ()>;

fn model(test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(test);
}

/// Stands in for the node's thread, and returns the number of jobs that it started.
fn start_node() -> (Arc<Jobs>, JoinHandle<usize>) {
    let notify = std::sync::Arc::new(Notify::new());
    let waker = notify.clone();
    let queue = Arc::new(Jobs::new(move || waker.notify()));
    let jobs = queue.clone();
    let node = thread::spawn(move || {
        let (mut ended, mut messages, mut started) = (Vec::new(), Vec::new(), 0);
        loop {
            if ended.is_empty() && !jobs.has_work() && jobs.may_sleep() {
                notify.wait();
            }
            let status = jobs.exchange(&mut ended, &mut messages);
            for message in messages.drain(..) {
                if let Message::Start(id, job, _) = message {
                    assert!(ended.is_empty(), "two jobs had the one permit");
                    job.finish(started);
                    started += 1;
                    ended.push(id.class);
                }
            }
            if status.is_closed {
                return started;
            }
        }
    });
    (queue, node)
}

fn submit(queue: &Jobs) -> (Option<JobId<OnePermit>>, Receiver<usize>) {
    let (sender, receiver) = mailbox();
    (
        queue.submit(OnePermit, sender, Duration::MAX).ok(),
        receiver,
    )
}

#[test]
fn two_threads_share_one_permit() {
    model(|| {
        let (queue, node) = start_node();
        let other = queue.clone();
        let other = thread::spawn(move || block_on(submit(&other).1.receive()));
        let mine = block_on(submit(&queue).1.receive()).unwrap();
        assert_eq!(mine + other.join().unwrap().unwrap(), 1);
        assert!(queue.close().is_empty());
        assert_eq!(node.join().unwrap(), 2);
    });
}

#[test]
fn a_dropped_future_and_an_idle_one_hold_up_no_later_one() {
    model(|| {
        let (queue, node) = start_node();
        let [_idle, (id, dropped), (_, mut last)] = [(); 3].map(|()| submit(&queue));
        queue.withdraw(id.unwrap());
        drop(dropped);
        let before = block_on(last.receive()).unwrap();
        assert!(queue.close().is_empty());
        assert!(before >= 1 && node.join().unwrap() == before + 1);
    });
}

#[test]
fn a_job_that_races_with_the_end_is_run_or_failed() {
    model(|| {
        let (queue, node) = start_node();
        let closer = queue.clone();
        let closer = thread::spawn(move || drop(closer.close()));
        let jobs = [(); 2].map(|()| submit(&queue).1);
        let answers = jobs.map(|mut job| block_on(job.receive()));
        closer.join().unwrap();
        assert_eq!(node.join().unwrap(), answers.iter().flatten().count());
    });
}

#[test]
fn a_stream_has_all_its_messages_in_order_and_then_ends() {
    model(|| {
        let (sender, mut receiver) = mailbox();
        let node = thread::spawn(move || {
            sender.send(1);
            sender.send(2);
            sender.finish(3);
        });
        let received = [(); 4].map(|()| block_on(receiver.receive()));
        assert_eq!(received, [Some(1), Some(2), Some(3), None]);
        node.join().unwrap();
    });
}
