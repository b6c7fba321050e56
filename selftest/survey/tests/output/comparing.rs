//! What counts as a change.

use ulnet_survey::analysis::{Cause, Comparison, Verdict, compare};
use ulnet_survey::results::Survey;

use crate::model::{MIB, Model, Pattern};

fn sweep(noise: f64, speed: f64) -> Model {
    let mut model = Model::new(8, Pattern::AllToAll, noise);
    (model.sizes, model.speed) = (vec![4096, 65536, MIB], speed);
    model
}

fn judge(before: &Survey, after: &Survey) -> Comparison {
    compare(before, after, 0.05).unwrap()
}

#[test]
fn repeats_of_one_cluster_rarely_differ() {
    for noise in [0.01, 0.05, 0.1] {
        let model = sweep(noise, 1.0);
        let fails = |seed: &u64| !judge(&model.survey(*seed), &model.survey(seed + 1000)).passed;
        let failed = (0..100).filter(fails).count();
        println!("noise {noise}: {failed} of 100 failed");
        assert!(failed <= 1);
    }
}

#[test]
fn a_loss_beyond_noise_fails_and_a_gain_passes() {
    for (noise, speed) in [(0.01, 0.9), (0.05, 0.6)] {
        for seed in 0..30 {
            let (fast, slow) = (
                sweep(noise, 1.0).survey(seed),
                sweep(noise, speed).survey(seed + 100),
            );
            let (loss, gain) = (judge(&fast, &slow), judge(&slow, &fast));
            assert!(!loss.passed && gain.passed, "seed {seed}: {loss:#?}");
            assert!(
                gain.changes
                    .iter()
                    .any(|own| own.verdict == Verdict::Better)
            );
        }
    }
}

#[test]
fn the_tolerance_is_a_share_of_the_first_result() {
    let [before, within, beyond] = [1.0, 0.805, 0.795].map(|speed| sweep(0.0, speed).survey(0));
    assert!(compare(&before, &within, 0.2).unwrap().passed);
    assert!(!compare(&before, &beyond, 0.2).unwrap().passed);
}

#[test]
fn a_newly_slow_host_fails_though_the_total_hides_it() {
    let model = Model::new(100, Pattern::AllToAll, 0.02);
    let (healthy, sick) = (model.survey(0), model.clone().slow(42, 0.55).survey(1));
    let worse = judge(&healthy, &sick);
    assert_eq!(worse.changes[0].verdict, Verdict::Same);
    assert!(!worse.passed && worse.findings[0].hosts == ["n42"]);
    assert!(judge(&sick, &sick).passed);
    assert_eq!(judge(&sick, &healthy).cured[0].hosts, ["n42"]);
}

#[test]
fn a_partial_or_failed_run_does_not_pass() {
    let whole = sweep(0.01, 1.0).survey(0);
    let with = |change: fn(&mut Survey)| {
        let mut after = whole.clone();
        change(&mut after);
        let comparison = judge(&whole, &after);
        assert!(!comparison.passed);
        comparison
    };
    assert_eq!(with(|after| after.steps.truncate(2)).missing[0].size, MIB);
    assert_eq!(
        with(|after| after.end = None).findings[0].cause,
        Cause::Incomplete
    );
    assert_eq!(
        with(|after| after.steps[0].traffic.errors = 1).findings[0].cause,
        Cause::Errors
    );
    let stalled = with(|after| {
        after.steps[0].traffic = Default::default();
        after.steps[0].timeline.clear();
    });
    assert_eq!(stalled.changes[0].verdict, Verdict::Worse);
}

#[test]
fn unlike_results_are_refused() {
    let one = sweep(0.01, 1.0).survey(0);
    let refusal = |other: &Survey| compare(&one, other, 0.05).unwrap_err().to_string();
    let mut other = Model::new(8, Pattern::Couples, 0.01).survey(0);
    assert!(refusal(&other).contains("no load in common"));
    other.run.simulated = true;
    assert!(refusal(&other).contains("simulated"));
}

#[test]
fn rounds_of_different_sizes_are_not_noise() {
    let [before, after] = [1.0, 0.7].map(|speed| {
        let mut model = Model::new(4, Pattern::Alone, 0.01);
        model.speed = speed;
        let mut survey = model.survey(0);
        (survey.steps[0].timeline[10..].iter_mut()).for_each(|tick| tick.traffic.rpcs /= 4);
        survey
    });
    assert_eq!(judge(&before, &after).changes[0].verdict, Verdict::Worse);
}
