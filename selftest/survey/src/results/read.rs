//! Reads a stored result, whole or cut short.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use ulnet_selftest::Failure;

use super::write::CLOSING;
use super::{FORMAT, Record, Run, Survey, VERSION};

/// About a hundred steps of 1,000 nodes, all to all.
const MAX_BYTES: u64 = 4 << 30;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const NOT_A_RESULT: &str = "it is not a JSON result of `ulnet survey`";

/// What every version has.
#[derive(Deserialize)]
struct Envelope {
    format: Option<String>,
    version: Option<u64>,
}

#[derive(Deserialize)]
struct Document {
    run: Run,
    records: Vec<Record>,
}

impl Survey {
    /// Opens a JSON result.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        (load(path).and_then(Self::parse))
            .map_err(|cause| Failure::Run(format!("cannot read {}: {cause}", path.display())))
    }

    /// Reads the bytes of a JSON result. If they stop inside a record, that one is left out.
    pub fn parse(mut bytes: Vec<u8>) -> Result<Self, String> {
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(NOT_A_RESULT.into());
        }
        // serde_json calls a number that is cut after its point or exponent invalid, not short.
        let ends_in_number = bytes.last().is_some_and(|last| b".eE+-".contains(last));
        let envelope = match serde_json::from_slice::<Envelope>(&bytes) {
            Err(cause) if cause.is_eof() || ends_in_number => {
                close_after_last_line(&mut bytes);
                serde_json::from_slice(&bytes).map_err(|_| format!("it is cut short: {cause}"))?
            }
            other => other.map_err(|cause| format!("{NOT_A_RESULT}: {cause}"))?,
        };
        match (envelope.format.as_deref(), envelope.version) {
            (Some(FORMAT), Some(version)) if version == u64::from(VERSION) => {}
            (Some(FORMAT), Some(version @ 1..)) => {
                return Err(format!(
                    "its format is version {version}, and this ulnet reads up to {VERSION}; \
                     use a newer ulnet"
                ));
            }
            (Some(FORMAT), _) => return Err("it has no valid `version`".into()),
            _ => return Err(NOT_A_RESULT.into()),
        }
        let Document { run, records } =
            serde_json::from_slice(&bytes).map_err(|cause| cause.to_string())?;
        drop(bytes);
        let mut survey = Self {
            run,
            ..Self::default()
        };
        for (number, record) in (1..).zip(records) {
            (survey.check(&record)).map_err(|cause| format!("record {number}: {cause}"))?;
            survey.apply(record);
        }
        Ok(survey)
    }
}

fn load(path: &Path) -> Result<Vec<u8>, String> {
    let too_large = || format!("it is larger than {} GiB", MAX_BYTES >> 30);
    let mut file = File::open(path).map_err(|cause| cause.to_string())?;
    if file.metadata().is_ok_and(|found| found.len() > MAX_BYTES) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let mut more = |bytes: &mut Vec<u8>, limit| {
        ((&mut file).take(limit).read_to_end(bytes)).map_err(|cause| cause.to_string())
    };
    // What is plainly something else is refused before all of it is read.
    more(&mut bytes, 4096)?;
    if bytes.contains(&b'{') {
        more(&mut bytes, MAX_BYTES)?;
    }
    match bytes.len() as u64 {
        0 => Err("it is empty".into()),
        1..=MAX_BYTES => Ok(bytes),
        _ => Err(too_large()),
    }
}

fn close_after_last_line(bytes: &mut Vec<u8>) {
    let whole = bytes.iter().rposition(|&byte| byte == b'\n');
    let lines = bytes[..whole.unwrap_or(0)].trim_ascii_end();
    bytes.truncate(lines.strip_suffix(b",").unwrap_or(lines).len());
    bytes.extend(CLOSING);
}
