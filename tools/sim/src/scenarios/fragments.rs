//! "RDMA too fragmented".

use ulnet::ErrorKind;
use ulnet_o2ib::fragments::Release;
use ulnet_rpc::ClientOptions;

use super::simulation::Simulation;
use crate::cluster::{Job, Kind};
use crate::violation::{Checked, ensure};

const OFFSET: usize = 512;

pub(super) fn too_fragmented(sim: &mut Simulation<'_>, _: usize) -> Checked {
    let server = sim.host("the server", |host| host.release = Release::Lustre2_5)?;
    let client = sim.host("the client", |host| host.release = Release::Lustre2_5)?;
    let aligned = Job::new(client, server, Kind::Write, 1 << 20);
    sim.succeed(aligned)?;
    sim.say("a client and a server follow Lustre 2.5's rules; an aligned 1 MiB write works");

    let mut unaligned = aligned;
    unaligned.layouts[0].offset = OFFSET;
    unaligned.len -= OFFSET;
    let (cause, _) = sim.fail(unaligned)?;
    let lead = format_args!("a write from {OFFSET} bytes into a page fails");
    sim.say_error(lead, &cause);
    ensure!(
        cause.kind() == ErrorKind::TooFragmented,
        "the cause is not named"
    );
    ensure!(
        sim.cluster.replays(client) == 0,
        "a write that must fail again was replayed"
    );
    sim.succeed(aligned)?;
    sim.say("it is not replayed, and the next write works: the target stays usable");

    sim.cluster.spec_mut(client).client.max_pages_per_rpc = 64;
    sim.restart(client)?;
    sim.succeed(unaligned)?;
    sim.say("with max_pages_per_rpc=64 the same write works, as four RPCs");

    let spec = sim.cluster.spec_mut(client);
    (spec.client, spec.release) = (ClientOptions::default(), Release::Ulnet);
    sim.restart(client)?;
    sim.succeed(unaligned)?;
    sim.say("by ulnet's own rule it works as one RPC, to the same server");
    Ok(())
}
