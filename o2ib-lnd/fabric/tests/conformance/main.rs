//! What the `Fabric` trait promises, checked on every fabric.
//!
//! Both ends live in one thread. Volumes are modest and deadlines generous, as a device may be
//! emulated. A fabric joins with a module that calls `conformance!`.

mod allocation;
mod connecting;
mod ending;
mod harness;
mod messages;
mod sleeping;
mod writes;

/// Makes a test of every case: `conformance!(address, |pool| fabric)`, or with attributes,
/// `conformance!(@all [#[attribute]...] address, |pool| fabric)`.
/// Both expressions are evaluated inside each test.
macro_rules! conformance {
    (@all $attributes:tt $address:expr, $open:expr) => {
        conformance!(@cases $attributes $address, $open;
            writes::a_key_is_no_use_on_another_queue_pair,
        );
        conformance!(@shared_keys $attributes $address, $open);
    };
    // All that holds where a key works on every queue pair of its fabric.
    (@shared_keys $attributes:tt $address:expr, $open:expr) => {
        conformance!(@cases $attributes $address, $open;
            allocation::steady_traffic_does_not_allocate,
            sleeping::a_request_and_its_answer_wake_a_sleeper,
            sleeping::a_message_wakes_a_sleeper,
            sleeping::a_message_that_came_before_arming_is_not_slept_through,
            sleeping::a_completion_wakes_a_sleeper,
            sleeping::room_wakes_a_sleeper,
            sleeping::a_disconnection_wakes_a_sleeper,
            sleeping::an_idle_fabric_lets_its_owner_sleep,
        );
        conformance!(@awake $attributes $address, $open);
    };
    (@awake $attributes:tt $address:expr, $open:expr) => {
        conformance!(@cases $attributes $address, $open;
            connecting::private_data_travels_with_connect_and_accept,
            connecting::a_rejection_carries_private_data,
            connecting::a_port_without_a_listener_is_named,
            connecting::a_port_in_use_is_named,
            connecting::a_connection_can_be_closed_before_it_is_answered,
            connecting::the_acceptor_may_speak_first,
            ending::retired_messages_arrive_before_the_failure,
            ending::closing_frees_the_sources_of_writes,
            ending::closing_revokes_exposures,
            ending::closing_while_holding_a_message_is_harmless,
            ending::a_reused_index_starts_afresh,
            ending::dropping_a_fabric_fails_its_peers,
            messages::every_size_arrives_whole_and_in_order,
            messages::both_directions_run_for_many_laps,
            messages::a_full_queue_reports_room_and_loses_nothing,
            messages::an_awaited_send_is_retired_without_more_traffic,
            messages::queue_pairs_keep_their_messages_apart,
            writes::a_write_is_in_place_before_the_next_message,
            writes::gathered_spans_land_in_order_at_an_offset,
            writes::exposures_can_be_made_and_revoked_many_times,
            writes::probes_need_no_receive_and_go_unseen,
            writes::a_wrong_key_breaks_the_connection,
            writes::a_write_past_the_end_breaks_the_connection,
            writes::a_write_before_the_start_breaks_the_connection,
            writes::a_revoked_key_breaks_the_connection,
            writes::an_old_key_does_not_open_a_new_exposure,
        );
    };
    (@cases $attributes:tt $address:expr, $open:expr; $($module:ident::$case:ident,)*) => {
        $(conformance!(@case $attributes $address, $open; $module::$case);)*
    };
    (@case [$(#[$attribute:meta])*] $address:expr, $open:expr; $module:ident::$case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            $crate::$module::$case($crate::harness::Rig::new($address, $open));
        }
    };
    ($address:expr, $open:expr) => {
        conformance!(@all [] $address, $open);
    };
}

mod shm;
mod sim;
mod verbs;
