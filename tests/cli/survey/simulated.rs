//! The same agents on virtual time, where the right figures are known.

use ulnet_survey::analysis::{Cause, findings};

use super::*;

/// Of a simulated link.
const LINK_MIB_PER_S: f64 = 12.5e9 / (1 << 20) as f64;

fn simulated(arguments: &str) -> Survey {
    result(&format!("--fabric sim {arguments}"))
}

fn slow(survey: &Survey) -> Vec<(Cause, Vec<String>)> {
    let slow = findings(survey)
        .into_iter()
        .filter(|own| own.cause.is_slow());
    slow.map(|own| (own.cause, own.hosts)).collect()
}

#[test]
fn each_pattern_moves_what_its_links_allow() {
    let result = simulated(
        "--clients c[1-4] --servers s[1-2] --test write --size 256K --check none \
         --pattern all-to-all,pairs,many-to-one,one-to-many,bisection,alone --warm-up 0.001",
    );
    assert!(result.run.simulated && result.run.fabric == "sim");
    let links_and_pairs = [(2.0, 8), (2.0, 8), (1.0, 8), (1.0, 8), (2.0, 4), (1.0, 5)];
    assert_eq!(result.steps.len(), links_and_pairs.len());
    for (step, (links, pairs)) in result.steps.iter().zip(links_and_pairs) {
        assert_adds_up(step);
        let share = step.traffic.write_mib_per_s(step.seconds) / (links * LINK_MIB_PER_S);
        assert!((0.85..1.1).contains(&share), "{}: {share}", step.load);
        assert_eq!(step.pairs.len(), pairs, "{}", step.load);
    }
    assert_eq!(slow(&result), []);
}

#[test]
fn a_slow_host_is_named_and_fails_only_a_minimum() {
    let arguments = "--clients c[1-6] --servers s[1-2] --size 64K --seconds 0.001 --slow c5";
    assert_eq!(
        slow(&simulated(arguments)),
        [(Cause::SlowHost, vec!["c5".into()])]
    );
    let outcome = run(&format!("--fabric sim {arguments} --min-bandwidth 5000"));
    outcome.assert_one_line(1, "c5 stayed below 5,000 MiB/s");
}

#[test]
fn a_slow_hosts_neighbours_in_a_ring_are_not_named() {
    let result = simulated(
        "--hosts n[1-8] --pattern pairs --test write --size 64K --concurrency 2 --slow n5",
    );
    assert_eq!(slow(&result), [(Cause::SlowHost, vec!["n5".into()])]);
}

#[test]
fn a_slow_rail_is_named() {
    let result = simulated(
        "--clients c[1-4] --servers s[1-4] --interface ib0,ib1 --pattern pairs --test write,read \
         --size 256K --check none --seconds 0.005 --warm-up 0.01 --slow c2",
    );
    let named = slow(&result);
    assert!(
        named.contains(&(Cause::SlowRail, vec!["c2".into()])),
        "{named:?}"
    );
    assert!(named.iter().all(|(_, hosts)| hosts == &["c2"]), "{named:?}");
}

#[test]
fn every_rail_is_used_and_counted() {
    let result = simulated(
        "--hosts n[1-4] --interface ib0,ib1 --test write --size 256K --check none --warm-up 0.01 --seconds 0.005",
    );
    let step = &result.steps[0];
    assert_eq!(step.rails.len(), 8);
    let sent = Vec::from_iter(step.rails.iter().map(|rail| rail.bytes_sent as f64));
    let each = step.traffic.bytes_written as f64 / 8.0;
    assert!(
        sent.iter().all(|own| (0.7..1.3).contains(&(own / each))),
        "{sent:?}"
    );
}

#[test]
fn sweeps_make_a_step_for_each_combination() {
    let result = simulated(
        "--clients c[1-3] --servers s1 --test mixed --reads 25 --size 4K,16K --concurrency 1,4 \
         --scale 1,3 --seconds 0.001",
    );
    let loads = result.steps.iter().map(|step| &step.load);
    let loads = Vec::from_iter(loads.map(|load| (load.size >> 10, load.nodes, load.concurrency)));
    let of_size = |size| [(size, 2, 1), (size, 2, 4), (size, 4, 1), (size, 4, 4)];
    assert_eq!(loads, [of_size(4), of_size(16)].concat());
    for step in &result.steps {
        assert_adds_up(step);
        let reads = step.traffic.bytes_read as f64 / (step.traffic.rpcs * step.load.size) as f64;
        assert!((0.23..0.27).contains(&reads), "{}: {reads}", step.load);
        assert_eq!(step.hosts.len() as u32, step.load.nodes);
    }
}

/// A link carries 190,000 of these RPCs a second, and one at a time takes about 10 us.
#[test]
fn a_rate_is_kept_or_else_the_wait_counts_as_latency() {
    let result = simulated(
        "--clients c1 --servers s[1-2] --test write --size 64K --concurrency 1 \
         --rate 20000,1000000 --seconds 0.005 --warm-up 0",
    );
    let [kept, missed] = &result.steps[..] else {
        panic!("{:?}", result.steps);
    };
    assert!(
        kept.pairs.iter().all(|pair| pair.traffic.rpcs == 50),
        "{:?}",
        kept.pairs
    );
    assert!(kept.latency_ns.percentiles().unwrap().max < 20.0);
    let waited = missed.latency_ns.percentiles().unwrap().p50;
    assert!((1500.0..2500.0).contains(&waited), "{waited}");
    assert!(
        findings(&result)
            .iter()
            .any(|own| own.cause == Cause::RateMissed)
    );
}

#[test]
fn a_rate_is_offered_in_every_round() {
    let missed = |rate: u32| {
        let result = simulated(&format!(
            "--clients c1 --servers s[1-8] --pattern many-to-one --test write --size 64K \
             --concurrency 1 --rate {rate} --seconds 0.002 --warm-up 0"
        ));
        (findings(&result).iter()).any(|own| own.cause == Cause::RateMissed)
    };
    assert!(!missed(20_000) && missed(300_000));
}

#[test]
fn a_soak_is_stored_in_parts_and_its_warm_up_is_left_out() {
    let result = simulated(
        "--clients c1 --servers s1 --test read --size 4K --check full --rate 10 --seconds 60 \
         --warm-up 30.05",
    );
    let step = &result.steps[0];
    assert_adds_up(step);
    assert_eq!((step.traffic.rpcs, step.timeline.len()), (600, 60));
    assert!((step.seconds - 60.0).abs() < 1e-6 && step.timeline[0].at > 30.0);
    let text = fs::read_to_string(scratch("result.json")).unwrap();
    assert!(text.matches(r#""continues":true"#).count() >= 10);
}
