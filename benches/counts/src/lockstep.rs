//! Runs one workload: two nodes and the card take turns in one thread, on a clock that stands still.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ulnet::Node;
use ulnet::simulated::{Simulated, Timeline};
use ulnet_fabric::verbs::{Options, Verbs};
use ulnet_memory::Pool;
use ulnet_testkit::allocations;

use crate::Result;
use crate::card::Card;
use crate::counts::Counts;
use crate::workload::{End, Role, Workload};

/// The function that callgrind is to look into.
pub const COUNTED: &str = "counted_step";
/// Enough to connect, and for every pool and queue to reach its size.
const WARM_UP_MESSAGES: u64 = 64;
const POOL_BYTES: usize = 64 << 20;
/// After this many rounds without an event the clock ticks, since something must be waiting for it.
const ROUNDS_PER_TICK: u32 = 16;
const TICK_NS: u64 = 1_000_000;
const MOST_QUIET_ROUNDS: u32 = 10_000;

struct Rig {
    ends: [End; 2],
    clock: Arc<AtomicU64>,
    card: Card,
}

#[unsafe(no_mangle)]
#[inline(never)]
fn counted_step(end: &mut End, total: u64) -> Result<()> {
    // Not a tail call, which would leave this function before the work is done.
    black_box(end.step(total))
}

/// The totals of one end, apart from those that callgrind takes.
pub fn run(workload: &'static Workload, counted: Role) -> Result<Counts> {
    let mut rig = Rig::new(workload)?;
    rig.reach(WARM_UP_MESSAGES, None)?;
    let counts = rig.reach(WARM_UP_MESSAGES + workload.messages, Some(counted))?;
    rig.ends.into_iter().try_for_each(End::check_data)?;
    Ok(counts)
}

impl Rig {
    fn new(workload: &'static Workload) -> Result<Self> {
        let (card, clock) = (Card::load()?, Arc::new(AtomicU64::new(TICK_NS)));
        let timeline = Timeline::new(clock.clone())?;
        let node = |number: u64| -> Result<Node> {
            let options = Options {
                clock: || Duration::ZERO,
                ..Options::default()
            };
            let open = move |address, pool: &Pool| Verbs::open(address, pool, options);
            let host = Simulated::new(&timeline, number, Pool::new(POOL_BYTES)?, open);
            let nid = format!("192.0.2.{number}@o2ib").parse()?;
            Ok(Node::builder().nid(nid).simulated(host).build()?)
        };
        let (initiator, target) = (node(1)?, node(2)?);
        let (initiator_id, target_id) = (initiator.id(), target.id());
        let ends = [
            End::new(initiator, target_id, Role::Initiator, workload)?,
            End::new(target, initiator_id, Role::Target, workload)?,
        ];
        Ok(Self { ends, clock, card })
    }

    fn reach(&mut self, total: u64, counted: Option<Role>) -> Result<Counts> {
        let (mut counts, mut quiet_rounds) = (Counts::default(), 0);
        let progress = |ends: &[End; 2]| ends.each_ref().map(End::progress);
        while !self.ends.iter().all(|end| end.has_done(total)) {
            let before = progress(&self.ends);
            for (end, role) in self.ends.iter_mut().zip(Role::BOTH) {
                if counted == Some(role) {
                    count_step(end, total, &self.card, &mut counts)?
                } else {
                    end.step(total)?
                }
                self.card.run();
            }
            quiet_rounds = (quiet_rounds + 1) * u32::from(progress(&self.ends) == before);
            if quiet_rounds == MOST_QUIET_ROUNDS {
                return Err(format!("the traffic stalled, after {before:?} events").into());
            }
            if quiet_rounds % ROUNDS_PER_TICK == ROUNDS_PER_TICK - 1 {
                self.clock.fetch_add(TICK_NS, Ordering::Relaxed);
                // A route is resolved on another thread.
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        Ok(counts)
    }
}

fn count_step(end: &mut End, total: u64, card: &Card, counts: &mut Counts) -> Result<()> {
    let (before, mut outcome) = (card.tally(), Ok(()));
    counts.allocations += allocations::during(|| outcome = counted_step(end, total)) as f64;
    let after = card.tally();
    counts.doorbells += (after.doorbells - before.doorbells) as f64;
    counts.requests += (after.requests - before.requests) as f64;
    counts.signalled += (after.signalled - before.signalled) as f64;
    counts.receive_posts += (after.receive_posts - before.receive_posts) as f64;
    counts.system_calls += (after.kernel_calls - before.kernel_calls) as f64;
    outcome
}
