//! `ctl set`.

use ulnet_config::{Config, GLOBAL_KEYS, Module, OWN_GLOBAL_KEYS, Place, Routing, nearest};
use ulnet_daemon::ctl::{Command, Problem};

use super::{addition, values};

const BUFFER_KEYS: [(&str, &str); 3] = [
    ("tiny_buffers", "tiny_router_buffers"),
    ("small_buffers", "small_router_buffers"),
    ("large_buffers", "large_router_buffers"),
];

pub fn command(key: &str, text: &str) -> Result<Command, Problem> {
    let place = Place::named("set");
    if ulnet_o2ib::tunables::LIVE
        .iter()
        .any(|live| live.name == key)
    {
        return mapping(key, text, place);
    }
    let keys = || {
        let own = OWN_GLOBAL_KEYS.map(|name| (name, name));
        GLOBAL_KEYS.into_iter().chain(BUFFER_KEYS).chain(own)
    };
    let name = match keys().find(|&(known, _)| known == key) {
        Some((_, name)) => name,
        None if key == "routing" => {
            let enabled = values::within(key, text, 0..=1_u8)? == 1;
            let config = Config {
                routing: Some(Routing { enabled, place }),
                ..Config::default()
            };
            return addition(&config, false);
        }
        None => {
            let why = match nearest(key, keys().map(|(known, _)| known).chain(["routing"])) {
                Some(known) => format!("not a setting; did you mean {known}?"),
                None => "not a setting that can change; see `global show`".into(),
            };
            return Err(place.says(key, why).into());
        }
    };
    let parameter = Module::Lnet.parameter(name).expect("each key has one");
    let value = values::number(key, text)?;
    let range = match (key, parameter.tunable) {
        (_, Some(tunable)) => tunable.range.clone(),
        ("response_tracking", _) => 0..=3,
        ("router_sensitivity", _) => 0..=100,
        _ => 0..=i32::MAX.into(),
    };
    if !range.contains(&value) {
        let why = format!("{key} must be {} to {}", range.start(), range.end());
        return Err(place.says(text, why).into());
    }
    let value = match key {
        "discovery" => 1 - value,
        _ => value,
    };
    let mut config = Config::default();
    config.global.set(parameter, value, place)?;
    addition(&config, false)
}

/// One of the o2ib tunables that live interfaces take.
fn mapping(key: &str, text: &str, place: Place) -> Result<Command, Problem> {
    let parameter = Module::O2ib.parameter(key).expect("it is a tunable");
    let value = match parameter.choice(text) {
        Some(choice) => choice.map_err(|why| place.says(text, why))?,
        None => values::number(key, text)?,
    };
    let mut config = Config::default();
    config.parameters.o2ib.set(parameter, value, place)?;
    addition(&config, false)
}
