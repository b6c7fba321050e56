//! `ulnet frags`.

use serde_json::{Value, json};
use ulnet_o2ib::fragments::{Complaint, Layout, Outcome, Progress, Release, Transfer};
use ulnet_selftest::{Failure, size};

use crate::output;

/// The picture starts where the lists part, and shows this many pieces.
const PIECES_DRAWN: usize = 16;

#[derive(Debug, clap::Args)]
#[command(override_usage = "ulnet frags --src <LAYOUT> --sink <LAYOUT> [OPTIONS]
       ulnet frags --log <LINE> [OPTIONS]")]
pub struct Arguments {
    /// The writer's fragments, like 3584,4096x255
    #[arg(long, value_name = "LAYOUT", value_parser = layout)]
    #[arg(required_unless_present = "log")]
    src: Option<Layout>,
    /// The fragments that it writes to
    #[arg(long, value_name = "LAYOUT", value_parser = layout)]
    #[arg(required_unless_present = "log")]
    sink: Option<Layout>,
    /// Instead, explain a kernel's "RDMA too fragmented" or "too many fragments" line
    #[arg(long, value_name = "LINE", conflicts_with_all = ["src", "sink", "rule", "max_frags"])]
    log: Option<String>,
    /// Whose verdict to give: 2.5, 2.12, 2.15, 2.17 or ulnet. The table has them all
    #[arg(long, default_value = "ulnet")]
    rule: Release,
    /// A kernel's limit on work requests [default: 256; 257 from 2.15]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=257))]
    max_frags: Option<u32>,
    /// Pieces in one work request [default: 2, or 16 for ulnet; always 1 in 2.5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=257))]
    wrq_sge: Option<u32>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

fn layout(text: &str) -> Result<Layout, ulnet::Error> {
    Layout::parse(text, size::parse)
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let usage = |error: ulnet::Error| Failure::Usage(error.to_string());
    let (json, lines) = match (&arguments.src, &arguments.sink, &arguments.log) {
        (Some(source), Some(sink), _) => {
            let transfer = Transfer::new(source.clone(), sink.clone()).map_err(usage)?;
            explain_transfer(&transfer, arguments)
        }
        (.., line) => {
            let line = line.as_deref().unwrap_or_default();
            let complaint: Complaint = line.parse().map_err(usage)?;
            explain_complaint(&complaint, gather_of(&complaint, line, arguments.wrq_sge)?)
        }
    };
    if arguments.json {
        output::line(json).map(drop)
    } else {
        output::line(lines.join("\n")).map(drop)
    }
}

fn progress(at: Progress) -> Value {
    json!({"src": at.source, "sink": at.sink})
}

fn explain_transfer(transfer: &Transfer, arguments: &Arguments) -> (Value, Vec<String>) {
    let pieces = transfer.pieces();
    let lists = pieces.last().copied().unwrap_or_default();
    let rule = |release: Release| release.rule(arguments.max_frags, arguments.wrq_sge);
    let fields = |release: Release| {
        let outcome = transfer.under(rule(release));
        json!({
            "rule": release.to_string(),
            "max_frags": rule(release).max_frags,
            "wrq_sge": rule(release).wrq_sge,
            "work_requests": outcome.work_requests,
            "fits": outcome.fits(),
            "stops_at": outcome.stops_at.map(progress),
            "safe_max_pages_per_rpc": outcome.safe_pages,
        })
    };
    let mut json = fields(arguments.rule);
    json["pieces"] = pieces.len().into();
    json["rules"] = Release::ALL.map(fields).into_iter().collect();

    let (bytes, shared) = (transfer.source().bytes(), lists.source + lists.sink - 1);
    let mut lines = vec![format!(
        "{bytes} bytes from {} fragments to {}, which share {} inner boundaries: {} pieces\n",
        lists.source,
        lists.sink,
        shared - pieces.len() as u32,
        pieces.len()
    )];
    lines.extend(picture(&pieces));
    lines.push("\n  rule   limit  wrq_sge  work requests  safe max_pages_per_rpc  result".into());
    for release in Release::ALL {
        let (rule, outcome) = (rule(release), transfer.under(rule(release)));
        let number = |value: Option<u32>, or: &str| value.map_or(or.into(), |n| n.to_string());
        lines.push(format!(
            "{} {release:<6} {:>5} {:>8} {:>14} {:>23}  {}",
            if release == arguments.rule { '>' } else { ' ' },
            number(rule.max_frags, "none"),
            rule.wrq_sge,
            outcome.work_requests,
            number(outcome.safe_pages, "any"),
            verdict(&outcome, lists)
        ));
    }
    (json, lines)
}

fn verdict(outcome: &Outcome, lists: Progress) -> String {
    let stop = outcome.stops_at.map(|at| {
        let (source, sink) = (at.source, at.sink);
        format!(
            "stops at {source}/{} src {sink}/{} dst",
            lists.source, lists.sink
        )
    });
    match (stop, outcome.list_too_long) {
        (Some(stop), _) => stop,
        (None, true) => "a list is longer than 256".into(),
        (None, false) => "fits".into(),
    }
}

/// One cell for each piece, not to scale, with a bar where a list has a boundary.
fn picture(pieces: &[Progress]) -> Vec<String> {
    let parting = pieces.iter().position(|at| at.source != at.sink);
    let first = parting.unwrap_or(0).saturating_sub(2);
    let last = pieces.len().min(first + PIECES_DRAWN);
    let row = |name: &str, finished: fn(&Progress) -> u32| {
        let mut row = format!("  {name:<5}{}|", if first > 0 { "..." } else { "" });
        let mut before = first as u32;
        for now in pieces[first..last].iter().map(finished) {
            row += if now > before { "---|" } else { "----" };
            before = now;
        }
        row + if last < pieces.len() { "..." } else { "" }
    };
    let title = format!("  pieces {} to {last}, not to scale", first + 1);
    vec![title, row("src", |at| at.source), row("sink", |at| at.sink)]
}

/// The old wording is older than gathering. The new one was also logged with and without it.
fn gather_of(complaint: &Complaint, line: &str, asked: Option<u32>) -> Result<u32, Failure> {
    let likely = match asked {
        Some(asked) => vec![asked],
        None if line.contains("too fragmented") => vec![1],
        None => vec![2, 1],
    };
    let found = likely.iter().find(|&&wrq_sge| complaint.allows(wrq_sge));
    found.copied().ok_or_else(|| {
        let tried = likely[0];
        Failure::Usage(format!(
            "those numbers cannot arise with wrq_sge {tried}; check the line, or give --wrq-sge"
        ))
    })
}

fn explain_complaint(complaint: &Complaint, wrq_sge: u32) -> (Value, Vec<String>) {
    let (limit, at, lists) = (complaint.max_frags, complaint.stopped_at, complaint.lists);
    let (fewest, most) = complaint.needed(wrq_sge).into_inner();
    let safe_pages = complaint.safe_pages(wrq_sge);
    let json = json!({
        "max_frags": limit,
        "wrq_sge": wrq_sge,
        "stops_at": progress(at),
        "fragments": progress(lists),
        "work_requests_needed": {"min": fewest, "max": most},
        "safe_max_pages_per_rpc": safe_pages,
    });
    let mut lines = vec![
        format!("The writer may use {limit} work requests for one transfer. It wrote nothing."),
        format!(
            "Those {limit} would have finished {} of its {} fragments, and {} of the sink's {}.",
            at.source, lists.source, at.sink, lists.sink
        ),
        format!("With wrq_sge {wrq_sge}, the whole transfer needed {fewest} to {most}."),
        match complaint.map_on_demand() {
            Some(value) => format!(
                "The cause is map_on_demand={value} on one side, which lowers the limit from 256."
            ),
            None => "The cause is fragment boundaries that do not line up, not fragmented memory."
                .into(),
        },
        "A resend has the same layout, and fails again.".into(),
        format!("max_pages_per_rpc of at most {safe_pages} avoids it."),
    ];
    let could_gather = wrq_sge == 1 && complaint.map_on_demand().is_none();
    lines.extend(could_gather.then(|| "From Lustre 2.10, so does wrq_sge=2 for ko2iblnd.".into()));
    (json, lines)
}
