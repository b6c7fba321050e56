//! Bytes arrive where they belong, however each side has laid them out.

use fastrand::Rng;
use ulnet::{Builder, Node};
use ulnet_rpc::{Direction, MAX_BULK, PAGE};
use ulnet_testkit::pattern;

use crate::rig::{Rig, pages, scattered, under_rule, unguarded};

const MIB: usize = 1 << 20;

fn random_layout(rng: &mut Rng, mut len: usize) -> Vec<(usize, usize)> {
    let longest = match rng.u8(..4) {
        0 => return pages(rng.usize(..PAGE), len),
        // Often more fragments than one message takes.
        1 => (len / 300).max(2),
        2 => 5 * PAGE,
        _ => 2 * MIB,
    };
    let mut fragments = Vec::new();
    while len > 0 {
        let share = rng.usize(1..=longest).min(len);
        fragments.push((rng.usize(..PAGE), share));
        len -= share;
    }
    fragments
}

/// Moves `seed`'s data through the client's `fragments`.
pub fn check(
    rig: &mut Rig,
    direction: Direction,
    seed: u64,
    fragments: &[(usize, usize)],
    layout: impl FnMut(usize) -> Vec<(usize, usize)>,
) {
    let mut memory = scattered(&mut rig.near, fragments);
    let data = pattern::data(seed, memory.len());
    let mut file = data.clone();
    if direction == Direction::Write {
        pattern::store(&mut memory, &data);
        file.fill(0xff);
    }
    rig.start(rig.call().token(seed), direction, memory);
    let done = rig.serve(&mut file, layout);
    done.status.unwrap();
    assert_eq!((done.token, done.moved), (seed, data.len()));
    assert!(
        unguarded(done.memory, fragments) == data && file == data,
        "seed {seed}"
    );
}

pub fn any_two_layouts_move_every_byte(builder: Builder) {
    let is_quick = builder.clone().build().unwrap().fabric() == "shm";
    for seed in 0..if is_quick { 60 } else { 6 } {
        let rng = &mut Rng::with_seed(seed);
        let mut rig = Rig::new(builder.clone(), |client, _| {
            // Hundreds of RPCs for one call would outlast its deadline in an emulated guest.
            let choices = &[1, 7, 64, 256, 300, 1024][if is_quick { 0 } else { 2 }..];
            client.max_pages_per_rpc = *rng.choice(choices).unwrap();
            client.max_rpcs_in_flight = rng.usize(1..10);
        });
        for direction in [Direction::Write, Direction::Read] {
            let longest = rng.choice([100, 5 * PAGE, MIB, 3 * MIB]).unwrap();
            let len = rng.usize(1..longest);
            let fragments = random_layout(rng, len);
            check(&mut rig, direction, seed, &fragments, |len| {
                random_layout(rng, len)
            });
        }
        rig.finish();
    }
}

/// The client's second MD lies over 257 of the server's pages.
pub fn shifted_pages_need_no_more_than_one_message_for_each_md(builder: Builder) {
    let mut rig = Rig::new(builder, |_, _| {});
    for direction in [Direction::Write, Direction::Read] {
        check(&mut rig, direction, 1, &pages(512, 3 * MIB - 512), |len| {
            pages(0, len)
        });
    }
    assert_eq!(rig.client.stats().rpcs, 2);
    for node in [&rig.near, &rig.far] {
        assert_eq!(node.fragmentation().total.work_requests.transfers, 3);
    }
    rig.finish();
}

#[test]
fn one_buffer_of_64_mib_is_one_rpc_and_comes_back_whole() {
    let mut rig = Rig::new(Node::builder(), |client, _| {
        client.max_pages_per_rpc = 16384
    });
    check(&mut rig, Direction::Write, 2, &[(0, MAX_BULK)], |len| {
        vec![(1, len)]
    });
    assert_eq!(rig.client.stats().rpcs, 1);
    assert_eq!(rig.near.fragmentation().total.work_requests.transfers, 64);
    rig.finish();
}

pub fn a_short_read_ends_the_call(builder: Builder) {
    let mut rig = Rig::new(builder, |client, _| {
        (client.max_pages_per_rpc, client.max_rpcs_in_flight) = (300, 2);
    });
    let (fragments, per_rpc) = (pages(0, 5 * MIB), 300 * PAGE);
    for len in [0, 1, 5000, MIB, MIB + 1, per_rpc, per_rpc + 77] {
        let memory = scattered(&mut rig.near, &fragments);
        let before = rig.client.stats().rpcs;
        rig.start(rig.call(), Direction::Read, memory);
        let done = rig.serve(&mut pattern::data(3, len), |len| pages(100, len));
        done.status.unwrap();
        assert_eq!(done.moved, len);
        assert_eq!(*done.reply, (len / per_rpc * per_rpc).to_le_bytes());
        assert!(
            rig.client.stats().rpcs - before <= 3,
            "it read on past the end"
        );
        pattern::check(&done.memory, 3, len);
    }
    rig.finish();
}

#[test]
fn memory_that_starts_inside_a_page_is_cut_at_its_real_pages() {
    const LEN: usize = 2 * MIB;
    for release in ["2.5", "2.12"] {
        let mut rig = Rig::new(under_rule(Node::builder(), release), |_, _| {});
        for direction in [Direction::Write, Direction::Read] {
            let tail = rig.near.buffer(512 + LEN).unwrap().split_off(512);
            let adopted = rig.near.adopt(vec![0; LEN]).unwrap();
            for mut buffer in [tail, adopted] {
                let (data, offset) = (pattern::data(4, LEN), buffer.as_ptr().addr() % PAGE);
                let mut file = vec![0; LEN];
                match direction {
                    Direction::Write => buffer.copy_from_slice(&data),
                    Direction::Read => file.copy_from_slice(&data),
                }
                rig.start(rig.call(), direction, buffer.into());
                let done = rig.serve(&mut file, |len| pages(offset, len));
                done.status.unwrap();
                assert!(*done.memory.into_buffer().unwrap() == *data && file == data);
            }
        }
        rig.finish();
    }
}
