//! The arguments of `lnetctl set`.

use crate::{
    BUFFER_KEYS, Config, Error, GLOBAL_KEYS, Module, Parameter, Place, nearest, own_global_keys,
    values,
};

impl Config {
    /// A configuration that only gives the setting `key` the value `text`.
    pub fn of_setting(key: &str, text: &str) -> Result<Self, Error> {
        let (mut config, place) = (Self::default(), Place::named("set"));
        let is_live = |one: &&Parameter| one.tunable.is_some_and(|tunable| tunable.is_live);
        if key == "routing" {
            config.routing = Some(values::within(key, text, 0..=1_u8)? == 1);
        } else if let Some(parameter) = Module::O2ib.parameter(key).filter(is_live) {
            let value = match parameter.choice(text) {
                Some(choice) => choice.map_err(|why| place.says(text, why))?,
                None => values::number(key, text)?,
            };
            config.parameters.o2ib.set(parameter, value, place)?;
        } else {
            let parameter = global_parameter(key).map_err(|why| place.says(key, why))?;
            let value = values::number(key, text)?;
            let range = parameter.range();
            if !range.contains(&value) {
                let why = format!("{key} must be {} to {}", range.start(), range.end());
                return Err(place.says(text, why));
            }
            let value = if key == "discovery" { 1 - value } else { value };
            config.global.set(parameter, value, place)?;
        }
        Ok(config)
    }
}

fn global_parameter(key: &str) -> Result<&'static Parameter, String> {
    let mut keys = GLOBAL_KEYS
        .map(|(key, name)| (key.to_string(), name))
        .to_vec();
    keys.extend(BUFFER_KEYS.map(|(pool, name)| (format!("{pool}_buffers"), name)));
    keys.extend(own_global_keys().map(|name| (name.into(), name)));
    if let Some((_, name)) = keys.iter().find(|(known, _)| known == key) {
        return Ok(Module::Lnet.parameter(name).expect("each key has one"));
    }
    let known = keys.iter().map(|(known, _)| known.as_str());
    Err(match nearest(key, known.chain(["routing"])) {
        _ if ulnet::tunable(key).is_some_and(|tunable| tunable.is_fixed) => {
            "it cannot change while the node runs; restart with the new value".into()
        }
        Some(known) => format!("not a setting; did you mean {known}?"),
        None => "not a setting that can change; see `global show` and docs/tunables.md".into(),
    })
}
