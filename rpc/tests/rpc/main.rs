//! The RPC layer as its users see it. The `verbs` tests run in `tests/guest/run`.

mod bad_input;
mod endings;
mod layouts;
mod limits;
mod paths;
mod replays;
mod rig;
mod stages;

use ulnet_testkit::allocations::Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

macro_rules! on_both_fabrics {
    ($($module:ident::$test:ident),* $(,)?) => {
        mod shm {$(
            #[test]
            fn $test() {
                crate::$module::$test(ulnet::Node::builder());
            }
        )*}

        mod verbs {$(
            #[test]
            #[ignore = "needs a verbs device: run tests/guest/run"]
            fn $test() {
                let address = std::env::var("ULNET_VERBS_ADDRESS").expect("ULNET_VERBS_ADDRESS");
                let nid = format!("{address}@o2ib").parse().unwrap();
                crate::$module::$test(ulnet::Node::builder().nid(nid));
            }
        )*}
    };
}

#[test]
fn tcp_needs_nothing_else() {
    let tcp = ulnet::Node::builder().nid("127.0.0.1@tcp".parse().unwrap());
    layouts::any_two_layouts_move_every_byte(tcp.clone());
    layouts::a_short_read_ends_the_call(tcp.clone());
    endings::a_late_transfer_misses_a_cancelled_call_and_the_next(tcp);
}

on_both_fabrics!(
    layouts::any_two_layouts_move_every_byte,
    layouts::shifted_pages_need_no_more_than_one_message_for_each_md,
    layouts::a_short_read_ends_the_call,
    endings::a_late_transfer_misses_a_cancelled_call_and_the_next,
    endings::a_late_transfer_misses_a_call_that_timed_out,
    replays::a_layout_that_is_too_fragmented_is_not_replayed,
);
