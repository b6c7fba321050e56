use ulnet_fabric::{Event, Fabric, Remote};

use crate::harness::{Block, POISON, Pair, Rig, SPEC, eventually, pattern};

const GUARD: usize = 4096;

/// What a sink holds after `data` was written `offset` bytes in.
fn framed(offset: usize, data: &[u8], len: usize) -> Vec<u8> {
    let mut expected = vec![POISON; len];
    expected[offset..][..data.len()].copy_from_slice(data);
    expected
}

fn shifted(remote: Remote, bytes: i64) -> Remote {
    Remote {
        address: remote.address.wrapping_add_signed(bytes),
        ..remote
    }
}

pub fn a_write_is_in_place_before_the_next_message(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    for len in [1, 63, 4096, 4097, 65_535, 1 << 20] {
        let (data, total) = (pattern(len, len), len + 2 * GUARD);
        let (source, sink) = (rig.client.block(&data), rig.server.poisoned(total));
        let exposure = rig.expose(pair, sink.span(GUARD, len));
        let seq = rig
            .client
            .write(pair.client, &[source.whole()], exposure.remote);
        eventually(|| {
            rig.client.turn();
            rig.server.fabric.check();
            let Some(event) = rig.server.fabric.poll() else {
                return false;
            };
            let received = matches!(event, Event::Received(_));
            assert!(
                !received || sink.bytes() == framed(GUARD, &data, total),
                "{len} bytes"
            );
            rig.server.record(event);
            received
        });
        assert_eq!(rig.receive(pair), b"done");
        rig.until(|rig| rig.client.log(pair.client).has_retired(seq));
        rig.revoke(pair, exposure);
    }
}

pub fn gathered_spans_land_in_order_at_an_offset(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    // The large block gets a region of its own.
    let data = [pattern(1, 5000), pattern(2, 600_000)];
    let blocks = [rig.client.block(&data[0]), rig.client.block(&data[1])];
    let pieces = [(1, 500_001, 9000), (0, 7, 1), (0, 1000, 4000), (1, 0, 3584)];
    for count in 1..=SPEC.gather as usize {
        let (mut source, mut expected) = (Vec::new(), Vec::new());
        for &(block, offset, len) in &pieces[..count] {
            source.push(blocks[block].span(offset, len));
            expected.extend(&data[block][offset..][..len]);
        }
        let sink = rig.server.poisoned(20_000);
        let exposure = rig.expose(pair, sink.span(3, 19_000));
        rig.transfer(pair, &source, shifted(exposure.remote, 1234));
        rig.revoke(pair, exposure);
        assert!(
            sink.bytes() == framed(1237, &expected, 20_000),
            "{count} spans"
        );
    }
}

pub fn exposures_can_be_made_and_revoked_many_times(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    let mut source = rig.client.poisoned(300);
    // More than the 256 keys of a card's window, with several open at once.
    for round in 0..100 {
        let sinks = [(); 3].map(|()| rig.server.poisoned(300));
        let exposures = sinks.each_ref().map(|sink| rig.expose(pair, sink.whole()));
        for (number, (sink, exposure)) in sinks.iter().zip(exposures).enumerate().rev() {
            let data = pattern(round * 3 + number, 300);
            source.store(&data);
            rig.transfer(pair, &[source.whole()], exposure.remote);
            rig.revoke(pair, exposure);
            assert_eq!(sink.bytes(), data);
        }
    }
}

/// Makes a write that must fail. Either end may notice first; the other does once that closes.
fn assert_refused(rig: &mut Rig<impl Fabric>, pair: Pair, len: usize, remote: Remote) {
    let source = rig.client.block(&pattern(9, len));
    let seq = rig.client.write(pair.client, &[source.whole()], remote);
    let failed = |rig: &Rig<_>| {
        [rig.client.log(pair.client), rig.server.log(pair.server)].map(|log| log.failed.is_some())
    };
    rig.until(|rig| failed(rig).contains(&true));
    assert!(
        !rig.client.log(pair.client).has_retired(seq),
        "a bad write completed"
    );
    assert!(
        rig.server.log(pair.server).messages.is_empty(),
        "a later message arrived"
    );
    if failed(rig)[0] {
        rig.client.close(pair.client);
        rig.until(|rig| rig.server.log(pair.server).failed.is_some());
        assert!(
            rig.server.log(pair.server).messages.is_empty(),
            "a later message arrived"
        );
        rig.server.close(pair.server);
    } else {
        rig.server.close(pair.server);
        rig.until(|rig| rig.client.log(pair.client).failed.is_some());
        rig.client.close(pair.client);
    }
}

fn guarded_sink(rig: &mut Rig<impl Fabric>) -> (Pair, Block, Remote) {
    let (pair, sink) = (rig.pair(), rig.server.poisoned(100 + 2 * GUARD));
    let remote = rig.expose(pair, sink.span(GUARD, 100)).remote;
    (pair, sink, remote)
}

fn guards_hold(sink: &Block) -> bool {
    let bytes = sink.bytes();
    bytes[..GUARD] == [POISON; GUARD] && bytes[GUARD + 100..] == [POISON; GUARD]
}

pub fn a_wrong_key_breaks_the_connection(mut rig: Rig<impl Fabric>) {
    let bystander = rig.pair();
    let (pair, sink, remote) = guarded_sink(&mut rig);
    assert_refused(
        &mut rig,
        pair,
        100,
        Remote {
            key: remote.key ^ 0x55,
            ..remote
        },
    );
    assert!(sink.is_poison());
    rig.exchange(bystander);
}

pub fn a_write_past_the_end_breaks_the_connection(mut rig: Rig<impl Fabric>) {
    for (len, shift) in [(101, 0), (100, 1), (1, 100), (1, 1 << 32)] {
        let (pair, sink, remote) = guarded_sink(&mut rig);
        assert_refused(&mut rig, pair, len, shifted(remote, shift));
        assert!(guards_hold(&sink));
    }
}

pub fn a_write_before_the_start_breaks_the_connection(mut rig: Rig<impl Fabric>) {
    let (pair, sink, remote) = guarded_sink(&mut rig);
    assert_refused(&mut rig, pair, 50, shifted(remote, -1));
    assert!(guards_hold(&sink));
}

pub fn a_revoked_key_breaks_the_connection(mut rig: Rig<impl Fabric>) {
    let (pair, sink) = (rig.pair(), rig.server.poisoned(100));
    let exposure = rig.expose(pair, sink.whole());
    let remote = exposure.remote;
    rig.revoke(pair, exposure);
    assert_refused(&mut rig, pair, 100, remote);
    assert!(sink.is_poison());
}

pub fn an_old_key_does_not_open_a_new_exposure(mut rig: Rig<impl Fabric>) {
    let (pair, sink) = (rig.pair(), rig.server.poisoned(100));
    let exposure = rig.expose(pair, sink.whole());
    let old = exposure.remote;
    rig.revoke(pair, exposure);
    rig.expose(pair, sink.whole());
    assert_refused(&mut rig, pair, 100, old);
    assert!(sink.is_poison());
}

pub fn a_key_is_no_use_on_another_queue_pair(mut rig: Rig<impl Fabric>) {
    let (owner, sink, remote) = guarded_sink(&mut rig);
    let (other, other_sink, _) = guarded_sink(&mut rig);
    assert_refused(&mut rig, other, 100, remote);
    assert!(sink.is_poison() && other_sink.is_poison());

    let source = rig.client.block(&pattern(1, 100));
    rig.transfer(owner, &[source.whole()], remote);
    rig.server.close(owner.server);
    assert!(sink.bytes() == framed(GUARD, &pattern(1, 100), 100 + 2 * GUARD));
}

pub fn probes_need_no_receive_and_go_unseen<F: Fabric>(mut rig: Rig<F>) {
    let pair = rig.pair();
    for _ in 0..2 * SPEC.receives {
        assert!(rig.client.fabric.room(pair.client, 1));
        let seq = rig.client.fabric.probe(pair.client).unwrap();
        eventually(|| {
            rig.client.turn();
            rig.client.log(pair.client).has_retired(seq)
        });
    }
    rig.exchange(pair);
    assert!(rig.server.log(pair.server).messages.is_empty());
}
