//! What the link between two groups of hosts has carried, as hosts are moved from one group to the other.
//!
//! A flow may be fast because it had the link to itself, or slow because congestion spread to it. But all that
//! crosses a link at once is never more than it can carry.

use itertools::Itertools;

use super::evidence::{Evidence, SLOW_SHARE};
use super::samples::Sample;

/// The hosts on each side of a link. The first has the lowest.
pub(super) type Division = [Vec<u32>; 2];

/// Every division of so many hosts is looked at.
pub(super) const MOST_HOSTS: usize = 17;
const SWEEPS: usize = 8;
/// Of one flow. Divisions that explain no more than this apart are equally likely.
const NOISE: f64 = 0.25;
/// A link that was never asked for so many flows' worth may be no faster than one host.
const FILLED: f64 = 1.5;

/// A flow that had both of its hosts to itself.
#[derive(Clone, Copy)]
struct Crossing {
    /// Those that share one ran at once.
    moment: usize,
    /// Places among the hosts.
    ends: [usize; 2],
    /// What it carried and what its hosts could have.
    rates: [f64; 2],
}

pub(super) struct Link<'a> {
    /// Sorted.
    hosts: &'a [u32],
    sides: Vec<bool>,
    flows: Vec<Vec<Crossing>>,
    /// For each moment and direction, the sum of the rates that cross.
    sums: Vec<[[f64; 2]; 2]>,
    /// The most that one flow could carry.
    fastest: f64,
}

impl<'a> Link<'a> {
    /// All `hosts` begin on one side.
    pub fn new(evidence: &Evidence, samples: &[&Sample], hosts: &'a [u32]) -> Self {
        let (mut flows, mut fastest) = (vec![Vec::new(); hosts.len()], 0.0_f64);
        let mut moments = samples.len();
        for (place, sample) in samples.iter().enumerate() {
            for flow in sample.flows.iter().filter(|flow| sample.is_unshared(flow)) {
                let ends = [flow.from, flow.to].map(|host| hosts.binary_search(&host));
                let [Ok(from), Ok(to)] = ends else { continue };
                let (part, time) = (
                    evidence.part(sample, flow),
                    flow.seconds / sample.step.seconds,
                );
                let mut add = |moment, time: f64| {
                    let own = Crossing {
                        moment,
                        ends: [from, to],
                        rates: [flow.pace() * time, part * time],
                    };
                    [from, to].into_iter().for_each(|end| flows[end].push(own));
                };
                add(place, time);
                // The mean of a step of several rounds hides how fast each flow was.
                if !sample.is_throughout(flow) && hosts.len() <= MOST_HOSTS {
                    add(moments, 1.0);
                    moments += 1;
                }
                fastest = fastest.max(part);
            }
        }
        Self {
            hosts,
            sides: vec![false; hosts.len()],
            flows,
            sums: vec![[[0.0; 2]; 2]; moments],
            fastest,
        }
    }

    /// Puts some of its hosts on the other side.
    pub fn part(mut self, is_moved: impl Fn(u32) -> bool) -> Self {
        let hosts = self.hosts.iter().positions(|&host| is_moved(host));
        hosts.for_each(|place| self.flip(place));
        self
    }

    fn flip(&mut self, place: usize) {
        for sign in [-1.0, 1.0] {
            for flow in &self.flows[place] {
                let [from, to] = flow.ends.map(|end| self.sides[end]);
                let sums = &mut self.sums[flow.moment][usize::from(from)];
                if from != to {
                    *sums = [0, 1].map(|at| sums[at] + sign * flow.rates[at]);
                }
            }
            self.sides[place] ^= sign < 0.0;
        }
    }

    /// The most that it carried at once, and the most that was asked of it.
    fn most(&self) -> [f64; 2] {
        let sums = self.sums.iter().flatten();
        sums.fold([0.0; 2], |most, own| [0, 1].map(|at| own[at].max(most[at])))
    }

    /// The flows' worth that was lost in all, if it can carry no more than it ever has.
    pub fn explained(&self) -> f64 {
        let [carried, _] = self.most();
        let lost = (self.sums.iter().flatten()).map(|[_, asked]| (asked - carried).max(0.0));
        lost.sum::<f64>() / self.fastest.max(f64::MIN_POSITIVE)
    }

    fn has_two_groups(&self) -> bool {
        let one = self.sides.iter().filter(|&&side| side).count();
        one.min(self.hosts.len() - one) > 1
    }

    pub fn division(&self) -> Division {
        [true, false].map(|is_first| {
            let hosts = self.hosts.iter().zip(&self.sides);
            let hosts = hosts.filter(|(_, side)| (**side == self.sides[0]) == is_first);
            hosts.map(|(&host, _)| host).collect()
        })
    }

    /// Moves hosts until no single move explains more. Each group keeps at least two.
    pub fn narrow(&mut self) {
        for place in (0..self.hosts.len())
            .cycle()
            .take(SWEEPS * self.hosts.len())
        {
            let before = self.explained();
            self.flip(place);
            if !self.has_two_groups() || self.explained() <= before + NOISE {
                self.flip(place);
            }
        }
    }

    /// Visits each division once, in the order of a Gray code, or none if there are too many.
    fn each(mut self, mut visit: impl FnMut(&Self)) {
        if (1..=MOST_HOSTS).contains(&self.hosts.len()) {
            for number in 1..1_u32 << (self.hosts.len() - 1) {
                self.flip(number.trailing_zeros() as usize);
                if self.has_two_groups() {
                    visit(&self);
                }
            }
        }
    }

    /// The slow division that explains most. `verdict` says whether a test found one slow, and one that has
    /// had none goes before others that are equally likely.
    pub fn likeliest(self, verdict: impl Fn(&Division) -> Option<bool>) -> Option<Division> {
        let (mut most, mut found) = (NOISE, None);
        self.each(|link| {
            let ([carried, asked], explained) = (link.most(), link.explained());
            if carried < SLOW_SHARE * asked && explained > NOISE && explained + NOISE > most {
                let merit = match verdict(&link.division()) {
                    None => explained + NOISE,
                    Some(is_slow) => explained * f64::from(is_slow),
                };
                if merit > most {
                    (most, found) = (merit, Some(link.division()));
                }
            }
        });
        found
    }

    /// What `fill` makes of the first division that no two flows have crossed at once, and that it can fill.
    pub fn unfilled<T>(self, fill: impl Fn(Division) -> Option<T>) -> Option<T> {
        let mut found = None;
        self.each(|link| {
            if found.is_none() && link.most()[1] <= FILLED * link.fastest {
                found = fill(link.division());
            }
        });
        found
    }
}
