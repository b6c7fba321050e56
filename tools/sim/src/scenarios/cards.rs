//! A host with several cards.

use std::time::Duration;

use ulnet::{ErrorKind, Stage};

use super::play::{Play, told};
use crate::Violation;
use crate::cluster::{Fault, Job, Kind};
use crate::violation::{Verdict, ensure};

const SIZES: [usize; 5] = [0, 160, 4096, 65536, 1 << 20];

pub(super) fn wrong_card(play: &mut Play<'_>, _: usize) -> Verdict {
    let server = play.host("the server", |_| ())?;
    let (ethernet, infiniband) = (play.nid(), play.nid());
    let client = play.host("the client", |host| host.nids = vec![ethernet, infiniband])?;
    let cardless = play.nid();
    let apart = Fault::DeadRail(play.cluster.addresses(client)[0]);
    play.say(format_args!(
        "a client's first card, {ethernet}, is Ethernet; its second, {infiniband}, \
         is on the server's InfiniBand"
    ));
    let job = Job::new(client, server, Kind::AckedPut, 160);
    let with = |play: &mut Play<'_>, nids: &[_]| {
        play.cluster.inflict(Fault::Killed(client))?;
        play.cluster.recipe_mut(client).nids = nids.to_vec();
        play.cluster.heal(Fault::Killed(client))?;
        play.cluster.inflict(apart)
    };

    let refusal = play.cluster.try_nid(cardless).err();
    let refusal = refusal.ok_or(Violation("a NID with no card was accepted".into()))?;
    play.say(format_args!(
        "a NID whose address is on neither is refused: {refusal}"
    ));
    ensure!(
        refusal.kind() == ErrorKind::Unavailable,
        "the cause is not named"
    );

    with(play, &[ethernet])?;
    let (cause, _) = play.fail(job)?;
    play.say(format_args!("with only the first NID: {}", told(&cause)));
    ensure!(
        cause.stage() == Some(Stage::Address),
        "the error does not name the stage"
    );

    with(play, &[ethernet, infiniband])?;
    let (first, second) = (play.succeed(job)?, play.succeed(job)?);
    play.say(format_args!(
        "with both, the first PUT finds the right card in {first:.1?}, and the next takes {second:.1?}"
    ));
    ensure!(
        second < Duration::from_millis(1),
        "the dead card is tried again"
    );

    with(play, &[infiniband])?;
    play.succeed(job)?;
    play.say("with the second NID, the card follows from its address; a PUT and its ACK take:");
    for len in SIZES {
        let took = play.succeed(Job { len, ..job })?;
        play.say(format_args!(
            "{len:>9} B  {:6.2} us, simulated",
            took.as_secs_f64() * 1e6
        ));
    }
    Ok(())
}
