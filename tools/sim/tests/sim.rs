//! The simulator's promises, on as many seeds as a test has time for.

use ulnet_sim::crowd::Crowd;
use ulnet_sim::{Campaign, SCENARIOS, Summary};

fn run(seed: u64, runs: u64, nodes: Option<usize>) -> Summary {
    let summary = Campaign { seed, runs, nodes }.run(|| ());
    assert!(summary.failed.is_empty(), "{:#?}", summary.failed);
    assert_eq!(summary.runs, runs);
    summary
}

#[test]
fn seeds_break_no_promise_and_reach_every_rare_case() {
    let marks = run(0, 400, None).marks;
    let missed: Vec<_> = marks.iter().filter(|&(_, count)| count == 0).collect();
    assert!(missed.is_empty() && marks.get("restarts") > 0, "{marks:?}");
    for often in [
        "tcp_connections",
        "workers_connections",
        "workers_delegations",
        "workers_relays",
    ] {
        assert!(marks.get(often) > 400, "{marks:?}");
    }
    assert!(marks.get("operations_done") > 2 * marks.get("operations_failed"));
}

/// A change to what seeds draw makes these ordinary ones.
#[test]
fn seeds_with_rare_races_between_rails_break_none() {
    for seed in [
        8735, 10350, 17593, 18334, 25132, 33203, 41723, 49855, 55491, 55687, 70238, 74183, 90871,
        94795, 96073,
    ] {
        run(seed, 1, None);
    }
}

#[test]
fn a_larger_cluster_breaks_none() {
    run(0, 4, Some(30));
}

#[test]
fn the_same_seeds_give_the_same_digest() {
    let together = run(1000, 150, None).digest;
    // Alone, a seed has no pool that another has used.
    let apart = (1000..1150).map(|seed| run(seed, 1, None).digest);
    assert_eq!(apart.fold(0, u64::wrapping_add), together);
    assert_ne!(run(1001, 150, None).digest, together);
}

#[test]
fn the_last_events_are_the_end_of_the_trace() {
    let campaign = Campaign {
        seed: 3,
        runs: 1,
        nodes: None,
    };
    let (all, last) = (campaign.all_events(3), campaign.last_events(3));
    assert!(all.len() > last.len() && last.len() >= 10 && all.ends_with(&last));
}

#[test]
fn every_incident_is_contained() {
    for scenario in SCENARIOS {
        let fewer = scenario.clients.map(|(usual, _)| usual.min(200));
        let story = scenario.run(1, fewer);
        assert_eq!(
            story.violation, None,
            "{}: {:#?}",
            scenario.name, story.lines
        );
        assert!((4..16).contains(&story.lines.len()), "{}", scenario.name);
    }
}

#[test]
fn each_client_costs_a_server_the_same() {
    let pinned = |clients| {
        let mut crowd = Crowd::new(clients, 1).unwrap();
        crowd.load(500).unwrap();
        crowd.server_pinned_bytes()
    };
    let each = (pinned(300) - pinned(100)) / 200;
    assert!((72 << 10..130 << 10).contains(&each), "{each}");
}
