//! Decides when a request may go to its handler.
//!
//! Requests are counted by class: their depth, and whether they have much bulk data. A request waits
//! only for others of its class, so a small one never waits for bulk, and one that a handler waits
//! for never waits for that handler's own.
//!
//! Within a class, a client's share is a fraction of what the others leave, so some is always left
//! for a new client. A client with nothing in progress needs no share: it joins a FIFO, and nobody
//! passes that FIFO. So a large request keeps its turn.

use std::collections::VecDeque;

use crate::{MAX_DEPTH, MAX_SMALL_BULK};

/// A request, as admission sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) request: u32,
    pub(super) client: u32,
    len: u32,
    class: u8,
}

impl Claim {
    /// `total` is the bulk length of the whole call.
    #[inline]
    pub(super) fn new(request: u32, client: u32, depth: u8, (len, total): (usize, usize)) -> Self {
        Self {
            request,
            client,
            len: len as u32,
            class: 2 * depth + u8::from(total > MAX_SMALL_BULK),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Load {
    requests: usize,
    bytes: usize,
}

#[derive(Debug)]
struct Class {
    limit: Load,
    /// A client's share of what the others leave, in quarters.
    quarters: Load,
    used: Load,
    waiting: usize,
    /// The clients that wait, and have nothing in progress.
    fifo: VecDeque<u32>,
}

/// One client's part in one class.
#[derive(Debug, Default)]
struct Account {
    used: Load,
    waiting: VecDeque<Claim>,
}

impl Class {
    fn new(depth: usize, base: Load) -> Self {
        let fair = Load {
            requests: 2,
            bytes: 1,
        };
        let (requests, bytes, quarters) = match depth {
            0 => (base.requests, base.bytes, fair),
            // These calls did not say how deep they are. Those that one server's top-level requests
            // cause must not fill a share, or the calls that they cause in turn would find none.
            1 => {
                let most = Load {
                    requests: 3,
                    bytes: 3,
                };
                (2 * base.requests, base.bytes.saturating_mul(2), most)
            }
            _ => (base.requests, base.bytes >> (depth - 1), fair),
        };
        Self {
            limit: Load { requests, bytes },
            quarters,
            used: Load::default(),
            waiting: 0,
            fifo: VecDeque::new(),
        }
    }

    #[inline]
    fn fits(&self, own: Load, len: usize) -> bool {
        let (limit, used) = (self.limit, self.used);
        if own.requests == 0 {
            let has_bytes = len == 0 || used.bytes == 0 || used.bytes + len <= limit.bytes;
            return used.requests < limit.requests && has_bytes;
        }
        let share = |limit: usize, others, quarters: usize| {
            limit.saturating_sub(others).saturating_mul(quarters) / 4
        };
        let (others, quarters) = (used.requests - own.requests, self.quarters);
        let bytes = || share(limit.bytes, used.bytes - own.bytes, quarters.bytes);
        own.requests < share(limit.requests, others, quarters.requests)
            && (len == 0 || own.bytes + len <= bytes())
    }

    #[inline]
    fn charge(&mut self, account: &mut Account, len: usize) {
        for load in [&mut self.used, &mut account.used] {
            load.requests += 1;
            load.bytes += len;
        }
    }

    /// Admits a client's oldest request, if it fits.
    fn admit_first(&mut self, account: &mut Account) -> Option<u32> {
        let claim = *account.waiting.front()?;
        self.fits(account.used, claim.len as usize).then(|| {
            account.waiting.pop_front();
            self.waiting -= 1;
            self.charge(account, claim.len as usize);
            claim.request
        })
    }
}

#[derive(Debug)]
pub(super) struct Admission {
    classes: Vec<Class>,
    /// By client and class, as far as each has come.
    accounts: Vec<Vec<Account>>,
    waiting: usize,
    /// Requests that have waited, and may now go to their handlers.
    admitted: VecDeque<u32>,
}

impl Admission {
    pub(super) fn new(max_requests: usize, max_bytes: usize) -> Self {
        let base = Load {
            requests: max_requests,
            bytes: max_bytes,
        };
        let classes = 0..2 * (usize::from(MAX_DEPTH) + 1);
        Self {
            classes: classes.map(|class| Class::new(class / 2, base)).collect(),
            accounts: Vec::new(),
            waiting: 0,
            admitted: VecDeque::new(),
        }
    }

    /// The requests that wait.
    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.waiting
    }

    #[inline]
    fn parts(&mut self, claim: Claim) -> (&mut Class, &mut Account) {
        let (client, class) = (claim.client as usize, usize::from(claim.class));
        let accounts = self.accounts.get(client);
        if accounts.is_none_or(|own| own.len() <= class) {
            self.open_account(client, class);
        }
        (&mut self.classes[class], &mut self.accounts[client][class])
    }

    #[cold]
    fn open_account(&mut self, client: usize, class: usize) {
        if self.accounts.len() <= client {
            self.accounts.resize_with(client + 1, Vec::new);
        }
        self.accounts[client].resize_with(class + 1, Account::default);
    }

    /// Admits a new request, if it need not wait.
    #[inline(always)]
    pub(super) fn try_admit(&mut self, claim: Claim) -> bool {
        let (class, account) = self.parts(claim);
        let is_next = class.fifo.is_empty() && account.waiting.is_empty();
        let fits = is_next && class.fits(account.used, claim.len as usize);
        if fits {
            class.charge(account, claim.len as usize);
        }
        fits
    }

    /// Whether the client has others waiting in the request's class.
    pub(super) fn has_others_waiting(&mut self, claim: Claim) -> bool {
        !self.parts(claim).1.waiting.is_empty()
    }

    pub(super) fn wait(&mut self, claim: Claim) {
        let (class, account) = self.parts(claim);
        if account.used.requests == 0 && account.waiting.is_empty() {
            class.fifo.push_back(claim.client);
        }
        account.waiting.push_back(claim);
        class.waiting += 1;
        self.waiting += 1;
    }

    /// Forgets a request that waits.
    pub(super) fn withdraw(&mut self, claim: Claim) {
        let (class, account) = self.parts(claim);
        let place = account.waiting.iter().position(|one| *one == claim);
        account.waiting.remove(place.expect("it waits"));
        if account.used.requests == 0 && account.waiting.is_empty() {
            let place = class.fifo.iter().position(|&client| client == claim.client);
            class.fifo.remove(place.expect("it was waiting"));
        }
        class.waiting -= 1;
        self.waiting -= 1;
        self.advance(claim.class.into(), claim.client);
    }

    /// Gives back the room of a request that was admitted.
    #[inline]
    pub(super) fn release(&mut self, claim: Claim) {
        let (class, account) = self.parts(claim);
        for load in [&mut class.used, &mut account.used] {
            load.requests -= 1;
            load.bytes -= claim.len as usize;
        }
        if class.waiting > 0 {
            if account.used.requests == 0 && !account.waiting.is_empty() {
                class.fifo.push_back(claim.client);
            }
            self.advance(claim.class.into(), claim.client);
        }
    }

    /// Admits the FIFO, and then more of those in it and of `client`.
    #[inline(never)]
    fn advance(&mut self, index: usize, client: u32) {
        let (class, before) = (&mut self.classes[index], self.admitted.len());
        let mut served = smallvec::SmallVec::<[u32; 8]>::from_slice(&[client]);
        while let Some(&first) = class.fifo.front()
            && let Some(request) = class.admit_first(&mut self.accounts[first as usize][index])
        {
            class.fifo.pop_front();
            self.admitted.push_back(request);
            served.push(first);
        }
        if class.fifo.is_empty() {
            for client in served {
                let account = &mut self.accounts[client as usize][index];
                (self.admitted).extend(std::iter::from_fn(|| class.admit_first(account)));
            }
        }
        self.waiting -= self.admitted.len() - before;
    }

    /// Admits what fits of a waiting request's client, whose share may have grown as others left.
    pub(super) fn reconsider(&mut self, claim: Claim) {
        self.advance(claim.class.into(), claim.client);
    }

    /// Whether a client that has nothing in progress waits for the room that this request has.
    pub(super) fn blocks_others(&self, claim: Claim) -> bool {
        !self.classes[usize::from(claim.class)].fifo.is_empty()
    }

    /// The next request that has stopped waiting.
    #[inline]
    pub(super) fn next_admitted(&mut self) -> Option<u32> {
        self.admitted.pop_front()
    }

    /// Frees what a client that has gone took.
    pub(super) fn forget(&mut self, client: u32) {
        if let Some(accounts) = self.accounts.get_mut(client as usize) {
            *accounts = Vec::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Counts as a server would.
    struct Model {
        admission: Admission,
        claims: Vec<Claim>,
        admitted: Vec<Claim>,
    }

    impl Model {
        fn new(max_requests: usize, max_bytes: usize) -> Self {
            Self {
                admission: Admission::new(max_requests, max_bytes),
                claims: Vec::new(),
                admitted: Vec::new(),
            }
        }

        fn arrive(&mut self, client: u32, depth: u8, len: usize) -> Claim {
            let claim = Claim::new(self.claims.len() as u32, client, depth, (len, len));
            self.claims.push(claim);
            if self.admission.try_admit(claim) {
                self.admitted.push(claim);
            } else {
                self.admission.wait(claim);
            }
            claim
        }

        fn end(&mut self, index: usize) {
            self.admission.release(self.admitted.remove(index));
            while let Some(request) = self.admission.next_admitted() {
                self.admitted.push(self.claims[request as usize]);
            }
        }
    }

    #[test]
    fn clients_that_never_finish_leave_room_for_the_next() {
        let mut model = Model::new(2048, 1024 * MIB);
        for client in 0..8 {
            (0..1000).for_each(|_| _ = model.arrive(client, 0, 4 * MIB));
            (0..4096).for_each(|_| _ = model.arrive(client, 0, 4096));
        }
        let first = model.admitted.iter().filter(|claim| claim.client == 0);
        assert_eq!(first.count(), 64 + 1024);
        for len in [0, 4096, 64 * MIB] {
            let claim = model.arrive(99, 0, len);
            assert_eq!(model.admitted.last(), Some(&claim));
        }
    }

    #[test]
    fn a_large_request_is_not_passed_for_ever() {
        let mut model = Model::new(2048, 64 * MIB);
        for client in 0..50 {
            (0..4).for_each(|_| _ = model.arrive(client, 0, MIB));
        }
        let (large, mut ended) = (model.arrive(99, 0, 64 * MIB), 0);
        while !model.admitted.contains(&large) {
            let client = model.admitted[0].client;
            model.end(0);
            model.arrive(client, 0, MIB);
            ended += 1;
        }
        assert!(ended <= 64 + 50, "{ended}");
    }

    #[test]
    fn whatever_arrives_is_admitted_in_the_end_and_within_the_limits() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (max_requests, max_bytes) = (rng.usize(1..20), rng.usize(1..20) * MIB);
            let (mut model, mut ended) = (Model::new(max_requests, max_bytes), 0);
            for turn in 0.. {
                if turn < 300 && rng.u8(..5) < 3 {
                    let len = rng.choice([0, 100, MIB, max_bytes]).unwrap();
                    model.arrive(rng.u32(..5), rng.u8(..4), len);
                } else if !model.admitted.is_empty() {
                    model.end(rng.usize(..model.admitted.len()));
                    ended += 1;
                } else if turn >= 300 {
                    break;
                }
                let bulk = model.admitted.iter().filter(|claim| claim.class == 1);
                assert!(bulk.clone().count() <= max_requests);
                assert!(bulk.map(|claim| claim.len as usize).sum::<usize>() <= max_bytes);
            }
            assert_eq!((ended, model.admission.waiting()), (model.claims.len(), 0));
        }
    }
}
