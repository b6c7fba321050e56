//! Which pages a pool gives back, and when, as the kernel counts them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ulnet_memory::{Buffer, Pool};

const MIB: usize = 1 << 20;

fn resident(pool: &Pool) -> usize {
    rustix::fs::fstat(pool.file().unwrap()).unwrap().st_blocks as usize * 512
}

fn sweep(pool: &Pool) {
    pool.sweep();
    while pool.release(MIB) {}
}

fn burst(pool: &Pool, mebibytes: usize) -> Vec<Buffer> {
    (0..mebibytes).map(|_| pool.alloc(MIB).unwrap()).collect()
}

#[test]
fn freed_pages_go_at_the_third_sweep_and_in_steps() {
    let pool = Pool::new(1 << 30).unwrap();
    drop(burst(&pool, 16));
    for _ in 0..2 {
        sweep(&pool);
        assert!(pool.needs_sweeps() && resident(&pool) == 16 * MIB);
    }
    pool.sweep();
    assert!(pool.release(4 * MIB));
    assert_eq!(resident(&pool), 12 * MIB);
    assert!(!pool.release(usize::MAX));
    assert!(!pool.needs_sweeps() && resident(&pool) == 0);
    assert_eq!(pool.regions().count(), 0);
}

#[test]
fn a_load_keeps_what_it_uses_and_no_more() {
    let pool = Pool::new(1 << 30).unwrap();
    for (load, sweeps) in [(32, 8), (2, 4)] {
        for _ in 0..sweeps {
            drop(burst(&pool, load));
            sweep(&pool);
            assert!(resident(&pool) >= load * MIB);
        }
        assert_eq!(resident(&pool), load * MIB);
    }
}

#[test]
fn a_pinned_region_goes_only_as_a_whole_and_then_ends() {
    let pool = Pool::new(1 << 30).unwrap();
    let mut kept = pool.alloc(4 * MIB).unwrap();
    let region = pool.region_of(&kept);
    assert!(pool.pin(region));
    drop(kept.split_off(1));
    (0..4).for_each(|_| sweep(&pool));
    assert!(pool.has(region) && resident(&pool) == 4 * MIB);

    drop(kept);
    (0..3).for_each(|_| sweep(&pool));
    assert_eq!((resident(&pool), pool.endings()), (0, 1));
    assert!(!pool.has(region) && !pool.pin(region));
    assert_ne!(pool.region_of(&pool.alloc(4 * MIB).unwrap()), region);
}

#[test]
fn a_small_load_does_not_keep_a_large_pinned_region() {
    let pool = Pool::new(1 << 30).unwrap();
    assert!(pool.pin(pool.region_of(&pool.alloc(32 * MIB).unwrap())));
    for _ in 0..3 {
        assert!(pool.pin(pool.region_of(&pool.alloc(MIB).unwrap())));
        sweep(&pool);
    }
    assert_eq!((resident(&pool), pool.regions().count()), (MIB, 1));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_byte_of_a_buffer_is_released_and_all_others_are(
        steps in prop::collection::vec((prop_oneof![2..9000usize, 2..600_000usize], 0..8u8), 1..80)
    ) {
        // Small enough that regions are undone and made again.
        let pool = Pool::new(3 * MIB).unwrap();
        let mut live: Vec<Buffer> = Vec::new();
        for (len, action) in steps {
            match action {
                0..3 => if let Ok(mut buffer) = pool.alloc(len) {
                    buffer.fill(0xee);
                    prop_assert!(action > 0 || pool.pin(pool.region_of(&buffer)));
                    live.extend([buffer.split_off(len / 2), buffer]);
                },
                3..6 if !live.is_empty() => drop(live.swap_remove(len % live.len())),
                _ => sweep(&pool),
            }
        }
        pool.release_all();
        for buffer in live {
            prop_assert!(!buffer.contains(&0));
        }
        pool.release_all();
        prop_assert_eq!(resident(&pool), 0);
    }
}
