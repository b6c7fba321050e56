//! Reads which ports OpenSM is told to use.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::Hosts;
use super::port::guid;
use crate::text::printable;

/// OpenSM's own file, and those of Debian's and Red Hat's services.
const FILES: [&str; 4] = [
    "etc/opensm/opensm.conf",
    "etc/rdma/opensm.conf",
    "etc/default/opensm",
    "etc/sysconfig/opensm",
];
const MAX_BYTES: u64 = 1 << 20;
const MAX_GUIDS: usize = 64;

#[derive(Debug)]
pub(crate) struct WantedGuid {
    pub(crate) guid: u64,
    /// `None` if any may have it.
    pub(crate) host: Option<String>,
    pub(crate) quote: String,
}

impl Hosts {
    pub(super) fn read_opensm_configs_under(&mut self, root: &Path, host: &str) {
        let files = FILES.map(|file| root.join(file));
        for file in files.iter().filter(|file| file.is_file()) {
            if let Err(cause) = self.read_opensm_config(file, Some(host)) {
                let note = format!("{} was not checked: {cause}.", file.display());
                self.note(printable(&note));
            }
        }
    }

    pub(crate) fn read_opensm_config(&mut self, file: &Path, host: Option<&str>) -> io::Result<()> {
        let mut bytes = Vec::new();
        (File::open(file)?.take(MAX_BYTES + 1)).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(io::Error::other("it is over the limit of 1 MiB"));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let text = text.replace(['\0', '\u{feff}', '\u{fffd}'], "");
        let lines = text.lines().flat_map(|line| line.split('\r')).zip(1..);
        let wanted = lines.flat_map(|(line, number)| {
            guids(line).map(move |guid| WantedGuid {
                guid,
                host: host.map(Into::into),
                quote: printable(&format!("{}:{number}: {line:.200}", file.display())),
            })
        });
        self.wanted_guids.extend(wanted.take(MAX_GUIDS));
        Ok(())
    }
}

/// `guid 0x...`, `PORTS="0x... 0x..."` or `GUIDS="0x..."`. Zero lets OpenSM choose.
fn guids(line: &str) -> impl Iterator<Item = u64> {
    let setting = line.split('#').next().unwrap_or_default();
    let words = setting.split(|c: char| c.is_whitespace() || "=\"'".contains(c));
    let mut words = words.filter(|word| !word.is_empty());
    let names_ports = matches!(words.next(), Some("guid" | "PORTS" | "GUIDS"));
    (words.filter(move |word| names_ports && word.starts_with("0x"))).filter_map(guid)
}
