//! The counters say which credit traffic waited for, and for which peer.

use ulnet_core::{ProcessId, Stall, Stalls};

use crate::connecting::{deliver, put};
use crate::host::{BULK, Host};
use crate::stages::{SECOND, put_within};

fn counted(stalls: Stalls) -> Vec<(Stall, u64)> {
    stalls.iter().filter(|&(_, count)| count > 0).collect()
}

fn stalls_of(host: &Host, peer: ProcessId) -> Vec<(Stall, u64)> {
    let peers = host.core.peers();
    let peer = peers.iter().find(|one| one.primary == peer).unwrap();
    counted(peer.interfaces[0].traffic.stalls)
}

#[test]
fn traffic_that_flows_waits_only_for_its_connection() {
    let (mut client, mut server) = (Host::new(&[]), Host::new(&[]));
    (0..20).for_each(|_| deliver(&mut client, &mut server));
    assert_eq!(
        counted(client.core.stats().stalls),
        [(Stall::Connecting, 1)]
    );
    assert_eq!(server.core.stats().stalls.total(), 0);
}

#[test]
fn each_wait_is_counted_once_for_the_peer_that_it_concerns() {
    let mut host = Host::new(&[("credits", 10)]);
    let (first, second) = (host.new_kernel(), host.new_kernel());
    for _ in 0..9 {
        put(&mut host, first.id());
        host.turn();
    }
    // Eight offers that are never answered, and three more.
    (0..11).for_each(|_| put_within(&mut host, second.id(), BULK, SECOND));
    // The ninth of these holds a credit of the interface, and one is left.
    (0..3).for_each(|_| put(&mut host, first.id()));
    (0..20).for_each(|_| host.turn());

    let of_first = [(Stall::NiCredit, 2), (Stall::FlowCredit, 1)];
    assert_eq!(stalls_of(&host, first.id()), of_first);
    assert_eq!(stalls_of(&host, second.id()), [(Stall::PeerCredit, 3)]);
    assert_eq!(host.core.stats().stalls.total(), 6);
}

#[test]
fn a_full_send_queue_is_told_from_a_lack_of_credits() {
    let (mut host, kernel) = Host::with_kernel();
    host.faults.get().cramped = true;
    (0..4).for_each(|_| put(&mut host, kernel.id()));
    (0..4).for_each(|_| host.event().status.unwrap());
    let stalls = stalls_of(&host, kernel.id());
    assert!(
        matches!(stalls[..], [(Stall::SendQueue, 3..=4)]),
        "{stalls:?}"
    );
}
