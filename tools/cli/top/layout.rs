//! A frame as lines of text, with the columns that fit.

use ulnet_daemon::rates::{Frame, Load, PeerRow};

use crate::table::figure;

const COLUMNS: usize = 11;
const TITLES: [&str; COLUMNS] = [
    "",
    "VIA",
    "STATE",
    "HEALTH",
    "CREDITS",
    "OUT/s",
    "IN/s",
    "OUT MiB/s",
    "IN MiB/s",
    "ERR/s",
    "WAITS/s",
];
const VIA: usize = 1;
const LAST: usize = COLUMNS - 1;
/// The columns that a narrow screen does without, in this order.
const OPTIONAL: [usize; 6] = [VIA, 6, 5, 9, 3, 2];
/// The last column has this much before any other is given up.
const ROOM_FOR_WAITS: usize = 18;

type Cells = [String; COLUMNS];

/// The lines before the first peer's.
pub fn heading_lines(frame: &Frame) -> usize {
    frame.interfaces.len() + 5
}

pub fn lines(frame: &Frame, width: usize, most_peers: usize) -> Vec<String> {
    let titles = |first: &str, via: &str| {
        let mut titles = TITLES.map(String::from);
        (titles[0], titles[VIA]) = (first.into(), via.into());
        titles
    };
    let shown = &frame.peers[..most_peers.min(frame.peers.len())];
    let mut rows = vec![Cells::default(), titles("INTERFACE", "")];
    for row in &frame.interfaces {
        let names = [&row.nid, "", row.state];
        rows.push(cells(names, &row.load, waits(&row.load)));
    }
    rows.extend([Cells::default(), titles("PEER", TITLES[VIA])]);
    for row in shown {
        let names = [&*row.peer, &row.via, row.state];
        rows.push(cells(names, &row.load, failure_or_waits(row)));
    }

    let mut heading = format!("{}   peers: {}", frame.node, frame.peer_count);
    if shown.len() < frame.peer_count {
        heading += &format!(", {} shown", shown.len());
    }
    let widths = widths(&rows, width, frame.interfaces.len() > 1);
    let lines = rows.iter().map(|cells| align(cells, &widths));
    [heading].into_iter().chain(lines).collect()
}

/// 0 for a column that is left out.
fn widths(rows: &[Cells], screen: usize, has_several_interfaces: bool) -> [usize; LAST] {
    let widest = |column: usize| rows.iter().map(|cells| cells[column].len()).max();
    let mut widths = std::array::from_fn(|column| widest(column).unwrap_or(0));
    widths[VIA] *= usize::from(has_several_interfaces);
    for column in OPTIONAL {
        let shown = widths.iter().filter(|&&width| width > 0);
        let taken = shown.map(|width| width + 2);
        if taken.sum::<usize>() + ROOM_FOR_WAITS > screen {
            widths[column] = 0;
        }
    }
    widths
}

fn align(cells: &Cells, widths: &[usize; LAST]) -> String {
    let columns = cells.iter().zip(widths).enumerate();
    let padded = columns.map(|(column, (cell, &width))| match column {
        _ if width == 0 => String::new(),
        ..3 => format!("{cell:<width$}  "),
        _ => format!("{cell:>width$}  "),
    });
    let line = padded.collect::<String>() + &cells[LAST];
    // An error can quote a peer.
    line.trim_end().replace(char::is_control, " ")
}

fn cells([name, via, state]: [&str; 3], load: &Load, last: String) -> Cells {
    [
        name.into(),
        via.into(),
        state.into(),
        load.health.to_string(),
        format!("{}/{}", load.demand, load.credits),
        rate(load.sent_per_s),
        rate(load.received_per_s),
        rate(load.sent_mib_per_s),
        rate(load.received_mib_per_s),
        rate(load.errors_per_s),
        last,
    ]
}

fn rate(value: f64) -> String {
    if value > 0.0 {
        figure(value)
    } else {
        "0".into()
    }
}

fn failure_or_waits(row: &PeerRow) -> String {
    let Some(fault) = &row.failure else {
        return waits(&row.load);
    };
    let stage = fault.stage.as_deref().unwrap_or("failed");
    format!("{stage}: {}", fault.cause)
}

/// The commonest first.
fn waits(load: &Load) -> String {
    let mut reasons: Vec<_> = load.stalls_per_s.iter().collect();
    reasons.sort_by(|a, b| b.1.total_cmp(a.1));
    let reasons = reasons
        .iter()
        .map(|(reason, value)| format!("{reason} {}", rate(**value)));
    reasons.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::top::sort::tests::sample;

    #[test]
    fn a_narrow_screen_keeps_the_credits_and_the_reason() {
        let after = sample(
            1.0,
            &[("U40000-192.0.2.100@o2ib", 2000, 30), ("b\x1b[2J", 0, 0)],
        );
        let frame = Frame::between(&sample(0.0, &[]), &after);
        let words = |line: &String| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let wide = lines(&frame, usize::MAX, usize::MAX);
        assert_eq!(wide.len(), heading_lines(&frame) + 2);
        assert_eq!(
            words(&wide[5]),
            "U40000-192.0.2.100@o2ib up 0 0/0 2,000 0 1,000 0 0 peer_credit 30.0"
        );
        assert!(wide[6].starts_with("b [2J"));

        let narrow = lines(&frame, 80, 1);
        assert!(narrow[0].ends_with("peers: 2, 1 shown") && narrow[5].len() <= 80);
        assert_eq!(
            words(&narrow[5]),
            "U40000-192.0.2.100@o2ib up 0/0 1,000 0 peer_credit 30.0"
        );
    }
}
