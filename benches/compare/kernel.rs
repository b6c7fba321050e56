//! The kernel's `lst`, between the Lustre modules of the two guests.

use std::{env, fs};

use ulnet_selftest::Test;

use crate::Result;
use crate::contest::{Load, Peer, Sample};
use crate::process::CommandLine;
use crate::row::Metric;
use crate::site::{Commands, Ends};

const LINK_TREE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernel/link-tree");
const LST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/compare/lst.sh");
const LINKS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/compare-lustre");

pub struct Kernel {
    version: String,
}

impl Kernel {
    pub fn find() -> Result<Self> {
        let tree = env::var("ULNET_LUSTRE_TREE").ok().filter(|t| !t.is_empty());
        let tree = tree.ok_or("ULNET_LUSTRE_TREE names no built Lustre tree")?;
        let words = [LINK_TREE, &tree, LINKS].into_iter();
        words
            .fold(CommandLine::default(), CommandLine::word)
            .output()?;
        let file = fs::read_to_string(format!("{tree}/LUSTRE-VERSION-FILE")).unwrap_or_default();
        let version = file.split_once('=').map(|(_, version)| version.trim());
        Ok(Self {
            version: format!("Lustre {}", version.unwrap_or("of unknown version")),
        })
    }
}

impl Peer for Kernel {
    fn version(&self) -> String {
        self.version.clone()
    }

    /// Options of `ko2iblnd`. With more credits than the window needs, no message waits for one.
    fn tunings(&self, _: &Ends, _: Load) -> &'static [&'static str] {
        &[
            "",
            "peer_credits=32 peer_credits_hiw=16 concurrent_sends=64",
        ]
    }

    fn commands(&self, ends: &Ends, load: Load, tuning: &str) -> Commands {
        let side = [LST, LINKS, tuning].into_iter();
        let side = side.fold(CommandLine::default(), CommandLine::word);
        let test = match load.test {
            Test::Ping => "ping".into(),
            bulk => format!("brw {bulk} size={}", load.size),
        };
        // `lst stat` takes whole seconds.
        let (server, seconds) = (ends.server_address, load.seconds.ceil().max(2.0));
        let arguments = format!("{server} {seconds} {} {test}", load.window);
        Commands {
            server: Some(side.clone()),
            client: side.words(arguments),
        }
    }

    /// Reads the client's `lst stat`. A ping is one message sent, and `[R]` is what it received.
    fn parse(&self, load: Load, output: &str) -> Result<Sample> {
        let (section, direction) = match load.test {
            Test::Ping => ("[LNet Rates", "[W]"),
            Test::Read => ("[LNet Bandwidth", "[R]"),
            _ => ("[LNet Bandwidth", "[W]"),
        };
        let mut lines = output.lines().skip_while(|line| !line.starts_with(section));
        let line = lines.find(|line| line.starts_with(direction));
        let words: Vec<_> = line.unwrap_or_default().split_whitespace().collect();
        let figure: f64 = match words[..] {
            [_, "Avg:", figure, unit, ..] if unit == load.metric.unit() => figure.parse()?,
            _ => return Err(format!("cannot read lst's output: {output}").into()),
        };
        if output.matches("Total 0 error nodes").count() != 2 {
            return Err(format!("lst counted errors: {output}").into());
        }
        match load.metric {
            Metric::Bandwidth => {
                Sample::new(figure, figure * f64::from(1 << 20) / load.size as f64)
            }
            _ => Sample::new(figure, figure),
        }
    }
}
