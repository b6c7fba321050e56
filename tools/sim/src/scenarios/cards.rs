//! A host with several cards.

use std::time::Duration;

use ulnet::{ErrorKind, Stage};

use super::simulation::Simulation;
use crate::Violation;
use crate::cluster::{Fault, Job, Kind};
use crate::violation::{Checked, ensure};

const SIZES: [usize; 5] = [0, 160, 4096, 65536, 1 << 20];

pub(super) fn wrong_card(sim: &mut Simulation<'_>, _: usize) -> Checked {
    let server = sim.host("the server", |_| ())?;
    let (ethernet, infiniband) = (sim.nid(), sim.nid());
    let client = sim.host("the client", |host| host.nids = vec![ethernet, infiniband])?;
    let cardless = sim.nid();
    let apart = Fault::DeadRail(sim.cluster.addresses(client)[0]);
    sim.say(format_args!(
        "a client's first card, {ethernet}, is Ethernet; its second, {infiniband}, \
         is on the server's InfiniBand"
    ));
    let job = Job::new(client, server, Kind::AckedPut, 160);
    let with = |sim: &mut Simulation<'_>, nids: &[_]| {
        sim.cluster.inject(Fault::Killed(client))?;
        sim.cluster.spec_mut(client).nids = nids.to_vec();
        sim.cluster.heal(Fault::Killed(client))?;
        sim.cluster.inject(apart)
    };

    let refusal = sim.cluster.try_nid(cardless).err();
    let refusal = refusal.ok_or(Violation("a NID with no card was accepted".into()))?;
    sim.say(format_args!(
        "a NID whose address is on neither is refused: {refusal}"
    ));
    ensure!(
        refusal.kind() == ErrorKind::Unavailable,
        "the cause is not named"
    );

    with(sim, &[ethernet])?;
    sim.fail_at(job, Stage::Address, "with only the first NID")?;

    with(sim, &[ethernet, infiniband])?;
    let (first, second) = (sim.succeed(job)?, sim.succeed(job)?);
    sim.say(format_args!(
        "with both, the first PUT finds the right card in {first:.1?}, and the next takes {second:.1?}"
    ));
    ensure!(
        second < Duration::from_millis(1),
        "the dead card is tried again"
    );

    with(sim, &[infiniband])?;
    sim.succeed(job)?;
    sim.say("with the second NID, the card follows from its address; a PUT and its ACK take:");
    for len in SIZES {
        let took = sim.succeed(Job { len, ..job })?;
        sim.say(format_args!(
            "{len:>9} B  {:6.2} us, simulated",
            took.as_secs_f64() * 1e6
        ));
    }
    Ok(())
}
