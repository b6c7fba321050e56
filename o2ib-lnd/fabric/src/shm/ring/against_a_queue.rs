//! The rings, in their real memory, must behave as two bounded queues.

use std::collections::VecDeque;
use std::os::fd::AsFd;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ulnet_memory::RawBytes;

use super::{Kind, Rings, Storage};
use crate::shm::segment::{INLINE_BYTES, Segment, Shape};

const LONGEST: usize = 700;

#[derive(Clone, Debug)]
enum Step {
    Push(Kind, usize),
    Pop,
    Refresh,
}

fn step() -> impl Strategy<Value = Step> {
    let kind = prop_oneof![Just(Kind::Message), Just(Kind::Write)];
    let len = prop_oneof![
        0..LONGEST,
        INLINE_BYTES - 1..INLINE_BYTES + 2,
        LONGEST..LONGEST + 2
    ];
    prop_oneof![
        4 => (kind, len).prop_map(|(kind, len)| Step::Push(kind, len)),
        3 => Just(Step::Pop),
        1 => Just(Step::Refresh),
    ]
}

fn ends(receives: [u32; 2]) -> [Rings<Segment>; 2] {
    let [(first, first_writer), (second, second_writer)] = receives.map(|receives| {
        let shape = Shape {
            receives,
            message_bytes: LONGEST as u32,
        };
        let (reader, file) = Segment::create(shape).unwrap();
        (reader, Segment::open(file.as_fd(), shape).unwrap())
    });
    [
        Rings::new(first, second_writer),
        Rings::new(second, first_writer),
    ]
}

#[test]
fn records_tell_of_more_consumption_than_one_marker_holds() {
    let [mut writer, mut reader] = ends([4, 2500]);
    for _ in 0..2500 {
        assert!(writer.push(Kind::Message, &[], RawBytes::EMPTY));
        assert!(reader.peek().unwrap().is_some());
        reader.consume();
    }
    for acknowledged in [511, 1022, 1533, 2044, 2500, 2500] {
        assert!(reader.push(Kind::Message, &[], RawBytes::EMPTY));
        // A second look at a record must not count what it reports again.
        (0..2).for_each(|_| assert!(writer.peek().unwrap().is_some()));
        writer.consume();
        assert_eq!(writer.acknowledged(), acknowledged);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(3), ..Default::default()
    })]

    #[test]
    fn rings_act_as_bounded_queues(
        receives in [1..6u32, 1..6u32],
        steps in prop::collection::vec((0..2usize, step()), 0..600),
    ) {
        let mut ends = ends(receives);
        // What each end has yet to read, with the writer's position at the time.
        let mut queues = [VecDeque::new(), VecDeque::new()];
        for (number, (me, step)) in steps.into_iter().enumerate() {
            let (end, peer) = (&mut ends[me], 1 - me);
            let vacant = end.outbound.slots() - queues[peer].len() as u32;
            match step {
                Step::Push(kind, len) => {
                    let bytes: Vec<u8> = (0..len).map(|at| ((at * 7 + number) % 251) as u8).collect();
                    let (head, payload) = bytes.split_at(number % (len + 1));
                    let fits = end.free() > 0 && len <= LONGEST;
                    prop_assert!(end.free() <= vacant);
                    prop_assert_eq!(end.push(kind, head, payload.into()), fits);
                    if fits {
                        queues[peer].push_back((kind, bytes, end.consumed()));
                    }
                }
                Step::Pop => {
                    prop_assert_eq!(end.is_empty(), Ok(queues[me].is_empty()));
                    let record = end.peek().unwrap().map(|(kind, bytes)| (kind, bytes.to_vec()));
                    let Some((kind, bytes, consumed)) = queues[me].pop_front() else {
                        prop_assert_eq!(record, None);
                        continue;
                    };
                    prop_assert_eq!(record, Some((kind, bytes)));
                    prop_assert!(end.acknowledged() >= consumed);
                    end.consume();
                    if end.owes_room() {
                        end.publish();
                    }
                    if queues.iter().all(VecDeque::is_empty) {
                        ends[peer].refresh().unwrap();
                        prop_assert!(ends[peer].free() >= 4, "the most that is ever asked for");
                    }
                }
                Step::Refresh => {
                    ends[peer].publish();
                    let end = &mut ends[me];
                    end.refresh().unwrap();
                    prop_assert_eq!(end.free(), vacant);
                }
            }
        }
    }
}
