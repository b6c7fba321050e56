//! Recounts the core's books, for tests.

use std::collections::HashMap;

use super::Core;
use crate::message::Role;
use crate::parked::Wait;

pub(super) fn run(core: &Core) {
    let messages = || core.messages.iter().map(|(_, message)| message);
    let places = Vec::from_iter(messages().map(|message| (message.peer, message.place)));
    core.credits
        .audit(&places, &core.peers, &core.topology.interfaces);

    let mut users = HashMap::new();
    for slot in messages().filter_map(|message| message.md) {
        *users.entry(slot).or_insert(0) += 1;
    }
    for (handle, md) in core.mds.iter() {
        let users = users.get(&handle.0.slot()).copied().unwrap_or(0);
        assert_eq!(md.busy, users, "{md:?}");
        assert!(users == 0 || !md.ended, "{md:?}");
    }

    let waiting = |test: fn(Wait) -> bool| {
        (messages().filter(|one| matches!(one.role, Role::Parked { wait, .. } if test(wait))))
            .count()
    };
    let shares = (core.peers.iter()).map(|(_, peer)| u64::from(peer.parked.count()));
    assert_eq!(shares.sum::<u64>(), core.parked.on_portals());
    let for_entries = waiting(|wait| wait == Wait::Entry);
    assert_eq!(for_entries as u64, core.parked.on_portals());
    let for_buffers = waiting(|wait| matches!(wait, Wait::Router(_)));
    assert_eq!(for_buffers, core.forwarder.all_waiting().len());
    let in_buffers = messages().filter_map(|message| match message.role {
        Role::RouterReceive(transit) | Role::Forward(transit) => Some(transit),
        _ => None,
    });
    core.forwarder.audit(&Vec::from_iter(in_buffers));
}
