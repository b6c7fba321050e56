//! A report as text, as Markdown or as JSON.

use crate::report::{Entry, Report, Runs, Verdict};

const TITLES: [&str; 10] = [
    "Row",
    "ulnet",
    "Peer",
    "Unit",
    "Ratio",
    "Pair ratios",
    "Pairs",
    "Must reach",
    "Goal",
    "Verdict",
];
const LEGEND: &str =
    "Figures are medians of alternated pairs of runs. A ratio is ulnet's / the peer's.";

pub fn json(report: &Report) {
    let text = serde_json::to_string(report);
    println!("{}", text.expect("the keys are strings"));
}

pub fn text(report: &Report) {
    print!("{}", details(report));
    println!("\n{}\n{LEGEND}\n", report.setup.join("\n"));
    let lines = [TITLES.map(String::from)].into_iter();
    let lines: Vec<_> = lines.chain(report.rows.iter().map(cells)).collect();
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max();
    for line in &lines {
        let padded = (line.iter().enumerate())
            .map(|(column, cell)| format!("{cell:0$}", width(column).unwrap_or(0)));
        println!("{}", padded.collect::<Vec<_>>().join("  ").trim_end());
    }
}

/// Only what belongs in the manual goes to standard output.
pub fn markdown(report: &Report) {
    eprint!("{}", details(report));
    report.setup.iter().for_each(|line| println!("- {line}"));
    println!("\n{LEGEND}\n\n| {} |", TITLES.join(" | "));
    println!("{}|", "|---".repeat(TITLES.len()));
    for row in &report.rows {
        let mut cells = cells(row);
        if row.outcome.verdict.is_bad() {
            let [.., verdict] = &mut cells;
            *verdict = format!("**{verdict}**");
        }
        println!("| {} |", cells.join(" | "));
    }
}

/// Shows a result as soon as it is known.
pub fn progress(row: &Entry) {
    let [_, ours, theirs, unit, ratio, spread, .., verdict] = cells(row);
    match row.outcome.ours {
        Some(_) => eprintln!("  {verdict}: {ours} / {theirs} {unit} = {ratio} ({spread})"),
        None => eprintln!("  {verdict}: {}", row.outcome.notes.join("; ")),
    }
}

fn details(report: &Report) -> String {
    let mut lines = Vec::new();
    for Entry { name, outcome, .. } in &report.rows {
        lines.push(format!("{name}\n"));
        for (label, runs) in [("ours", &outcome.ours), ("theirs", &outcome.theirs)] {
            let commands = runs.iter().flat_map(|runs| &runs.commands);
            lines.extend(commands.map(|command| format!("  {label}: {command}\n")));
        }
        lines.extend(outcome.notes.iter().map(|note| format!("  {note}\n")));
    }
    lines.concat()
}

fn cells(row: &Entry) -> [String; TITLES.len()] {
    let (outcome, ratio) = (&row.outcome, row.outcome.ratio);
    let figure = |runs: &Runs| match runs.median {
        median @ 100.0.. => format!("{median:.0}"),
        median @ 10.0.. => format!("{median:.1}"),
        median => format!("{median:.3}"),
    };
    let verdict = match outcome.verdict {
        Verdict::GoalMet => "goal met",
        Verdict::Met => "met",
        Verdict::Missed => "missed",
        Verdict::Measured if row.goal.is_some() => "short of the goal",
        Verdict::Measured => "measured",
        Verdict::Skipped => "skipped",
        Verdict::Failed => "failed",
    };
    [
        Some(row.name.clone()),
        outcome.ours.as_ref().map(figure),
        outcome.theirs.as_ref().map(figure),
        Some(row.unit.into()),
        ratio.map(|ratio| format!("{:.2}", ratio.of_medians)),
        ratio.map(|ratio| format!("{:.2}-{:.2}", ratio.lowest_pair, ratio.highest_pair)),
        (outcome.theirs.as_ref()).map(|runs| runs.samples.len().to_string()),
        row.mark.map(|mark| mark.to_string()),
        row.goal.map(|goal| goal.to_string()),
        Some(verdict.into()),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}
