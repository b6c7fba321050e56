//! Reads, resolves, exports and compares configurations. No address in them is ever contacted.

mod bad_input;
mod diff;
mod export;
mod exporter;
mod host;
mod modprobe;
mod robustness;
mod saved;
mod yaml;

use ulnet_config::Config;

const ROUTER: &str = include_str!("../files/router.conf");
const SERVER: &str = include_str!("../files/server.yaml");
const PASTED: &str = include_str!("../files/pasted.yaml");

#[track_caller]
fn read(text: &str) -> Config {
    Config::parse("f", text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// Each interface as `net:name[cpts]`.
fn interfaces(config: &Config) -> Vec<String> {
    let nis = config
        .nets
        .iter()
        .flat_map(|net| net.nis.iter().map(|ni| (net.net, ni)));
    nis.map(|(net, ni)| {
        format!(
            "{net}:{}{:?}",
            ni.interface.as_deref().unwrap_or(""),
            ni.cpts
        )
    })
    .collect()
}

#[track_caller]
fn assert_warns(config: &Config, words: &str) {
    let warnings: Vec<_> = config.warnings.iter().map(ToString::to_string).collect();
    assert!(
        warnings.iter().any(|warning| warning.contains(words)),
        "no {words:?} in {warnings:#?}"
    );
}
