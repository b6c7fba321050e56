//! Connecting with each release's limits and its rule for races.

use std::time::Duration;

use ulnet_core::{Lnd, Nid};
use ulnet_fabric::Fabric;
use ulnet_o2ib::wire::{Params, Reason};
use ulnet_testkit::scripted::{KERNEL_PARAMS, Scripted};

use crate::connecting::{put, reject};
use crate::host::{Host, PORT, fresh_nid};

#[derive(Clone, Copy, Debug)]
struct Release {
    max_frags: u16,
    /// With a global key, it takes no other `max_frags` than its own.
    global_key: bool,
    /// Of two that connect at once, the higher wins.
    rank: fn(Nid) -> u64,
}

const V2_12: Release = Release {
    max_frags: 256,
    global_key: true,
    rank: Nid::to_wire,
};
const V2_15_GLOBAL_KEY: Release = Release {
    max_frags: 257,
    ..V2_12
};
const V2_15: Release = Release {
    global_key: false,
    ..V2_15_GLOBAL_KEY
};
const V2_17: Release = Release {
    rank: |nid| {
        let address = u32::from_le_bytes(nid.ipv4().unwrap().octets());
        u64::from(address) ^ (nid.to_wire() >> 32)
    },
    ..V2_15
};

impl Release {
    fn limits(self) -> Params {
        Params {
            max_frags: self.max_frags,
            ..KERNEL_PARAMS
        }
    }

    /// Answers the host's requests until one will do. Returns the reasons that it gave.
    fn listen(self, kernel: &mut Scripted, host: &mut Host) -> Vec<Reason> {
        let (mut reasons, mut drive) = (Vec::new(), || host.turn());
        loop {
            let (request, _, offer) = kernel.hear_request(&mut drive);
            let too_few = self.global_key && offer.max_frags < self.max_frags;
            let reason = if offer.depth > KERNEL_PARAMS.depth {
                Reason::DEPTH
            } else if offer.max_frags > self.max_frags || too_few {
                Reason::FRAGS
            } else {
                kernel.accept(request, offer, &mut drive);
                return reasons;
            };
            (kernel.fabric).reject(request, &reject(reason, self.limits()));
            reasons.push(reason);
        }
    }
}

#[track_caller]
fn assert_delivers(host: &mut Host, kernel: &mut Scripted, max_frags: u16) {
    assert_eq!(kernel.hear_immediate(&mut || host.turn()).1.len(), 100);
    host.event().status.unwrap();
    let connection = &host.lnd.connections(&host.core)[0];
    let agreed = (connection.depth, connection.max_frags);
    assert_eq!(agreed, (8, max_frags.into()));
}

#[test]
fn we_follow_each_releases_rejections() {
    for (release, expected) in [
        (V2_12, &[Reason::DEPTH, Reason::FRAGS][..]),
        (V2_15_GLOBAL_KEY, &[Reason::DEPTH]),
        (V2_15, &[Reason::DEPTH]),
        (V2_17, &[Reason::DEPTH]),
    ] {
        let mut host = Host::new(&[("peer_credits", 32)]);
        let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
        put(&mut host, kernel.id());
        assert_eq!(release.listen(&mut kernel, &mut host), expected);
        assert_delivers(&mut host, &mut kernel, release.max_frags);
    }
}

#[test]
fn a_peer_that_is_upgraded_between_two_attempts_raises_our_offer() {
    let mut host = Host::new(&[]);
    let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
    put(&mut host, kernel.id());
    let (request, ..) = kernel.hear_request(&mut || host.turn());
    (kernel.fabric).reject(request, &reject(Reason::FRAGS, V2_12.limits()));
    let reasons = V2_15_GLOBAL_KEY.listen(&mut kernel, &mut host);
    assert_eq!(reasons, [Reason::FRAGS]);
    assert_delivers(&mut host, &mut kernel, 257);
}

#[test]
fn each_releases_first_offer_is_accepted_and_a_higher_one_lowered() {
    for (offered, agreed) in [(256, 256), (257, 257), (1024, 257)] {
        let mut host = Host::new(&[]);
        let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
        let with = |max_frags| Params {
            max_frags,
            ..KERNEL_PARAMS
        };
        let answer = kernel.connect(PORT, with(offered), &mut || host.turn());
        assert_eq!(answer, Ok(with(agreed)));
        put(&mut host, kernel.id());
        assert_delivers(&mut host, &mut kernel, agreed);
    }
}

/// The first is lower as a number, and higher by its last octet.
fn disputed_nids() -> [Nid; 2] {
    let last = |nid: Nid| nid.ipv4().unwrap().octets()[3];
    let mut low = fresh_nid();
    loop {
        let high = fresh_nid();
        if last(high) < last(low) {
            return [low, high];
        }
        low = high;
    }
}

/// Both connect at once. Returns whether the host, and the kernel, rejected the other.
fn race(release: Release, own: Nid, peer: Nid) -> (bool, bool) {
    let mut host = Host::at(own, 1, &[]);
    let mut kernel = Scripted::new(peer, PORT, own);
    put(&mut host, kernel.id());
    let (request, _, offer) = kernel.hear_request(&mut || host.turn());
    let kernel_rejects = (release.rank)(own) < (release.rank)(peer);
    let answer = kernel.connect(PORT, release.limits(), &mut || host.turn());
    match answer {
        Ok(_) => assert_delivers(&mut host, &mut kernel, release.max_frags),
        Err(rejection) => assert_eq!(rejection.reason, Reason::RACE),
    }
    if kernel_rejects {
        (kernel.fabric).reject(request, &reject(Reason::RACE, release.limits()));
    } else {
        let max_frags = offer.max_frags.min(release.max_frags);
        kernel.accept(request, Params { max_frags, ..offer }, &mut || host.turn());
    }
    if answer.is_err() {
        // If both lost, the kernel's prompt retry meets a host that is pausing.
        if kernel_rejects {
            host.assert_quiet();
            (kernel.connect(PORT, release.limits(), &mut || host.turn())).unwrap();
        }
        assert_delivers(&mut host, &mut kernel, release.max_frags);
    }
    host.assert_quiet();
    host.advance(Duration::from_secs(1));
    let both_accepted = answer.is_ok() && !kernel_rejects;
    assert_eq!(host.connections(), 1 + usize::from(both_accepted));
    assert!(
        kernel.poll().is_none(),
        "nothing is sent or connected twice"
    );
    (answer.is_err(), kernel_rejects)
}

#[test]
fn a_race_ends_in_a_connection_whether_the_rules_agree_or_not() {
    let [low, high] = disputed_nids();
    for release in [V2_12, V2_15] {
        assert_eq!(race(release, low, high), (false, true));
        assert_eq!(race(release, high, low), (true, false));
    }
    assert_eq!(race(V2_17, low, high), (false, false));
    assert_eq!(race(V2_17, high, low), (true, true));
}
