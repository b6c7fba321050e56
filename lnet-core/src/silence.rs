//! Tells from a path's own traffic that it has fallen silent, long before its transport times out.
//!
//! Only a path whose messages could take another is watched, and only while it is in use. Time is counted
//! in reviews, so that a node which was itself stopped blames nobody.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Time;
use crate::clock::Clock;
use crate::peer::{Path, Peer, Peers};
use crate::topology::Topology;

const REVIEW: Duration = Duration::from_millis(200);
const REVIEWS_TO_PING: u32 = 1;
const REVIEWS_TO_SUSPECT: u32 = 3;
/// TCP finishes a send when its socket has the bytes, and shows their loss only by a retransmission.
const REVIEWS_TO_EXAMINE: u32 = 3;
/// A suspected path is left after this many times what another took to answer. So where every path is
/// slow, none is.
const PATIENCE: u32 = 3;

/// What is to be done about a path on which nothing moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// The LND is to say whether it is losing what it has taken, though other messages may pass.
    Examine,
    Ping,
    Suspect,
    /// It has been suspected since then.
    SeekDetour(Time),
}

/// What a path is expected to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Due {
    /// Bring a payload or a response.
    Arrival,
    /// Take our messages.
    Departure,
}

/// What had passed on a path at a review.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Counts {
    heard: u64,
    sent: u64,
}

impl Counts {
    fn of(peer: &Peer) -> Self {
        let (heard, sent) = (peer.heard(), peer.traffic.sent.total());
        Self { heard, sent }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Watched {
    /// `None` for a path that has yet to be made.
    counts: Option<Counts>,
    /// Only a word from the peer will show that the path works.
    owes_answer: bool,
    /// Its LND has said so since the last review.
    is_losing: bool,
    /// The reviews at which it is still to be examined.
    to_examine: u32,
    /// The reviews in a row at which nothing had moved.
    quiet: u32,
    suspected_at: Time,
    /// The value of `quiet` at which it is left, once another path has answered.
    left_at: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Silence {
    paths: BTreeMap<Path, Watched>,
    next_review: Time,
}

impl Default for Silence {
    fn default() -> Self {
        Self {
            paths: BTreeMap::new(),
            next_review: Time::NEVER,
        }
    }
}

impl Silence {
    #[cold]
    pub(crate) fn watch(&mut self, peer: &mut Peer, clock: &mut Clock) {
        peer.is_watched = true;
        self.add(peer.path(), clock).counts = Some(Counts::of(peer));
    }

    /// A path is being pinged because another is suspected.
    pub(crate) fn expect_answer(&mut self, path: Path, peer: Option<&Peer>, clock: &mut Clock) {
        let one = self.add(path, clock);
        one.counts = peer.map(Counts::of);
        (one.owes_answer, one.quiet) = (true, one.quiet.max(REVIEWS_TO_PING));
    }

    fn add(&mut self, path: Path, clock: &mut Clock) -> &mut Watched {
        self.next_review = self.next_review.min(clock.now + REVIEW);
        clock.wake_at(self.next_review);
        self.paths.entry(path).or_default()
    }

    pub(crate) fn note_losing(&mut self, path: Path) {
        self.paths
            .entry(path)
            .and_modify(|one| one.is_losing = true);
    }

    pub(crate) fn forget(&mut self, path: Path) {
        self.paths.remove(&path);
    }

    pub(crate) fn next_review(&self) -> Time {
        self.next_review
    }

    pub(crate) fn review(
        &mut self,
        awaited: &BTreeMap<Path, Due>,
        peers: &mut Peers,
        topology: &Topology,
        clock: &mut Clock,
    ) -> Vec<(Path, Step)> {
        let mut steps = Vec::new();
        self.paths.retain(|&path, one| {
            let Some(peer) = peers.find(path).map(|peer| &mut peers[peer]) else {
                return false;
            };
            let counts = Counts::of(peer);
            let before = one.counts.replace(counts).unwrap_or_default();
            let (is_heard, has_sent) = (counts.heard > before.heard, counts.sent > before.sent);
            let is_gateway = topology.gateway_named(path.hop).is_some();
            // The card of a stopped gateway takes messages for as long as its credits last.
            let is_doubtful = is_gateway && peer.credits.wanted() == 0;
            // A path can fail one way only. But a gateway that takes nothing may be holding us back.
            let due = awaited.get(&path).copied();
            let is_sending = due == Some(Due::Departure);
            let must_take = !is_gateway && is_sending;
            let is_losing = std::mem::take(&mut one.is_losing);
            one.to_examine = one.to_examine.saturating_sub(1);
            if has_sent || is_sending || is_losing {
                one.to_examine = REVIEWS_TO_EXAMINE;
            }
            one.owes_answer = !is_heard && (one.owes_answer || has_sent && is_doubtful);
            let is_due = one.owes_answer || due.is_some() || is_losing;
            let has_moved = is_heard && !must_take || has_sent && !is_doubtful;
            if has_moved && !is_losing || !is_due {
                (one.quiet, one.left_at) = (0, None);
            } else {
                one.owes_answer = !is_heard;
                steps.extend(one.note_quiet(clock.now).map(|step| (path, step)));
            }
            steps.extend((one.to_examine > 0).then_some((path, Step::Examine)));
            peer.is_watched = has_moved || is_due || one.to_examine > 0;
            peer.is_watched
        });
        self.next_review = Time::NEVER;
        if !self.paths.is_empty() {
            self.next_review = clock.now + REVIEW;
            clock.wake_at(self.next_review);
        }
        steps
    }

    /// Another path has answered since this one was suspected. Returns whether to leave it now.
    pub(crate) fn note_detour(&mut self, path: Path) -> bool {
        let Some(one) = self.paths.get_mut(&path) else {
            return false;
        };
        let waited = one.quiet - REVIEWS_TO_SUSPECT;
        let left_at = (one.left_at).get_or_insert(REVIEWS_TO_SUSPECT + PATIENCE * waited);
        let is_due = one.quiet >= *left_at;
        if is_due {
            (one.quiet, one.left_at, one.owes_answer) = (0, None, false);
        }
        is_due
    }
}

impl Watched {
    fn note_quiet(&mut self, now: Time) -> Option<Step> {
        self.quiet += 1;
        match self.quiet {
            REVIEWS_TO_PING => Some(Step::Ping),
            ..REVIEWS_TO_SUSPECT => None,
            REVIEWS_TO_SUSPECT => {
                self.suspected_at = now;
                Some(Step::Suspect)
            }
            _ => Some(Step::SeekDetour(self.suspected_at)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{add_route, clock, id, path, topology};

    /// The steps at each review of a path, whose traffic `change` adds to.
    fn steps(hop: &str, due: Option<Due>, change: impl Fn(usize, &mut Peer)) -> Vec<Option<Step>> {
        let (mut topology, mut clock) = (topology(&["1@tcp"]), clock());
        add_route(&mut topology, "o2ib", "9@tcp", 0);
        let (mut silence, mut peers) = (Silence::default(), Peers::new(id("1@tcp"), 1));
        let peer = peers.insert(path(1, hop), &topology.interfaces);
        let awaited = BTreeMap::from_iter(due.map(|due| (path(1, hop), due)));
        silence.watch(&mut peers[peer], &mut clock);
        let review = |number| {
            change(number, &mut peers[peer]);
            let steps = silence.review(&awaited, &mut peers, &topology, &mut clock);
            steps
                .iter()
                .map(|one| one.1)
                .find(|&one| one != Step::Examine)
        };
        (0..4).map(review).collect()
    }

    #[test]
    fn a_path_is_suspected_only_if_something_is_due_and_nothing_moves() {
        let (ping, detour) = (Some(Step::Ping), Some(Step::SeekDetour(Time(0))));
        let silent = [ping, None, Some(Step::Suspect), detour];
        assert_eq!(steps("7@tcp", Some(Due::Arrival), |_, _| {}), silent);
        assert_eq!(steps("7@tcp", None, |_, _| {}), [None; 4]);
        let answers = |number, peer: &mut Peer| peer.signs_of_life += u64::from(number == 2);
        assert_eq!(
            steps("7@tcp", Some(Due::Arrival), answers),
            [ping, None, None, ping]
        );
        assert_eq!(steps("7@tcp", Some(Due::Departure), answers), silent);

        let trickle = |_, peer: &mut Peer| peer.traffic.sent.put += 1;
        assert_eq!(steps("7@tcp", None, trickle), [None; 4]);
        assert_eq!(steps("9@tcp", None, trickle), silent);
    }
}
