//! What is counted for one end of one workload.

use std::fmt;
use std::str::FromStr;

pub const NAMES: [&str; 7] = [
    "instructions",
    "doorbells",
    "work_requests",
    "signalled",
    "receive_posts",
    "system_calls",
    "allocations",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub instructions: f64,
    pub doorbells: f64,
    pub requests: f64,
    pub signalled: f64,
    pub receive_posts: f64,
    pub system_calls: f64,
    pub allocations: f64,
}

impl Counts {
    /// In the order of [`NAMES`].
    pub fn values(self) -> [f64; NAMES.len()] {
        [
            self.instructions,
            self.doorbells,
            self.requests,
            self.signalled,
            self.receive_posts,
            self.system_calls,
            self.allocations,
        ]
    }

    pub fn from_values(values: [f64; NAMES.len()]) -> Self {
        Self {
            instructions: values[0],
            doorbells: values[1],
            requests: values[2],
            signalled: values[3],
            receive_posts: values[4],
            system_calls: values[5],
            allocations: values[6],
        }
    }

    pub fn cells(self) -> [String; NAMES.len()] {
        let mut cells = self.values().map(|value| format!("{value:.3}"));
        cells[0] = format!("{:.0}", self.instructions);
        cells
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.cells().into_iter().zip(NAMES);
        let columns = columns.map(|(cell, name)| format!("{cell:>0$}", name.len()));
        f.write_str(&columns.collect::<Vec<_>>().join(" "))
    }
}

impl FromStr for Counts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = |word: &str| word.parse().ok().filter(|n| (0.0..f64::MAX).contains(n));
        let values: Option<Vec<f64>> = text.split_whitespace().map(count).collect();
        let values = values.and_then(|values| values.try_into().ok());
        let wrong = || format!("'{}' is not {} counts", text.trim(), NAMES.len());
        values.map(Self::from_values).ok_or_else(wrong)
    }
}
