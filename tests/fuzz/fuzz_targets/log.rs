//! Whatever `doctor --log` or `frags --log` is given: logs, and the output of `ibstat` and `ibv_devinfo`.

#![no_main]

use std::io::Read;

use libfuzzer_sys::fuzz_target;
use serde_json::Value;
use ulnet_doctor::Doctor;
use ulnet_o2ib::fragments::Complaint;

fn examine(log: impl Read) -> Option<Value> {
    let mut doctor = Doctor::default();
    doctor.read_log("log", log).ok()?;
    Some(serde_json::to_value(doctor.report()).unwrap())
}

/// No text can steer the terminal that shows it.
fn assert_printable(value: &Value) {
    match value {
        Value::String(text) => {
            let steers = |c: char| c.is_control() || c == '\u{202e}';
            assert!(!text.contains(steers), "{text:?}");
        }
        Value::Array(items) => items.iter().for_each(assert_printable),
        Value::Object(fields) => fields.values().for_each(assert_printable),
        _ => {}
    }
}

fuzz_target!(|data: &[u8]| {
    if let Ok(complaint) = String::from_utf8_lossy(data).parse::<Complaint>() {
        for wrq_sge in [1, 2, 256].into_iter().filter(|&n| complaint.allows(n)) {
            complaint.needed(wrq_sge);
            complaint.safe_pages(wrq_sge);
        }
    }
    let report = examine(data);
    report.iter().for_each(assert_printable);
    // As from a pipe.
    let (first, second) = data.split_at(data.len() / 2);
    assert_eq!(examine(first.chain(second)), report);
});
