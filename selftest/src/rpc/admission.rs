//! Decides when a request may start.
//!
//! Each client has limits of its own. Half of the server's room is kept for clients that have nothing
//! in progress, so those that have stopped cannot shut the others out.

use std::collections::VecDeque;

use ulnet::ProcessId;

use crate::per_client::PerClient;

/// Work in progress.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    jobs: usize,
    bytes: usize,
}

impl Usage {
    const fn new(jobs: usize, bytes: usize) -> Self {
        Self { jobs, bytes }
    }

    #[inline]
    fn is_below(self, limit: Self) -> bool {
        self.jobs < limit.jobs && self.bytes < limit.bytes
    }
}

const PER_CLIENT: Usage = Usage::new(256, 16 << 20);
const IN_ALL: Usage = Usage::new(16 << 10, 1 << 30);
const HALF: Usage = Usage::new(IN_ALL.jobs / 2, IN_ALL.bytes / 2);
/// Further requests are dropped. Leaving them parked instead would hold the credits that the
/// client needs to finish the jobs ahead of them.
const WAITING_PER_CLIENT: usize = 16 << 10;
const WAITING_IN_ALL: usize = 512 << 10;

#[derive(Debug)]
struct Share<J> {
    usage: Usage,
    /// With their bytes.
    waiting: VecDeque<(J, usize)>,
}

impl<J> Default for Share<J> {
    fn default() -> Self {
        Self {
            usage: Usage::default(),
            waiting: VecDeque::new(),
        }
    }
}

/// The room that one job holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    share: usize,
    bytes: usize,
}

pub(super) enum Verdict {
    Start(Claim),
    Waits,
    Dropped,
}

#[derive(Debug)]
pub(super) struct Admission<J> {
    shares: PerClient<Share<J>>,
    usage: Usage,
    waiting: usize,
    /// The clients that wait with nothing in progress, in turn.
    line: VecDeque<usize>,
    /// The client whose job ended last, if it has others in progress and waiting.
    relieved: Option<usize>,
}

impl<J> Admission<J> {
    pub(super) fn new() -> Self {
        Self {
            shares: PerClient::default(),
            usage: Usage::default(),
            waiting: 0,
            line: VecDeque::new(),
            relieved: None,
        }
    }

    #[inline]
    fn has_room(&self, share: usize) -> bool {
        match self.shares[share].usage {
            Usage { jobs: 0, .. } => self.usage.is_below(IN_ALL),
            own => own.is_below(PER_CLIENT) && self.usage.is_below(HALF),
        }
    }

    #[inline]
    fn claim(&mut self, share: usize, bytes: usize) -> Claim {
        for usage in [&mut self.usage, &mut self.shares[share].usage] {
            *usage = Usage::new(usage.jobs + 1, usage.bytes + bytes);
        }
        Claim { share, bytes }
    }

    #[inline]
    pub(super) fn offer(&mut self, client: ProcessId, job: J, bytes: usize) -> Verdict {
        let share = self.shares.open(client);
        if self.shares[share].waiting.is_empty() && self.has_room(share) {
            return Verdict::Start(self.claim(share, bytes));
        }
        let own = &mut self.shares[share];
        let is_new = own.usage.jobs == 0 && own.waiting.is_empty();
        if own.waiting.len() >= WAITING_PER_CLIENT || self.waiting >= WAITING_IN_ALL {
            if is_new {
                self.shares.remove(share);
            }
            return Verdict::Dropped;
        }
        own.waiting.push_back((job, bytes));
        self.waiting += 1;
        self.line.extend(is_new.then_some(share));
        Verdict::Waits
    }

    /// Drops what waits of the client that holds `claim`.
    pub(super) fn drop_waiting(&mut self, claim: Claim) {
        self.waiting -= self.shares[claim.share].waiting.drain(..).len();
    }

    /// Take every [`next`](Self::next) job afterwards.
    #[inline]
    pub(super) fn release(&mut self, Claim { share, bytes }: Claim) {
        let own = &mut self.shares[share];
        for usage in [&mut self.usage, &mut own.usage] {
            *usage = Usage::new(usage.jobs - 1, usage.bytes - bytes);
        }
        self.relieved = None;
        match (own.usage.jobs, own.waiting.len()) {
            (0, 0) => self.shares.remove(share),
            (0, _) => self.line.push_back(share),
            (_, 0) => {}
            _ => self.relieved = Some(share),
        }
    }

    /// A job that has waited, and may start now.
    #[inline]
    pub(super) fn next(&mut self) -> Option<(J, Claim)> {
        let share = match self.line.front() {
            Some(&first) => self.has_room(first).then(|| self.line.pop_front())??,
            None => self.relieved.take().filter(|&share| self.has_room(share))?,
        };
        let waiting = &mut self.shares[share].waiting;
        let (job, bytes) = waiting.pop_front().expect("it is listed for that");
        if !waiting.is_empty() {
            self.relieved = Some(share);
        }
        self.waiting -= 1;
        Some((job, self.claim(share, bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers jobs of 1 MiB, and returns the claims of those that start.
    fn offer(admission: &mut Admission<u16>, port: u16, count: usize) -> Vec<Claim> {
        let client = ProcessId::user("192.0.2.1@tcp".parse().unwrap(), port);
        let started = (0..count).filter_map(|_| match admission.offer(client, port, 1 << 20) {
            Verdict::Start(claim) => Some(claim),
            _ => None,
        });
        started.collect()
    }

    #[test]
    fn a_client_is_served_beside_hundreds_that_have_stopped() {
        let mut admission = Admission::new();
        assert_eq!(offer(&mut admission, 1, 64).len(), 16);
        (2..400).for_each(|port| _ = offer(&mut admission, port, 64));
        let (mut claims, mut done) = (offer(&mut admission, 400, 64), 0);
        while let Some(claim) = claims.pop() {
            admission.release(claim);
            done += 1;
            claims.extend(std::iter::from_fn(|| admission.next()).map(|(_, claim)| claim));
        }
        assert_eq!(done, 64);
    }

    #[test]
    fn a_full_server_stays_within_its_limit_and_serves_every_client_in_the_end() {
        let mut admission = Admission::new();
        let claims = (1..=3000).flat_map(|port| offer(&mut admission, port, 3));
        let (mut claims, mut done) = (VecDeque::from_iter(claims), 0);
        while let Some(claim) = claims.pop_front() {
            assert!(claims.len() < 1024);
            admission.release(claim);
            done += 1;
            claims.extend(std::iter::from_fn(|| admission.next()).map(|(_, claim)| claim));
        }
        assert_eq!(
            (done, admission.waiting, admission.usage.jobs),
            (9000, 0, 0)
        );
    }
}
