//! Shared memory that holds what no correct peer stores.

use std::os::unix::fs::FileExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ulnet_fabric::shm::Shm;
use ulnet_fabric::{Fabric, FabricError, KeyKind, Remote};
use ulnet_memory::RawBytes;

use crate::harness::{POISON, Rig};
use crate::mock::{CONTROL_BYTES, Mock, POOL_BYTES, REQUEST, SLOT_BYTES, WRITE, packet};
use crate::rig;

#[track_caller]
fn assert_violation(rig: &mut Rig<Shm>, mock: &Mock, cause: &str) {
    rig.until(|rig| rig.server.log(mock.qp).failed.is_some());
    let log = rig.server.log(mock.qp);
    let error = log.failed.as_ref().unwrap();
    assert!(
        matches!(error, FabricError::Violation(text) if text.contains(cause)),
        "{error}"
    );
    assert!(log.messages.is_empty());
    rig.until(|_| mock.socket.is_hung_up());
    rig.server.close(mock.qp);
}

#[test]
fn well_formed_records_from_the_mock_are_taken() {
    let mut rig = rig();
    let (mock, sink) = (Mock::connect(&mut rig), rig.server.poisoned(100));
    let remote = rig
        .server
        .fabric
        .expose(mock.qp, sink.whole(), KeyKind::Window)
        .unwrap()
        .remote;
    mock.push(
        1,
        WRITE | 32,
        0,
        &[remote.address, remote.key.into(), POOL_BYTES - 100, 100],
    );
    mock.push(2, 8, 0, &[42]);
    rig.until(|rig| !rig.server.log(mock.qp).messages.is_empty());
    assert_eq!(rig.server.log(mock.qp).messages, [42u64.to_ne_bytes()]);
    assert_eq!(sink.bytes(), [0; 100]);
}

#[test]
fn each_bad_record_fails_its_own_connection() {
    let mut rig = rig();
    let (bystander, sink) = (rig.pair(), rig.server.poisoned(100));
    let cases: [(u32, u64, &[u64], &str); 9] = [
        (4097, 0, &[], "impossible"),
        (8, 1, &[], "impossible"),
        (WRITE, 0, &[], "request of 0 bytes"),
        (WRITE | 24, 0, &[], "request of 24 bytes"),
        (WRITE | 288, 0, &[], "request of 288 bytes"),
        (WRITE | 32, 0, &[POOL_BYTES - 99, 100], "outside its pool"),
        (WRITE | 32, 0, &[u64::MAX, 2], "outside its pool"),
        (WRITE | 48, 0, &[0, 10, 1, u64::MAX], "outside its pool"),
        (
            WRITE | 48,
            0,
            &[0, 60, 0, 41],
            "101 bytes at offset 0 of a sink of 100",
        ),
    ];
    for (kind_and_len, consumed, spans, cause) in cases {
        let mock = Mock::connect(&mut rig);
        let Remote { address, key } = rig
            .server
            .fabric
            .expose(mock.qp, sink.whole(), KeyKind::Window)
            .unwrap()
            .remote;
        mock.push(
            1,
            kind_and_len,
            consumed,
            &[&[address, key.into()], spans].concat(),
        );
        mock.push(2, 8, 0, &[42]);
        assert_violation(&mut rig, &mock, cause);
        assert!(sink.is_poison());
        rig.exchange(bystander);
    }
}

#[test]
fn a_copied_write_is_checked_like_any_other() {
    const COPIED: u64 = 1 << 63;
    let mut rig = rig();
    for (len, fits) in [(17, false), (16, true)] {
        let (mock, sink) = (Mock::connect(&mut rig), rig.server.poisoned(16));
        let exposure = (rig.server.fabric).expose(mock.qp, sink.whole(), KeyKind::Window);
        let Remote { address, key } = exposure.unwrap().remote;
        let body = [address, u64::from(key) | COPIED, 5, 6, 7];
        mock.push(1, WRITE | (16 + len), 0, &body);
        if fits {
            rig.until(|_| sink.bytes() == [5, 6].map(u64::to_ne_bytes).concat());
        } else {
            assert_violation(&mut rig, &mock, "17 bytes at offset 0 of a sink of 16");
            assert!(sink.is_poison());
        }
    }
}

#[test]
fn a_pool_whose_id_the_peer_does_not_know_is_not_read_for_it() {
    let (mut rig, mut request) = (rig(), packet(REQUEST));
    request[20] ^= 1;
    let (mock, sink) = (
        Mock::connect_with(&mut rig, &request),
        rig.server.poisoned(8),
    );
    let exposure = (rig.server.fabric).expose(mock.qp, sink.whole(), KeyKind::Window);
    let Remote { address, key } = exposure.unwrap().remote;
    mock.push(1, WRITE | 32, 0, &[address, key.into(), 0, 8]);
    assert_violation(&mut rig, &mock, "outside its pool");
    assert!(sink.is_poison());
}

#[test]
fn a_damaged_marker_is_not_taken_for_silence() {
    let mut rig = rig();
    let mock = Mock::connect(&mut rig);
    mock.out.write_all_at(&[0x55; 8], CONTROL_BYTES).unwrap();
    mock.socket.send(&[0], &[]);
    assert_violation(&mut rig, &mock, "impossible");
}

#[test]
fn consuming_more_than_was_sent_is_a_violation() {
    let mut rig = rig();
    let mock = Mock::connect(&mut rig);
    mock.back.write_all_at(&6u64.to_ne_bytes(), 0).unwrap();
    while rig.server.fabric.room(mock.qp, 1) {
        rig.server.send(mock.qp, b"x");
    }
    assert_violation(&mut rig, &mock, "impossible");
}

/// Small numbers and near misses reach further than noise does.
fn word() -> impl Strategy<Value = u64> {
    let marker = (
        1..5u64,
        any::<bool>(),
        prop_oneof![0..5000u64, Just(32), Just(48)],
    )
        .prop_map(|(number, write, len)| number << 32 | u64::from(write) << 31 | len);
    prop_oneof![
        any::<u64>(),
        0..3u64,
        0..300u64,
        (0..200u64).prop_map(|at| 1 << 32 | at),
        marker
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn scribbles_harm_nothing_but_their_connection(
        scribbles in prop::collection::vec((0..4u64, 0..6u64, word(), 0..10u64), 1..8),
    ) {
        let mut rig = rig();
        let (bystander, mock) = (rig.pair(), Mock::connect(&mut rig));
        let sink = rig.server.poisoned(300);
        let remote = rig.server.fabric.expose(mock.qp, sink.span(100, 100), KeyKind::Window).unwrap().remote;
        for number in [1, 3] {
            mock.push(number, WRITE | 32, 0, &[remote.address, remote.key.into(), 0, 100]);
            mock.push(number + 1, 32, 0, &[]);
        }
        for (slot, field, word, control) in scribbles {
            let (file, at) = match control {
                0..3 => (&mock.out, control * 128),
                3..6 => (&mock.back, (control - 3) * 128),
                _ => (&mock.out, CONTROL_BYTES + slot * SLOT_BYTES + field * 8),
            };
            file.write_all_at(&word.to_ne_bytes(), at).unwrap();
        }
        for _ in 0..8 {
            if rig.server.fabric.room(mock.qp, 1) {
                rig.server.fabric.send(mock.qp, b"x", RawBytes::EMPTY, true).unwrap();
            }
            rig.server.fabric.arm();
            rig.server.turn();
        }
        rig.exchange(bystander);
        let qp = mock.qp;
        drop(mock);
        rig.until(|rig| rig.server.log(qp).failed.is_some());

        prop_assert!(rig.server.log(qp).messages.iter().all(|message| message.len() <= 4096));
        let bytes = sink.bytes();
        prop_assert!(bytes[..100] == [POISON; 100] && bytes[200..] == [POISON; 100]);
    }
}
