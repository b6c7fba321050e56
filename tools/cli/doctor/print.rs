//! The doctor's report, for people.

use ulnet_doctor::{Card, Event, Finding, Peer, Port, ProbedPath, Report, Step};

use super::Shortfall;
use crate::output;

/// The JSON has more.
const MAX_ROWS: usize = 40;

pub fn report(report: &Report) -> String {
    let findings = report.findings.iter().zip(1..).map(finding);
    let mut sections = Vec::from_iter(findings);
    if sections.is_empty() {
        sections.push(match Shortfall::of(report) {
            Some(Shortfall::Untested) => {
                "No findings in what was tested, but not everything could be.".into()
            }
            Some(Shortfall::NoPorts) => "No findings, but there was no port to check.".into(),
            None => "No findings.".into(),
        });
    }
    if let Some(probe) = &report.probe {
        let (title, steps) = (format!("The path to {}", probe.peer), probe.stages.iter());
        sections.extend(table(&title, steps.map(step).collect(), 0, Cut::End));
        if probe.paths.len() > 1 {
            let paths = probe.paths.iter().map(path).collect();
            sections.extend(table("Rails and gateways", paths, 0, Cut::End));
        }
    }
    sections.extend(report.cards.iter().flat_map(card));
    let ports = report.ports.iter().map(port);
    sections.extend(table("Ports", ports.collect(), 0, Cut::End));
    let peers = report.peers.iter().map(peer).collect();
    sections.extend(table("By peer", peers, report.peers_omitted, Cut::End));
    let events = report.timeline.iter().map(event).collect();
    let omitted = report.timeline_omitted;
    sections.extend(table("Time line", events, omitted, Cut::Middle));
    let sources = report.sources.iter().map(|source| {
        let (name, lines, messages) = (&source.name, source.lines, source.messages);
        let mut text = format!("Read {name}: {lines} line(s), {messages} known message(s)");
        if source.unplaced > 0 {
            text += &format!(", {} unknown error(s)", source.unplaced);
        }
        text + "."
    });
    let last = Vec::from_iter(report.notes.iter().cloned().chain(sources));
    sections.extend((!last.is_empty()).then(|| last.join("\n")));
    sections.join("\n\n")
}

fn finding((finding, rank): (&Finding, usize)) -> String {
    let severity = format!("{:?}", finding.severity).to_lowercase();
    let mut lines = vec![format!("{rank}. {severity}: {}", finding.cause)];
    lines.extend(finding.evidence.iter().map(|line| format!("   | {line}")));
    lines.extend(finding.decoded.iter().map(|line| format!("   = {line}")));
    lines.push(format!("   Next: {}", finding.advice));
    lines.join("\n")
}

fn step(step: &Step) -> Vec<String> {
    let verdict = step.ok.map_or("-", |ok| if ok { "ok" } else { "FAILED" });
    vec![step.stage.into(), verdict.into(), step.detail.clone()]
}

fn path(path: &ProbedPath) -> Vec<String> {
    let hops = [&path.via, &path.gateway]
        .into_iter()
        .flatten()
        .chain([&path.target]);
    let figures = (path.pings.map(|pings| pings.to_string()).into_iter())
        .chain(path.rates.map(|rates| rates.to_string()))
        .chain(path.counters.iter().map(ToString::to_string));
    let (verdict, detail) = match (path.failed_at, &path.untested) {
        (Some(stage), _) => ("FAILED", format!("at the {stage} stage")),
        (None, Some(reason)) => ("-", format!("not tested, because {reason}")),
        (None, None) => ("ok", Vec::from_iter(figures).join("; ")),
    };
    vec![
        Vec::from_iter(hops.cloned()).join(" -> "),
        verdict.into(),
        detail,
    ]
}

fn card(card: &Card) -> impl Iterator<Item = String> {
    let (methods, costs) = (&card.methods, &card.costs);
    let title = format!(
        "{} port {}: {}, model {}, firmware {}",
        card.device, card.port, card.link, card.model, card.firmware
    );
    let row = |name: &str, value: String| vec![name.into(), value];
    let times = [
        ("register and deregister a page", costs.register_us),
        ("pin 1 MiB more", costs.pin_mib_us),
        ("copy 1 MiB", Some(costs.copy_mib_us)),
        ("bind and invalidate a window", costs.bind_us),
        ("send a message", costs.message_us),
        ("connect and accept", costs.connect_us),
    ];
    let times = times
        .into_iter()
        .filter_map(|(name, time)| Some(row(name, format!("{:.1} us", time?))));
    let used = vec![
        row("sink_mapping for 8 KiB", methods.small_sink.into()),
        row("sink_mapping for 1 MiB", methods.large_sink.into()),
        row(
            "relaxed ordering",
            if methods.relaxed_ordering {
                "asked for"
            } else {
                "no"
            }
            .into(),
        ),
        row(
            "inline bytes",
            methods
                .inline_bytes
                .map_or("unknown".into(), |bytes| bytes.to_string()),
        ),
        row(
            "peer_credits with ulnet peers",
            methods.peer_credits.to_string(),
        ),
    ];
    let tables = [
        table(&title, card.checks.iter().map(step).collect(), 0, Cut::End),
        table(
            &format!("Costs on {}", card.device),
            times.collect(),
            0,
            Cut::End,
        ),
        table(
            &format!("What ulnet will use on {}", card.device),
            used,
            0,
            Cut::End,
        ),
    ];
    tables.into_iter().flatten()
}

fn port(port: &Port) -> Vec<String> {
    let named = |name, value: Option<u32>| {
        let value = value.filter(|&value| value != 0);
        value.map_or(String::new(), |value| format!("{name} {value}"))
    };
    let addresses = port.addresses.iter().map(ToString::to_string);
    vec![
        port.host.clone(),
        format!("{}:{}", port.device, port.port),
        port.state.map_or("?".into(), |state| state.to_string()),
        (port.link_layer).map_or(String::new(), |link| format!("{link:?}")),
        named("lid", port.lid),
        named("sm_lid", port.sm_lid),
        named("mtu", port.mtu),
        Vec::from_iter(port.interfaces.iter().cloned().chain(addresses)).join(" "),
    ]
}

fn peer(peer: &Peer) -> Vec<String> {
    vec![peer.peer.clone(), peer.events.join(", ")]
}

fn event(event: &Event) -> Vec<String> {
    let mut what = event.event.clone();
    if event.count > 1 {
        what += &format!(" x{}", event.count);
    }
    if let Some(until) = &event.until {
        what += &format!(", until {until}");
    }
    let or_dash = |text: &Option<String>| text.clone().unwrap_or("-".into());
    vec![
        or_dash(&event.time),
        event.host.clone(),
        or_dash(&event.peer),
        what,
    ]
}

/// Where rows are left out of a long table.
enum Cut {
    Middle,
    End,
}

fn table(title: &str, mut rows: Vec<Vec<String>>, omitted: usize, cut: Cut) -> Option<String> {
    rows.first()?;
    let excess = rows.len().saturating_sub(MAX_ROWS);
    let gap = match cut {
        Cut::Middle => (rows.len() - excess) / 2,
        Cut::End => rows.len() - excess,
    };
    rows.drain(gap..gap + excess);
    let mut lines = output::columns(rows.iter().map(|row| format!("\t{}", row.join("\t"))));
    if excess + omitted > 0 {
        lines.insert(gap, format!("  ... {} more", excess + omitted));
    }
    Some(format!("{title}\n{}", lines.join("\n")))
}
