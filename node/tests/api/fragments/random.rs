use fastrand::Rng;
use ulnet::Memory;
use ulnet_testkit::pair::{End, moved};
use ulnet_testkit::pattern::{check, fill};
use ulnet_testkit::scatter::{self, Guards};

use super::{MAPPINGS, NewPair, Verb, set, transfer};

/// Any lengths at any alignment. Some fragments touch, and some memory is the caller's.
fn layout(rng: &mut Rng, end: &mut End, len: usize) -> (Memory, Guards) {
    let most = rng.choice([1, 4, 40, 256]).unwrap();
    let mut ends: Vec<_> = (1..most).map(|_| rng.usize(1..len)).collect();
    ends.extend([0, len]);
    ends.sort_unstable();
    ends.dedup();
    let widest = rng.choice([0, 2, 5000]).unwrap();
    let place = |pair: &[usize]| (rng.usize(0..=widest), pair[1] - pair[0]);
    let places: Vec<_> = ends.windows(2).map(place).collect();
    let (shuffle, is_adopted) = (rng.bool().then(|| rng.u64(..)), rng.u8(..4) == 0);
    scatter::cut(&places, 1, shuffle, |len| {
        if is_adopted {
            end.node.adopt(vec![0; len]).unwrap()
        } else {
            end.node.buffer(len).unwrap()
        }
    })
}

pub fn random_layouts_arrive_intact_between_their_guards(new_pair: NewPair<'_>) {
    let mut pair = new_pair();
    let seeds = if pair.client.node.fabric() == "shm" {
        400
    } else {
        100
    };
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let node = &mut pair.server.node;
        set(node, "sink_mapping", rng.choice(MAPPINGS).unwrap());
        set(node, "expose_gaps", rng.choice(["0", "1"]).unwrap());
        let longest = rng.choice([9000, 100_000, 100_000, 1 << 20]).unwrap();
        let room = rng.usize(3900..=longest);
        let len = if rng.bool() {
            room
        } else {
            rng.usize(2..=room)
        };
        let (mut source, source_guards) = layout(rng, &mut pair.client, len);
        // A GET asks for all of its sink.
        let verb = if len == room && rng.bool() {
            Verb::Get
        } else {
            Verb::Put
        };
        let (sink, sink_guards) = layout(rng, &mut pair.server, room);
        fill(&mut source, seed);

        let (sent, stored) = transfer(&mut pair, verb, source, sink);
        check(&moved(sent, len), seed, len);
        check(&moved(stored, len), seed, len);
        source_guards.check();
        sink_guards.check();
    }
    pair.assert_all_returned();
}
