use ulnet_fabric::{Fabric, Qp};
use ulnet_memory::RawBytes;

use crate::harness::{End, Rig, SPEC, pattern};

/// One direction of one queue pair. It stays within the receives, as credits would make it.
struct Flow {
    seed: usize,
    sizes: Vec<usize>,
    sent: usize,
    received: usize,
}

impl Flow {
    fn new(seed: usize, sizes: impl Iterator<Item = usize>) -> Self {
        Self {
            seed: seed << 16,
            sizes: sizes.collect(),
            sent: 0,
            received: 0,
        }
    }

    fn message(&self, number: usize) -> Vec<u8> {
        pattern(self.seed + number, self.sizes[number])
    }

    /// Returns whether everything has arrived.
    fn step<F: Fabric>(&mut self, from: (&mut End<F>, Qp), to: (&mut End<F>, Qp)) -> bool {
        while let Some(message) = to.0.take_message(to.1) {
            assert_eq!(
                message,
                self.message(self.received),
                "message {}",
                self.received
            );
            self.received += 1;
        }
        let allowed = self.sizes.len().min(self.received + SPEC.receives as usize);
        while self.sent < allowed && from.0.fabric.room(from.1, 1) {
            let message = self.message(self.sent);
            let cut = [120, usize::MAX, 48, 1][self.sent % 4].min(message.len());
            let (head, payload) = message.split_at(cut);
            from.0
                .fabric
                .send(from.1, head, payload.into(), false)
                .unwrap();
            self.sent += 1;
        }
        self.received == self.sizes.len()
    }
}

pub fn every_size_arrives_whole_and_in_order(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    let mut flow = Flow::new(1, 1..=SPEC.message_bytes as usize);
    rig.until(|rig| {
        flow.step(
            (&mut rig.client, pair.client),
            (&mut rig.server, pair.server),
        )
    });
}

pub fn both_directions_run_for_many_laps(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    let mut out = Flow::new(1, (0..1000).map(|number| 1 + number * 37 % 600));
    let mut back = Flow::new(2, (0..700).map(|number| [280, 48, 4096][number % 3]));
    rig.until(|Rig { client, server, .. }| {
        out.step((client, pair.client), (server, pair.server))
            & back.step((server, pair.server), (client, pair.client))
    });
}

pub fn a_full_queue_reports_room_and_loses_nothing(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    for _ in 0..3 {
        rig.until(|rig| rig.client.fabric.room(pair.client, 4));
        rig.linger();
        let rooms = rig.client.log(pair.client).rooms;
        let sent = rig.client.fill(pair.client);
        assert!(sent >= 4);
        rig.until(|rig| rig.client.log(pair.client).rooms > rooms);
        assert!(rig.client.fabric.room(pair.client, 1));
        for number in 0..sent {
            assert_eq!(rig.receive(pair), pattern(number, 200));
        }
    }
    rig.exchange(pair);
}

pub fn an_awaited_send_is_retired_without_more_traffic(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    let (source, sink) = (
        rig.client.block(&pattern(1, 8192)),
        rig.server.poisoned(8192),
    );
    let exposure = rig.expose(pair, sink.whole());
    let mut last = None;
    for _ in 0..20 {
        rig.until(|rig| rig.client.fabric.room(pair.client, 3));
        let fabric = &mut rig.client.fabric;
        fabric
            .write(pair.client, &[source.whole()], exposure.remote)
            .unwrap();
        let seqs = [false, true].map(|awaited| {
            fabric
                .send(pair.client, b"x", RawBytes::EMPTY, awaited)
                .unwrap()
        });
        for seq in seqs.into_iter().flatten() {
            assert!(last.replace(seq) < Some(seq), "sequence numbers must grow");
        }
        rig.until(|rig| rig.client.log(pair.client).has_retired(seqs[1]));
        assert_eq!([rig.receive(pair), rig.receive(pair)], [b"x"; 2]);
    }
    rig.revoke(pair, exposure);
}

pub fn queue_pairs_keep_their_messages_apart(mut rig: Rig<impl Fabric>) {
    let mut flows: Vec<_> = (0..5)
        .map(|seed| {
            (
                rig.pair(),
                Flow::new(seed, (0..100).map(|number| 8 + number * 5)),
            )
        })
        .collect();
    rig.until(|Rig { client, server, .. }| {
        let mut done = true;
        for (pair, flow) in &mut flows {
            done &= flow.step((client, pair.client), (server, pair.server));
        }
        done
    });
}
