//! modprobe text, `lnetctl` YAML, and the NIDs, patterns, sizes and layouts that a user types.

#![no_main]

#[path = "../../../tools/config/tests/config/exporter.rs"]
mod exporter;

use exporter::export;
use libfuzzer_sys::fuzz_target;
use ulnet::{Net, NetPattern, Nid, NidPattern, ProcessId};
use ulnet_config::diff::{self, Release};
use ulnet_config::{Config, check};
use ulnet_o2ib::fragments::Layout;
use ulnet_selftest::size;

/// What is read from `text` is read again from how it is shown.
fn survives_showing<T>(text: &str)
where
    T: std::str::FromStr<Err: std::fmt::Debug> + ToString + PartialEq + std::fmt::Debug,
{
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    }
}

fn names(text: &str) {
    survives_showing::<Net>(text);
    survives_showing::<Nid>(text);
    survives_showing::<ProcessId>(text);
    survives_showing::<NetPattern>(text);
    survives_showing::<NidPattern>(text);
    let _ = size::parse_list(text);
    if let Ok(layout) = Layout::parse(text, size::parse) {
        assert_eq!(layout.ends().last(), Some(layout.bytes()));
    }
}

fuzz_target!(|data: &[u8]| {
    if let Some(last) = String::from_utf8_lossy(data).split_whitespace().next_back() {
        names(last);
    }
    match Config::parse("file", data) {
        Ok(config) => {
            check::Report::new(&config);
            diff::Report::new((&config, Release::Ulnet), (&config, Release::Lustre2_12));
            let _ = config.resolve(&[]);
            let exported = export(&config).to_string();
            let again = Config::parse("export", &exported);
            let again = again.unwrap_or_else(|error| panic!("{error} in\n{exported}"));
            assert_eq!(export(&again).to_string(), exported);
        }
        Err(error) => {
            let is_plain = !error.to_string().contains(char::is_control);
            assert!(is_plain, "{error:?}");
        }
    }
});
