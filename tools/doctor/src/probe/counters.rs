//! Measures loss that is too rare, or is repaired too soon, for pings to show.
//!
//! A bulk transfer fills the narrowest link's queue, which then drops packets on a healthy path
//! too. So retransmissions are counted under a load that any switch has room for.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use ulnet::Node;
use ulnet_selftest::port_errors::{DAMAGE, PortErrors};
use ulnet_sock::Assignment;

use super::{Hops, loss};
use crate::text::{figure, list};
use crate::{Finding, Severity};

/// Each way.
const ENOUGH_TRANSFERS: u64 = 8000;
/// In fewer, loss of 0.5% can well be missed.
const FEWEST_TRANSFERS: u64 = 400;
const LOSSY: f64 = 0.001;
/// One lost or overtaken burst can account for fewer.
const FEWEST_LOST: u64 = 16;
/// Each loss may cost a timeout, so the load ends when there is no doubt.
const ENOUGH_LOST: u64 = 100;
/// A card counts each gap once, and not the packets behind it.
const FEWEST_GAPS: u64 = 5;

/// What this host counted under a light load.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counters {
    /// Those made in each direction.
    pub transfers: u64,
    /// On tcp, the segments of the path's own connections.
    pub sent: u64,
    /// Of those sent.
    pub retransmitted: u64,
    /// Likewise, from the next hop.
    pub received: u64,
    /// Of those received.
    pub out_of_order: u64,
    /// The port's counters that rose. Those of damage include the bulk transfers.
    pub port_errors: BTreeMap<String, u64>,
    /// Why loss could have been missed, if it could.
    pub blind_spot: Option<&'static str>,
}

/// Reads the counters of one path.
pub(super) struct Meter {
    port: PortErrors,
    is_tcp: bool,
    /// As [`segments`] was when the light load began.
    before: [u64; 4],
    counters: Counters,
}

fn segments(node: &Node) -> [u64; 4] {
    node.segments().iter().fold([0; 4], |sums, one| {
        let late = one.out_of_order.unwrap_or(0);
        let counts = [one.sent, one.retransmitted, one.received, late];
        std::array::from_fn(|at| sums[at] + u64::from(counts[at]))
    })
}

impl Meter {
    /// Comes before the bulk transfers. `None` on loopback and shared memory, which have no link.
    pub(super) fn new(node: &Node) -> Option<Self> {
        let nid = node.id().nid();
        let own = Assignment::of(nid.ip().filter(|address| !address.is_loopback())?);
        let port = own.map(|own| PortErrors::new(Path::new("/sys/class"), &own.device));
        Some(Self::of(port.unwrap_or_default(), nid.net().is_tcp()))
    }

    fn of(port: PortErrors, is_tcp: bool) -> Self {
        Self {
            port,
            is_tcp,
            before: [0; 4],
            counters: Counters::default(),
        }
    }

    /// Forgets what congestion can explain.
    pub(super) fn begin_light_load(&mut self, node: &Node) {
        self.before = segments(node);
        self.read_port(true);
    }

    fn read_port(&mut self, only_damage: bool) {
        for (name, more) in self.port.gains() {
            if !only_damage || DAMAGE.contains(&&*name) {
                *self.counters.port_errors.entry(name).or_default() += more;
            }
        }
    }

    /// Takes the `transfers` made each way so far, and says whether more would tell more.
    pub(super) fn count(&mut self, node: &Node, transfers: u64) -> bool {
        let (own, now) = (&mut self.counters, segments(node));
        own.transfers = transfers;
        [own.sent, own.retransmitted, own.received, own.out_of_order] =
            std::array::from_fn(|at| now[at].saturating_sub(self.before[at]));
        own.transfers < ENOUGH_TRANSFERS && !own.leave_no_doubt()
    }

    pub(super) fn finish(mut self, node: &Node) -> Counters {
        // The port's other drops may be any program's, and TCP counts the path's own.
        self.read_port(self.is_tcp);
        self.counters.blind_spot = if self.counters.leave_no_doubt() {
            None
        } else if self.counters.transfers < FEWEST_TRANSFERS {
            Some("too few to show rare loss")
        } else if node.segments().iter().any(|one| one.out_of_order.is_none()) {
            Some("this kernel does not count segments that come out of order")
        } else if !self.is_tcp && !self.port.has_retransmissions() {
            Some("this card's retransmissions cannot be read")
        } else {
            None
        };
        self.counters
    }
}

impl Counters {
    fn leave_no_doubt(&self) -> bool {
        self.retransmitted.max(self.out_of_order) >= ENOUGH_LOST
    }

    pub(super) fn finding(&self, hops: Hops) -> Option<Finding> {
        let share = |lost: u64, all: u64, what: &str| {
            let share = lost as f64 / all.max(1) as f64;
            (lost >= FEWEST_LOST && share >= LOSSY)
                .then(|| format!("{}% of the segments {what}", figure(100.0 * share)))
        };
        let to = share(self.retransmitted, self.sent, "to it were sent again");
        let from = share(
            self.out_of_order,
            self.received,
            "from it came out of order",
        );
        let port = (self.port_errors.iter())
            .filter(|&(name, &count)| count >= FEWEST_GAPS || DAMAGE.contains(&name.as_str()))
            .map(|(name, count)| format!("the local port's {name} rose by {count}"));
        let question = match (&to, &from) {
            (Some(_), _) => "which link loses them",
            (None, Some(_)) => "which link loses them, or whether one only reorders them",
            (None, None) => "whether they were this path's, or other traffic's on that port",
        };
        let signs = Vec::from_iter(to.into_iter().chain(from).chain(port));
        signs.first()?;
        let cause = format!("The path to {hops} loses packets: {}.", list(signs));
        let finding = Finding::new(Severity::Warning, cause, &loss::advice(hops));
        Some(finding.quoting([self.to_string()]).undecided(question))
    }
}

impl std::fmt::Display for Counters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.sent > 0 {
            let (lost, all) = (
                self.retransmitted + self.out_of_order,
                self.sent + self.received,
            );
            write!(f, "{lost} of {all} segments resent or out of order")?;
        } else {
            let errors: u64 = self.port_errors.values().sum();
            write!(f, "{errors} port errors")?;
        }
        write!(f, " in {} light transfers each way", self.transfers)?;
        (self.blind_spot.iter()).try_for_each(|why| write!(f, " ({why})"))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// What is said of a RoCE port with one `counter`, which rises under each load.
    fn verdict(counter: &str, [bulk, light]: [u64; 2]) -> (Option<String>, Option<&'static str>) {
        let class = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &dyn ToString| {
            let file = class.path().join("infiniband/mlx5_0/ports/1").join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text.to_string()).unwrap();
        };
        write("gid_attrs/ndevs/0", &"eth0");
        write(counter, &1000);
        let node = Node::builder().build().unwrap();
        let mut meter = Meter::of(PortErrors::new(class.path(), "eth0"), false);
        write(counter, &(1000 + bulk));
        meter.begin_light_load(&node);
        write(counter, &(1000 + bulk + light));
        meter.count(&node, ENOUGH_TRANSFERS);
        let counters = meter.finish(&node);
        let finding = counters.finding(Hops {
            rail: None,
            gateway: None,
            target: "192.0.2.9@o2ib".parse().unwrap(),
        });
        (finding.map(|finding| finding.cause), counters.blind_spot)
    }

    #[test]
    fn a_cards_retransmissions_count_only_under_the_light_load() {
        let counter = "hw_counters/packet_seq_err";
        assert_eq!(verdict(counter, [500, 1]), (None, None));
        let cause = verdict(counter, [500, 40]).0.unwrap();
        assert!(cause.contains("packet_seq_err rose by 40"), "{cause}");
    }

    #[test]
    fn damage_counts_under_any_load() {
        let cause = verdict("counters/symbol_error", [1, 0]).0.unwrap();
        assert!(cause.contains("symbol_error rose by 1"), "{cause}");
    }

    #[test]
    fn a_card_that_counts_no_retransmissions_is_not_passed() {
        assert!(verdict("counters/symbol_error", [0, 0]).1.is_some());
    }
}
