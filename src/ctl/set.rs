//! `ctl set`.

use ulnet_config::{Config, GLOBAL_KEYS, Module, Place, nearest};
use ulnet_daemon::ctl::{Command, Problem};

use super::{addition, unsupported, values};

const OWN_KEYS: [(&str, &str); 1] = [("spin_us", "spin_us")];

pub fn command(key: &str, text: &str) -> Result<Command, Problem> {
    let place = Place::named("set");
    if ulnet_o2ib::tunables::LIVE
        .iter()
        .any(|live| live.name == key)
    {
        return mapping(key, text, place);
    }
    let keys = || GLOBAL_KEYS.into_iter().chain(OWN_KEYS);
    let name = match keys().find(|&(known, _)| known == key) {
        Some((_, name)) => name,
        None if key == "routing" && values::number(key, text)? == 0 => {
            return addition(&Config::default(), false);
        }
        None if key == "routing" => return Err(unsupported("routing is")),
        None if ["tiny_buffers", "small_buffers", "large_buffers"].contains(&key) => {
            return Err(unsupported("routing and its buffers are"));
        }
        None => {
            let why = match nearest(key, keys().map(|(known, _)| known)) {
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
        ("drop_asym_route", _) => 0..=1,
        ("response_tracking", _) => 0..=3,
        ("router_sensitivity", _) => 0..=100,
        _ => 0..=i32::MAX.into(),
    };
    if !range.contains(&value) {
        let why = format!("{key} must be {} to {}", range.start(), range.end());
        return Err(place.says(text, why).into());
    }
    let value = match key {
        "retry_count" | "health_sensitivity" if value != 0 => {
            return Err(unsupported(&format!("{key} stays 0: health is")));
        }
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
