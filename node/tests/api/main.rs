//! The library as its users see it. The `verbs` tests run in `tests/guest/run`.

mod allocation;
mod backlog;
mod copied;
mod endings;
mod event_loop;
mod fragments;
mod interfaces;
mod large_nids;
mod manual;
mod matching;
mod memory;
mod queues;
mod random;
mod refusals;
mod routing;
mod snapshot;
mod threads;
mod transfers;
mod unresolved;
mod wait;

use ulnet_testkit::pair::Pair;

ulnet_testkit::tests_by_fabric! {
    |test| {
        shm => test(Pair::shm()),
        tcp => test(Pair::tcp()),
        // A registration for each sink, and then the windows that cards use.
        verbs => for windows in [0, 2] { test(Pair::verbs(windows)) },
    }
    [
        allocation::steady_traffic_does_not_allocate,
        endings::a_get_that_matches_nothing_fails_or_times_out,
        endings::a_lost_peer_fails_everything_and_returns_every_buffer,
        endings::a_put_that_leaves_at_once_has_an_ordinary_handle,
        endings::shutdown_ends_every_handle_once,
        transfers::a_lazy_portal_keeps_puts_of_any_size_in_order,
        transfers::a_short_entry_truncates_both_ways,
        transfers::gets_arrive_whole_at_every_boundary,
        transfers::many_in_flight_both_ways_arrive_whole,
        transfers::ping_names_the_peer,
        transfers::puts_arrive_whole_at_every_boundary,
        transfers::scatter_lists_of_different_shapes_meet,
    ]
}

ulnet_testkit::tests_by_name! {
    |test| {
        shm => test(Pair::shm()),
        verbs => test(Pair::verbs(0)),
    }
    [
        backlog::a_deadline_counts_from_the_put,
        backlog::a_shutdown_waits_for_them,
        backlog::one_can_be_read_and_cancelled,
        backlog::they_arrive_whole_and_in_order,
        backlog::they_fail_with_their_peer,
    ]
}
