//! The async API as its users see it. The `verbs` tests run in `tests/guest/run`.

#![cfg(not(loom))]

mod answers;
mod bytes;
mod calls;
mod chains;
mod dropping;
mod endings;
mod local;
mod rig;
mod streams;
mod waiting;

use ulnet_testkit::nodes;
use ulnet_testkit::tasks::block_on;

#[global_allocator]
static ALLOCATOR: ulnet_testkit::allocations::Counting = ulnet_testkit::allocations::Counting;

macro_rules! tests_of_form {
    ($form:ty) => {
        ulnet_testkit::tests_by_fabric! {
            |test| {
                shm => block_on(test(nodes::shm())),
                tcp => block_on(test(nodes::tcp())),
                verbs => block_on(test(nodes::verbs())),
            }
            [
                bytes::every_kind_of_bytes_arrives_whole::<$form>,
                answers::a_long_vector_is_one_request_that_moves_in_ranges::<$form>,
                answers::a_call_that_is_turned_away_did_not_run::<$form>,
                answers::a_shutdown_waits_until_long_replies_are_fetched::<$form>,
                answers::replies_need_no_guessed_size::<$form>,
                chains::a_ring_of_three_takes_a_thousand_writes_at_once::<$form>,
                dropping::dropped_futures_harm_nothing::<$form>,
            ]
        }
    };
}

mod threaded {
    use super::*;
    tests_of_form!(ulnet_async::Threaded);
}

mod threadless {
    use super::*;
    tests_of_form!(ulnet_async::Local);
}
