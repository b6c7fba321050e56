//! The program as a server, and the library as its client. The `verbs` tests run in
//! `tests/guest/run`.

mod chain;
mod crash;
mod names;
mod objects;
mod rig;
mod shell;

macro_rules! on_every_path {
    ($($module:ident::$test:ident($servers:literal)),* $(,)?) => {$(
        mod $test {
            use crate::rig::Rig;

            #[tokio::test]
            async fn shm() {
                crate::$module::$test(Rig::on("127.0.0.1@o2ib", $servers).await).await;
            }

            #[tokio::test]
            async fn tcp() {
                crate::$module::$test(Rig::on("127.0.0.1@tcp", $servers).await).await;
            }

            #[tokio::test]
            async fn routed() {
                crate::$module::$test(Rig::routed($servers).await).await;
            }

            #[tokio::test]
            #[ignore = "needs a verbs device: run tests/guest/run"]
            async fn verbs() {
                let address = std::env::var("ULNET_VERBS_ADDRESS").expect("ULNET_VERBS_ADDRESS");
                crate::$module::$test(Rig::on(&format!("{address}@o2ib"), $servers).await).await;
            }
        }
    )*};
}

on_every_path!(
    chain::the_head_is_killed(3),
    chain::the_middle_is_killed(3),
    chain::the_tail_is_killed(3),
    chain::the_head_is_stopped(3),
    chain::the_middle_is_stopped(3),
    chain::the_tail_is_stopped(3),
    crash::a_lone_server_that_is_killed_keeps_what_it_acknowledged(1),
    objects::objects_of_every_size_come_back_whole(3),
);
