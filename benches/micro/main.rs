//! The cost of the steps that every message takes, without a fabric: `cargo bench --bench micro`.

mod codec;
mod credits;
mod fixture;
mod matching;
mod snapshot;

use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    codec::immediate(&mut criterion);
    codec::put_ack(&mut criterion);
    matching::unique_bits(&mut criterion);
    credits::connection(&mut criterion);
    credits::core(&mut criterion);
    snapshot::ten_thousand_peers(&mut criterion);
    criterion.final_summary();
}
