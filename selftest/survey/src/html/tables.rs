//! The figures of steps and hosts, and the settings in force.

use std::borrow::Cow;

use maud::{Markup, html};
use ulnet_selftest::text::{figure, list};

use super::markup::table;
use crate::analysis::{Summary, count, percent};
use crate::results::{Step, Survey};

pub(super) fn steps(survey: &Survey) -> Markup {
    if survey.steps.is_empty() {
        return html! {};
    }
    let titles = [&["load", "from (s)", "for (s)"][..], &Summary::TITLES].concat();
    let rows = survey.steps.iter().map(|step| {
        let start = (step.timeline.first()).map_or("-".into(), |tick| format!("{:.1}", tick.at));
        let first = [step.load.to_string(), start, format!("{:.1}", step.seconds)];
        first.into_iter().chain(Summary::of(step).cells()).collect()
    });
    table(&titles, 1, rows)
}

pub(super) fn hosts(survey: &Survey, loads: &[Cow<Step>]) -> Markup {
    if survey.hosts.is_empty() {
        return html! {};
    }
    let mut best = vec![[None::<f64>; 4]; survey.hosts.len()];
    for (own, mib_per_s) in loads.iter().flat_map(|step| step.link_mib_per_s()) {
        let rates = [mib_per_s, own.traffic.rpcs_per_s(own.seconds)].map(Some);
        let figures = rates.into_iter().chain([own.cpu, own.busy]);
        for (best, figure) in best[own.host as usize].iter_mut().zip(figures) {
            *best = best.iter().copied().chain(figure).reduce(f64::max);
        }
    }
    let rows = survey
        .hosts
        .iter()
        .zip(best)
        .map(|(host, [mib, rpcs, cpu, busy])| {
            let (role, kind) = (host.role.into(), host.kind.into());
            let lost = host.lost.as_deref().unwrap_or_default();
            let words =
                [host.name.as_str(), role, kind, &host.nids.join(", "), lost].map(String::from);
            let figures = [
                mib.map(figure),
                rpcs.map(figure),
                cpu.map(percent),
                busy.map(percent),
            ];
            (words
                .into_iter()
                .chain(figures.map(|cell| cell.unwrap_or("-".into()))))
            .collect()
        });
    let titles = [
        "host",
        "role",
        "LNet",
        "NIDs",
        "lost",
        "MiB/s",
        "RPC/s",
        "CPU",
        "worker busy",
    ];
    html! { p { "Each figure is the host's highest under any load." } (table(&titles, 5, rows)) }
}

pub(super) fn settings(survey: &Survey) -> Markup {
    let options =
        (survey.run.settings.iter()).map(|(name, value)| vec![name.clone(), value.clone()]);
    let mut tunables = Vec::from_iter(survey.tunables());
    // Those on which hosts disagree come first.
    tunables.sort_by_key(|(_, values)| values.len() == 1);
    let rows = tunables.iter().flat_map(|(name, values)| {
        values.iter().map(move |(&value, hosts)| {
            let hosts = match values.len() {
                1 => count(hosts.len(), "host"),
                _ => list(hosts),
            };
            vec![name.to_string(), value.into(), hosts]
        })
    });
    html! {
        div.plots {
            (table(&["option", "value"], 2, options))
            @if tunables.is_empty() { p { "The hosts' tunables are not known." } }
            @else { (table(&["tunable", "value", "on"], 3, rows)) }
        }
    }
}
