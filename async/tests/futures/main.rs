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

#[global_allocator]
static ALLOCATOR: ulnet_testkit::allocations::Counting = ulnet_testkit::allocations::Counting;

macro_rules! on_every_fabric {
    ($($module:ident::$test:ident),* $(,)?) => {
        mod threaded {
            on_every_fabric!(Threaded: $($module::$test),*);
        }

        mod threadless {
            on_every_fabric!(Local: $($module::$test),*);
        }
    };
    ($form:ident: $($module:ident::$test:ident),*) => {
        mod shm {$(
            #[tokio::test]
            async fn $test() {
                let test = crate::$module::$test::<ulnet_async::$form>(ulnet::Node::builder());
                crate::rig::in_local_set(test).await;
            }
        )*}

        mod tcp {$(
            #[tokio::test]
            async fn $test() {
                let builder = ulnet::Node::builder().nid("127.0.0.1@tcp".parse().unwrap());
                let test = crate::$module::$test::<ulnet_async::$form>(builder);
                crate::rig::in_local_set(test).await;
            }
        )*}

        mod verbs {$(
            #[tokio::test]
            #[ignore = "needs a verbs device: run tests/guest/run"]
            async fn $test() {
                let address = std::env::var("ULNET_VERBS_ADDRESS").expect("ULNET_VERBS_ADDRESS");
                let builder = ulnet::Node::builder().nid(format!("{address}@o2ib").parse().unwrap());
                let test = crate::$module::$test::<ulnet_async::$form>(builder);
                crate::rig::in_local_set(test).await;
            }
        )*}
    };
}

on_every_fabric!(
    bytes::every_kind_of_bytes_arrives_whole,
    answers::a_long_vector_is_one_request_that_moves_in_ranges,
    answers::a_call_that_is_turned_away_did_not_run,
    answers::a_shutdown_waits_until_long_replies_are_fetched,
    answers::replies_need_no_guessed_size,
    chains::a_ring_of_three_takes_a_thousand_writes_at_once,
    dropping::dropped_futures_harm_nothing,
);
