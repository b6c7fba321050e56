//! What 10,000 simulated clients cost one server, beside 100.
//!
//!     cargo bench --bench crowd
//!
//! The fabric is simulated; the server's time and heap are real. It exits with 1 past a target.

use std::process::ExitCode;

use ulnet_sim::Violation;
use ulnet_sim::crowd::Crowd;
use ulnet_testkit::allocations::{Counting, freed_by};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const FEW: usize = 100;
const MANY: usize = 10_000;
const PAIRS: usize = 7;
/// Twenty virtual seconds, so that the pairs together pass the keepalive interval.
const CALLS: u64 = 40_000;
const MOST_GIB: f64 = 1.2;
const MOST_RATIO: f64 = 2.0;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<ExitCode, Violation> {
    let (mut few, mut many) = (Crowd::new(FEW, 1)?, Crowd::new(MANY, 1)?);
    let mut ratios = Vec::new();
    for _ in 0..PAIRS {
        let (light, heavy) = (few.load(CALLS)?, many.load(CALLS)?);
        println!("a message takes {light:.2?} with {FEW} clients, and {heavy:.2?} with {MANY}");
        ratios.push(heavy.div_duration_f64(light));
    }
    let ratio = median(ratios);
    println!("median ratio {ratio:.2}; the target is {MOST_RATIO} or less");

    let gib = |bytes: f64| bytes / f64::from(1 << 30);
    let pinned = gib(many.server_pinned_bytes() as f64);
    let heap = gib(freed_by(|| many.stop_server()) as f64);
    let total = pinned + heap;
    println!(
        "server memory {total:.3} GiB: {heap:.3} of heap, measured, and {pinned:.3} of pool and \
         modelled queues; the target is {MOST_GIB} or less"
    );
    Ok(u8::from(ratio > MOST_RATIO || total > MOST_GIB).into())
}
