//! Whole surveys of simulated sites that each have one fault, or none. `ULNET_SEEDS` says how many of each,
//! or `ULNET_SEED` lists their seeds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use fastrand::Rng;
use ulnet::Node;
use ulnet_survey::analysis::{Cause, Direction, Finding, findings};
use ulnet_survey::console::{self, Deployment, Networks};
use ulnet_survey::hosts::Group;
use ulnet_survey::plan::{Participants, Pattern, Plan, PlanOptions, Test};
use ulnet_survey::results::{Run, Survey, Writer};
use ulnet_survey::simulation::{SimulatedHost, Simulation, Site};

/// A site, what is wrong with it, and what is asked of the survey.
struct Case {
    site: Site,
    /// The first so many hosts are clients, and the others servers. With none, all are both.
    clients: usize,
    options: PlanOptions,
    random: Rng,
}

/// What a finding must say.
#[derive(Debug, Default, PartialEq)]
struct Named {
    hosts: BTreeSet<String>,
    nids: BTreeSet<String>,
    direction: Option<Direction>,
    groups: BTreeSet<Vec<String>>,
}

fn name(host: usize) -> String {
    format!("n{}", host + 1)
}

impl Case {
    /// 6 to 10 hosts, in any order on two switches whose uplinks are no limit. Cards differ by up to 6%.
    fn new(seed: u64, rails: usize) -> Self {
        let mut random = Rng::with_seed(seed);
        let hosts = random.usize(6..=10);
        let mut switches = Vec::from_iter((0..hosts).map(|host| host % 2));
        random.shuffle(&mut switches);
        let mut card = |rail| {
            (
                format!("ib{rail}"),
                [(); 2].map(|()| 1.0 - 0.06 * random.f64()),
            )
        };
        let host = |switch| SimulatedHost {
            switch,
            cards: (0..rails).map(&mut card).collect(),
            is_far: false,
        };
        let site = Site {
            seed,
            uplinks: vec![(hosts * rails) as f64; 2],
            hosts: switches.into_iter().map(host).collect(),
            routers: Vec::new(),
        };
        Self {
            site,
            clients: [0, hosts / 2, 0, hosts - 2][seed as usize % 4],
            options: PlanOptions::usual(true),
            random,
        }
    }

    fn any_host(&mut self) -> usize {
        self.random.usize(..self.site.hosts.len())
    }

    /// From a tenth to a half.
    fn any_share(&mut self) -> f64 {
        0.1 + 0.4 * self.random.f64()
    }

    fn slow_host(&mut self, direction: Option<Direction>) -> (Cause, Named) {
        let (host, share) = (self.any_host(), self.any_share());
        for way in [Direction::Send, Direction::Receive] {
            if direction.is_none_or(|own| own == way) {
                self.site.hosts[host].cards[0].1[way as usize] = share;
            }
        }
        let named = Named {
            hosts: [name(host)].into(),
            direction,
            ..Named::default()
        };
        (Cause::SlowHost, named)
    }

    /// Puts two or three routers between the clients and the servers, and returns the NIDs of one that has `speed`.
    fn route(&mut self, speed: Option<f64>) -> Named {
        let hosts = &mut self.site.hosts;
        self.clients = self.clients.max(hosts.len() / 2);
        (hosts[self.clients..].iter_mut()).for_each(|host| host.is_far = true);
        self.site.routers = vec![Some(1.0); self.random.usize(2..=3)];
        let odd = self.random.usize(..self.site.routers.len());
        self.site.routers[odd] = speed;
        let nids = self.simulation().gateways()[odd];
        Named {
            nids: nids.iter().map(ToString::to_string).collect(),
            ..Named::default()
        }
    }

    fn simulation(&self) -> Simulation {
        Simulation::new(self.site.clone(), Node::builder()).unwrap()
    }

    /// Where it is stored, for `ulnet report`.
    fn result(&self) -> PathBuf {
        let test = std::thread::current().name().unwrap().replace(':', "-");
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{}.json", self.site.seed))
    }

    fn survey(&self) -> Survey {
        let all: Group = format!("n[1-{}]", self.site.hosts.len()).parse().unwrap();
        let participants = match all.members().split_at(self.clients) {
            ([], _) => Participants::of_peers(&all),
            (clients, servers) => Participants::of_groups(clients, servers),
        };
        let plan = Plan::new(participants.unwrap(), self.options.clone()).unwrap();
        let deployment = Deployment {
            transport: Box::new(self.simulation()),
            networks: Networks::default(),
            cpus: Vec::new(),
            node: None,
        };
        let run = Run {
            simulated: true,
            ..Run::default()
        };
        let store = |_: &str| Writer::create(run, Some(&self.result()), None, true);
        console::run(
            &plan,
            deployment,
            store,
            &AtomicBool::new(false),
            &mut |_| {},
        )
        .unwrap()
    }
}

/// All that findings of one cause name together.
fn named(found: &[&Finding]) -> Named {
    Named {
        hosts: found.iter().flat_map(|own| own.hosts.clone()).collect(),
        nids: found.iter().flat_map(|own| own.nids.clone()).collect(),
        direction: found.iter().find_map(|own| own.direction),
        groups: found.iter().flat_map(|own| own.groups.clone()).collect(),
    }
}

fn seeds() -> Vec<u64> {
    let count = std::env::var("ULNET_SEEDS").map_or(1, |text| text.parse().unwrap());
    match std::env::var("ULNET_SEED") {
        Ok(list) => list.split(',').map(|seed| seed.parse().unwrap()).collect(),
        Err(_) => Vec::from_iter(0..count),
    }
}

/// The true cause must be named in 95% of the runs, and anything else in at most 1%.
fn check(rails: usize, plant: impl Fn(&mut Case) -> Option<(Cause, Named)>) {
    check_seeds(&seeds(), rails, plant);
}

fn check_seeds(seeds: &[u64], rails: usize, plant: impl Fn(&mut Case) -> Option<(Cause, Named)>) {
    let (runs, mut right, mut wrong) = (seeds.len() as u64, 0, 0);
    for &seed in seeds {
        let mut case = Case::new(seed, rails);
        let truth = plant(&mut case);
        let all = findings(&case.survey());
        let verdicts = (all.iter()).filter(|own| own.cause.is_slow() || own.cause.is_failure());
        let (own, others): (Vec<_>, Vec<_>) =
            verdicts.partition(|own| Some(own.cause) == truth.as_ref().map(|truth| truth.0));
        let (own, truth) = (
            named(&own),
            truth.unwrap_or((Cause::Lost, Named::default())).1,
        );
        let is_wrong = !others.is_empty()
            || !own.hosts.is_subset(&truth.hosts)
            || !own.nids.is_subset(&truth.nids);
        if own != truth || is_wrong {
            println!(
                "seed {seed}, {} clients: {truth:?} in {:?}",
                case.clients, case.site
            );
            all.iter().for_each(|finding| println!("{finding}"));
            println!("see {}", case.result().display());
        } else {
            std::fs::remove_file(case.result()).unwrap();
        }
        right += u64::from(own == truth);
        wrong += u64::from(is_wrong);
    }
    println!("simulated: of {runs} runs, {right} named the cause and {wrong} something healthy");
    assert!(100 * right >= 95 * runs && 100 * wrong <= runs);
}

#[test]
fn no_fault() {
    check(1, |_| None);
}

#[test]
fn no_fault_with_many_to_one_and_one_rpc_in_flight() {
    check(1, |case| {
        case.options.patterns = vec![Pattern::ManyToOne];
        case.options.concurrencies = vec![1];
        None
    });
}

#[test]
fn no_fault_behind_routers() {
    check(1, |case| {
        case.route(Some(1.0));
        None
    });
}

#[test]
fn a_host_that_sends_slowly() {
    check(1, |case| Some(case.slow_host(Some(Direction::Send))));
}

#[test]
fn a_host_that_receives_slowly() {
    check(1, |case| Some(case.slow_host(Some(Direction::Receive))));
}

#[test]
fn a_host_that_is_slow_both_ways() {
    check(1, |case| Some(case.slow_host(None)));
}

#[test]
fn half_of_the_hosts_at_half_speed() {
    check(1, |case| {
        let mut hosts = BTreeSet::new();
        for (place, host) in case.site.hosts.iter_mut().enumerate().skip(1).step_by(2) {
            host.cards[0].1 = [0.5; 2];
            hosts.insert(name(place));
        }
        let named = Named {
            hosts,
            ..Named::default()
        };
        Some((Cause::SlowHost, named))
    });
}

#[test]
fn a_slow_uplink() {
    check(1, slow_uplink);
}

/// In these, a host's first partners are beyond the uplink, or it is slow only when several flows cross it.
#[test]
fn a_slow_uplink_that_is_hard_to_place() {
    check_seeds(&[26, 125, 208, 221, 227, 232], 1, slow_uplink);
}

fn slow_uplink(case: &mut Case) -> Option<(Cause, Named)> {
    let speed = 2.0 * case.any_share();
    let hosts = &mut case.site.hosts;
    // A switch that had all of the servers would be no different from slow servers.
    let last = hosts.len() - 1;
    (hosts[last - 1].switch, hosts[last].switch) = (0, 1);
    (hosts[0].switch, hosts[1].switch) = (0, 1);
    let (clients, servers) = hosts.split_at(case.clients);
    let count =
        |hosts: &[SimulatedHost], switch| hosts.iter().filter(|own| own.switch == switch).count();
    let two_cross = |from| count(clients, from) > 1 && count(servers, 1 - from) > 1;
    // Where no load puts more than one host's traffic on it, an uplink as fast as a host is no fault.
    let is_shared = clients.is_empty() || two_cross(0) || two_cross(1);
    case.site.uplinks[1] = if is_shared { speed } else { speed.min(0.65) };
    let on = |switch| {
        (0..hosts.len())
            .filter(|&at| hosts[at].switch == switch)
            .map(name)
            .collect()
    };
    let named = Named {
        hosts: (0..hosts.len()).map(name).collect(),
        groups: [0, 1].map(on).into(),
        ..Named::default()
    };
    Some((Cause::SlowGroups, named))
}

/// Whichever two links are named, the three switches are told apart.
#[test]
fn two_slow_uplinks() {
    for seed in seeds() {
        let mut case = Case::new(seed, 1);
        let like = case.site.hosts[0].clone();
        case.site.hosts.resize(9, like);
        let mut switches = Vec::from_iter((0..9).map(|host| host % 3));
        case.random.shuffle(&mut switches);
        for (host, &switch) in case.site.hosts.iter_mut().zip(&switches) {
            host.switch = switch;
        }
        case.site.uplinks = vec![9.0, 2.0 * case.any_share(), 2.0 * case.any_share()];
        case.clients = 0;
        let all = findings(&case.survey());
        let slow = Vec::from_iter(all.iter().filter(|own| own.cause.is_slow()));
        let told = format!("seed {seed}, {switches:?}: {slow:#?}");
        assert!(
            slow.iter().all(|own| own.cause == Cause::SlowGroups),
            "{told}"
        );
        let groups = || slow.iter().flat_map(|own| &own.groups);
        for (one, other) in (0..9).flat_map(|one| (0..one).map(move |other| (one, other))) {
            let are_apart =
                groups().any(|group| group.contains(&name(one)) != group.contains(&name(other)));
            assert_eq!(are_apart, switches[one] != switches[other], "{told}");
        }
        std::fs::remove_file(case.result()).unwrap();
    }
}

#[test]
fn a_slow_router() {
    check(1, |case| {
        let share = case.any_share();
        Some((Cause::SlowGateway, case.route(Some(share))))
    });
}

#[test]
fn a_dead_router() {
    check(1, |case| Some((Cause::GatewayDown, case.route(None))));
}

#[test]
fn a_slow_rail() {
    check(2, |case| {
        let (host, share) = (case.any_host(), case.any_share());
        case.site.hosts[host].cards[1].1 = [share; 2];
        let named = Named {
            hosts: [name(host)].into(),
            nids: [case.simulation().nids(host)[1].to_string()].into(),
            ..Named::default()
        };
        Some((Cause::SlowRail, named))
    });
}

/// Without this, the slow host would be the only one with low figures, and naming it would be easy.
#[test]
fn congestion_spreads_to_pairs_that_do_not_touch_the_slow_host() {
    let between_others = |speed| {
        let mut case = Case::new(0, 1);
        case.site.hosts[0].cards[0].1[1] = speed;
        case.options.tests = vec![Test::Write];
        (case.options.sizes, case.options.confirms) = (vec![64 << 10], false);
        let survey = case.survey();
        let pairs = survey.steps[0].pairs.iter();
        let pairs = pairs.filter(|pair| pair.client != 0 && pair.server != 0);
        pairs
            .map(|pair| pair.traffic.rpcs_per_s(pair.seconds.into()))
            .sum::<f64>()
    };
    let share = between_others(0.25) / between_others(1.0);
    assert!(share < 0.5, "{share}");
}
