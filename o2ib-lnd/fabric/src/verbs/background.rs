//! Threads for the calls that can block, so that the one which polls never does.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use rustix::event::{EventfdFlags, eventfd};

use super::work_id::Handle;

/// Past this many jobs, the caller does its own. So what waits to be destroyed cannot pile up.
const MOST_WAITING: usize = 4096;

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs in order. It starts with the first.
#[derive(Debug)]
pub struct JobThread {
    name: &'static str,
    running: Option<(Sender<Job>, JoinHandle<()>)>,
    waiting: Arc<AtomicUsize>,
}

impl JobThread {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            running: None,
            waiting: Arc::default(),
        }
    }

    pub fn run(&mut self, job: impl FnOnce() + Send + 'static) {
        if self.running.is_none() {
            self.running = self.start().ok();
        }
        match &self.running {
            Some((jobs, _)) if self.waiting.load(Ordering::Relaxed) < MOST_WAITING => {
                self.waiting.fetch_add(1, Ordering::Relaxed);
                let _ = jobs.send(Box::new(job));
            }
            _ => job(),
        }
    }

    pub fn drop_later(&mut self, object: impl Send + 'static) {
        self.run(|| drop(object));
    }

    fn start(&self) -> io::Result<(Sender<Job>, JoinHandle<()>)> {
        let ((sender, jobs), waiting) = (channel::<Job>(), self.waiting.clone());
        let thread = thread::Builder::new().name(self.name.into());
        let thread = thread.spawn(move || {
            for job in jobs {
                job();
                waiting.fetch_sub(1, Ordering::Relaxed);
            }
        })?;
        Ok((sender, thread))
    }

    /// Waits for the jobs that it has. Without this they go on after it is dropped.
    pub fn finish(&mut self) {
        if let Some((jobs, thread)) = self.running.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

/// What a job has to tell the fabric.
#[derive(Debug)]
pub enum Outcome {
    RouteFailed(Handle, io::Error),
    /// A queue pair, if that succeeded.
    Destroyed(Handle, io::Result<()>),
}

/// Outcomes, and an fd that is readable while there may be any.
#[derive(Debug)]
pub struct Outcomes {
    reporter: Reporter,
    receiver: Receiver<Outcome>,
}

#[derive(Clone, Debug)]
pub struct Reporter(Sender<Outcome>, Arc<OwnedFd>);

impl Outcomes {
    pub fn new() -> io::Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (sender, receiver) = channel();
        let reporter = Reporter(sender, Arc::new(fd));
        Ok(Self { reporter, receiver })
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.reporter.1.as_fd()
    }

    pub fn take(&self) -> Vec<Outcome> {
        let _ = rustix::io::read(self.fd(), &mut [0; 8]);
        self.receiver.try_iter().collect()
    }
}

impl Reporter {
    pub fn report(&self, outcome: Outcome) {
        if self.0.send(outcome).is_ok() {
            let _ = rustix::io::write(&self.1, &1u64.to_ne_bytes());
        }
    }
}
