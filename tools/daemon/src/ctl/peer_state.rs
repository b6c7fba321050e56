//! The bits of `peer state` (Lustre: `LNET_PEER_*` in `lib-types.h`).

use ulnet::{Nid, PeerInfo, WorkerSet};
use ulnet_config::Peer;

use super::Problem;

const MULTI_RAIL: u32 = 1 << 0;
const CONFIGURED: u32 = 1 << 3;
const DISCOVERED_AND_UP_TO_DATE: u32 = 1 << 4 | 1 << 8;
const LOCKED: u32 = Peer::LOCKED;

pub(super) fn of(peer: &PeerInfo) -> u32 {
    let bits = [
        (peer.multi_rail, MULTI_RAIL),
        (peer.configured, CONFIGURED),
        (
            peer.discovered && peer.multi_rail,
            DISCOVERED_AND_UP_TO_DATE,
        ),
        (peer.locked, LOCKED),
    ];
    bits.iter().filter(|row| row.0).map(|row| row.1).sum()
}

/// Only a lock needs it in a file. A 2.17 kernel takes it as the peer's whole state, so it is what adding the peer gives.
pub(super) fn to_import(peer: &PeerInfo) -> Option<u32> {
    (peer.locked).then(|| of(peer) & MULTI_RAIL | CONFIGURED | LOCKED)
}

/// Locks those of the peers just added that ask for it.
pub(super) fn lock(node: &mut WorkerSet, added: &[Peer]) -> Result<(), Problem> {
    for peer in added.iter().filter(|peer| peer.locked) {
        node.mark_peer(peer.primary.into(), true, true)?;
    }
    Ok(())
}

/// For the peer that has a NID, or with none for all.
pub(super) fn set(node: &mut WorkerSet, nid: Option<Nid>, state: u32) -> Result<(), Problem> {
    let mut peers = node.peers();
    if let Some(nid) = nid {
        peers.retain(|peer| peer.interfaces.iter().any(|one| one.nid == nid));
        if peers.is_empty() {
            return Err(Problem::no_peer(nid));
        }
    }
    if let Some(peer) = (peers.iter()).find(|peer| (of(peer) ^ state) & !(CONFIGURED | LOCKED) != 0)
    {
        return Err(Problem::invalid(format_args!(
            "{} has the state {}, and only the bits {CONFIGURED} (configured) and {LOCKED} (locked) can change",
            peer.primary.nid(),
            of(peer)
        )));
    }
    for peer in peers {
        node.mark_peer(peer.primary, state & CONFIGURED != 0, state & LOCKED != 0)?;
    }
    Ok(())
}
