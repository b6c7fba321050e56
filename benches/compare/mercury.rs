//! Mercury's `hg_rate`, on its shared-memory plugin.

use std::path::Path;

use crate::Result;
use crate::contest::{Load, Peer, Sample};
use crate::process::CommandLine;
use crate::site::{Commands, Ends, Site};

const MISSING: &str = "set HG_RATE to the hg_rate of a release build of Mercury \
    (github.com/mercury-hpc/mercury), with hg_perf_server beside it";
const RUN: &str = include_str!("hg_rate.sh");

pub struct Mercury {
    program: String,
}

impl Mercury {
    pub fn find(_: &impl Site) -> Result<Self> {
        let program = std::env::var("HG_RATE").ok();
        let program = program.filter(|path| Path::new(path).is_file());
        Ok(Self {
            program: program.ok_or(MISSING)?,
        })
    }
}

impl Peer for Mercury {
    fn version(&self) -> String {
        format!("Mercury from {}", self.program)
    }

    /// It sleeps by default, and `-b` makes it poll. Then: a receive for each request, and room for
    /// only these messages.
    fn tunings(&self, _: &Ends, _: Load) -> &'static [&'static str] {
        &["", "-b", "-b -U", "-b -Z 256"]
    }

    fn commands(&self, ends: &Ends, load: Load, tuning: &str) -> Commands {
        let Load { size, window, .. } = load;
        let rounds = load.iterations.div_ceil(window.into());
        let client = CommandLine::script(RUN).word(&self.program).words(format!(
            "{} {} {rounds} -c na -p sm -x {window} -y {size} -z {size} {tuning}",
            ends.client.cpu, ends.server.cpu
        ));
        Commands {
            server: None,
            client,
        }
    }

    fn parse(&self, load: Load, output: &str) -> Result<Sample> {
        // After its comments: the size, the rate, and the time for each RPC.
        let mut lines = output.lines().filter(|line| !line.starts_with('#'));
        let words: Vec<_> = lines.next().unwrap_or("").split_whitespace().collect();
        match (&words[..], lines.next()) {
            ([size, rate, _], None) if size.parse() == Ok(load.size) => {
                let rate: f64 = rate.parse()?;
                Sample::new(rate / 1e6, rate)
            }
            _ => Err(format!("cannot read hg_rate's output: {output}").into()),
        }
    }
}
