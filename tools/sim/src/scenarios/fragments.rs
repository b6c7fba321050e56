//! "RDMA too fragmented".

use ulnet::ErrorKind;
use ulnet_o2ib::fragments::Release;
use ulnet_rpc::ClientOptions;

use super::play::{Play, told};
use crate::cluster::{Job, Kind, Layout};
use crate::violation::{Verdict, ensure};

const OFFSET: usize = 512;

pub(super) fn too_fragmented(play: &mut Play<'_>, _: usize) -> Verdict {
    let server = play.host("the server", |host| host.release = Release::Lustre2_5)?;
    let client = play.host("the client", |host| host.release = Release::Lustre2_5)?;
    let aligned = Job::new(client, server, Kind::Write, 1 << 20);
    play.succeed(aligned)?;
    play.say("a client and a server follow Lustre 2.5's rules; an aligned 1 MiB write works");

    let shifted = Layout {
        offset: OFFSET,
        ..Layout::WHOLE
    };
    let unaligned = Job {
        layouts: [shifted, Layout::WHOLE],
        len: aligned.len - OFFSET,
        ..aligned
    };
    let (cause, _) = play.fail(unaligned)?;
    play.say(format_args!(
        "a write from {OFFSET} bytes into a page fails: {}",
        told(&cause)
    ));
    ensure!(
        cause.kind() == ErrorKind::TooFragmented,
        "the cause is not named"
    );
    ensure!(
        play.cluster.replays(client) == 0,
        "a write that must fail again was replayed"
    );
    play.succeed(aligned)?;
    play.say("it is not replayed, and the next write works: the target stays usable");

    play.cluster.recipe_mut(client).client.max_pages_per_rpc = 64;
    play.restart(client)?;
    play.succeed(unaligned)?;
    play.say("with max_pages_per_rpc=64 the same write works, as four RPCs");

    let recipe = play.cluster.recipe_mut(client);
    (recipe.client, recipe.release) = (ClientOptions::default(), Release::Ulnet);
    play.restart(client)?;
    play.succeed(unaligned)?;
    play.say("by ulnet's own rule it works as one RPC, to the same server");
    Ok(())
}
