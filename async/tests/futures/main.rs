//! The async API as its users see it. The `verbs` tests run in `tests/guest/run`.

#![cfg(not(loom))]

mod answers;
mod bytes;
mod calls;
mod chains;
mod dropping;
mod endings;
mod rig;
mod streams;
mod waiting;

macro_rules! on_every_fabric {
    ($($module:ident::$test:ident),* $(,)?) => {
        mod shm {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                crate::$module::$test(ulnet::Node::builder()).await;
            }
        )*}

        mod tcp {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                let nid = "127.0.0.1@tcp".parse().unwrap();
                crate::$module::$test(ulnet::Node::builder().nid(nid)).await;
            }
        )*}

        mod verbs {$(
            #[tokio::test]
            #[ignore = "needs a verbs device: run tests/guest/run"]
            async fn $test() {
                let address = std::env::var("ULNET_VERBS_ADDRESS").expect("ULNET_VERBS_ADDRESS");
                let nid = format!("{address}@o2ib").parse().unwrap();
                crate::$module::$test(ulnet::Node::builder().nid(nid)).await;
            }
        )*}
    };
}

on_every_fabric!(
    bytes::every_kind_of_bytes_arrives_whole,
    answers::a_long_vector_is_one_request_that_moves_in_ranges,
    answers::replies_need_no_guessed_size,
    chains::a_ring_of_three_takes_a_thousand_writes_at_once,
    dropping::dropped_futures_harm_nothing,
);
