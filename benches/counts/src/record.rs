//! The counts of all the workloads, their stored form, and the rule for growth.

use std::env::consts::ARCH;
use std::fmt;
use std::str::FromStr;

use crate::counts::{Counts, NAMES};

const FORMAT: &str = "format 1";
const MOST_GROWTH: f64 = 1.1;
/// One more event in a whole run must not fail a count that is next to nothing.
const SLACK: f64 = 0.005;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Instruction counts hold for one instruction set.
    pub architecture: String,
    /// Each is named by its workload and role.
    pub rows: Vec<(String, Counts)>,
}

impl Record {
    pub fn new(rows: Vec<(String, Counts)>) -> Self {
        Self {
            architecture: ARCH.into(),
            rows,
        }
    }

    pub fn row(&self, name: &str) -> Option<Counts> {
        let row = self.rows.iter().find(|(other, _)| other == name);
        row.map(|(_, counts)| *counts)
    }

    /// A line for each count that is over a tenth above `base`'s, and for each row that it lacks.
    pub fn above(&self, base: &Self) -> Vec<String> {
        let skipped = usize::from(self.architecture != base.architecture);
        let mut lines = Vec::new();
        for (row, counts) in &self.rows {
            let Some(base) = base.row(row) else {
                lines.push(format!("{row}: there is no such row to compare with"));
                continue;
            };
            let columns = NAMES.iter().zip(counts.values()).zip(base.values());
            for ((name, count), base) in columns.skip(skipped) {
                if count > base * MOST_GROWTH + SLACK {
                    lines.push(format!("{row}: {name} {count:.3}, against {base:.3}"));
                }
            }
        }
        lines
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{FORMAT}\narchitecture {}", self.architecture)?;
        writeln!(f, "{:24} {}", "workload", NAMES.join(" "))?;
        let line =
            |(name, counts): &(String, Counts)| writeln!(f, "{:24} {counts}", format!("{name}:"));
        self.rows.iter().try_for_each(line)
    }
}

impl FromStr for Record {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        if lines.next() != Some(FORMAT) {
            return Err(format!("it does not start with '{FORMAT}'"));
        }
        let architecture = lines.next().and_then(|l| l.strip_prefix("architecture "));
        let architecture = architecture.ok_or("it names no architecture")?;
        let titles = lines.next().unwrap_or_default().split_whitespace();
        if !titles.skip(1).eq(NAMES) {
            return Err(format!("its columns are not {}", NAMES.join(", ")));
        }
        let row = |line: &str| {
            let (name, counts) = line
                .split_once(':')
                .ok_or(format!("'{line}' has no name"))?;
            Ok((name.to_owned(), counts.parse()?))
        };
        Ok(Self {
            architecture: architecture.trim().into(),
            rows: lines.map(row).collect::<Result<_, String>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: [f64; 7] = [1000.0, 0.5, 1.0, 0.25, 0.125, 0.0, 0.0];

    fn record(values: [f64; 7]) -> Record {
        Record::new(vec![("put target".into(), Counts::from_values(values))])
    }

    #[test]
    fn each_count_may_grow_by_a_tenth_and_no_more() {
        for (column, name) in NAMES.iter().enumerate() {
            let grown = |factor: f64, more: f64| {
                let mut values = BASE;
                values[column] = values[column] * factor + more;
                record(values).above(&record(BASE))
            };
            assert_eq!(grown(1.1, 0.0), [""; 0]);
            assert!(matches!(&grown(1.1, 0.01)[..], [line] if line.contains(name)));
        }
    }

    #[test]
    fn a_row_that_was_never_recorded_fails() {
        assert_eq!(record(BASE).above(&Record::new(Vec::new())).len(), 1);
    }

    #[test]
    fn another_architecture_is_held_to_all_but_the_instructions() {
        let mut other = record(BASE.map(|value| value * 2.0 + 1.0));
        other.architecture = "other".into();
        assert_eq!(other.above(&record(BASE)).len(), NAMES.len() - 1);
    }

    #[test]
    fn the_stored_form_reads_back_and_damage_is_refused() {
        let text = record(BASE).to_string();
        assert_eq!(text.parse(), Ok(record(BASE)));
        assert_eq!(text.replace('\n', "\r\n").parse(), Ok(record(BASE)));
        let damage = [
            ("format 1", "format 2"),
            ("signalled ", ""),
            ("0.500", "NaN"),
            ("0.500", "inf"),
            ("0.500", ""),
            (":", ""),
        ];
        for (good, bad) in damage {
            assert!(text.replace(good, bad).parse::<Record>().is_err(), "{bad}");
        }
    }
}
