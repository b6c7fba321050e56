//! The program as a server, and the library as its client. The `verbs` tests run in
//! `tests/guest/run`.

mod chain;
mod crash;
mod names;
mod objects;
mod rig;
mod shell;

use ulnet_testkit::nodes::verbs_nid;
use ulnet_testkit::tasks::block_on;

use crate::rig::Rig;

macro_rules! tests_with_servers {
    ($servers:literal, $list:tt) => {
        ulnet_testkit::tests_by_name! {
            |test| {
                shm => block_on(async { test(Rig::on("127.0.0.1@o2ib", $servers).await).await }),
                tcp => block_on(async { test(Rig::on("127.0.0.1@tcp", $servers).await).await }),
                routed => block_on(async { test(Rig::routed($servers).await).await }),
                verbs => block_on(async { test(Rig::on(&verbs_nid(), $servers).await).await }),
            }
            $list
        }
    };
}

tests_with_servers!(
    1,
    [crash::a_lone_server_that_is_killed_keeps_what_it_acknowledged]
);
tests_with_servers!(
    3,
    [
        chain::the_head_is_killed,
        chain::the_middle_is_killed,
        chain::the_tail_is_killed,
        chain::the_head_is_stopped,
        chain::the_middle_is_stopped,
        chain::the_tail_is_stopped,
        objects::objects_of_every_size_come_back_whole,
    ]
);
