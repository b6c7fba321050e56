//! The program as a server, and the library as its client. The `verbs` tests run in
//! `tests/guest/run`.

mod crash;
mod names;
mod objects;
mod rig;
mod shell;

macro_rules! on_every_path {
    ($($module:ident::$test:ident),* $(,)?) => {$(
        mod $test {
            use crate::rig::Rig;

            #[tokio::test]
            async fn shm() {
                crate::$module::$test(Rig::on("127.0.0.1@o2ib").await).await;
            }

            #[tokio::test]
            async fn tcp() {
                crate::$module::$test(Rig::on("127.0.0.1@tcp").await).await;
            }

            #[tokio::test]
            async fn routed() {
                crate::$module::$test(Rig::routed().await).await;
            }

            #[tokio::test]
            #[ignore = "needs a verbs device: run tests/guest/run"]
            async fn verbs() {
                let address = std::env::var("ULNET_VERBS_ADDRESS").expect("ULNET_VERBS_ADDRESS");
                crate::$module::$test(Rig::on(&format!("{address}@o2ib")).await).await;
            }
        }
    )*};
}

on_every_path!(
    crash::a_killed_server_keeps_what_it_acknowledged,
    objects::objects_of_every_size_come_back_whole,
);
