//! `global`, `numa`, `routing` and `buffers`: the settings of the node as a whole.

use super::skip;
use crate::draft::Draft;
use crate::parameters::BUFFER_KEYS;
use crate::yaml::Field;
use crate::{Error, GLOBAL_KEYS, Module};

pub(super) fn section(section: &Field, draft: &mut Draft) -> Result<(), Error> {
    let keys: Vec<_> = match section.key.as_str() {
        "global" => {
            let older = [("max_intf", "lnet_interfaces_max")];
            let own = Module::Lnet.parameters().iter();
            let own = own.filter_map(|parameter| parameter.tunable.map(|own| (own.name, own.name)));
            GLOBAL_KEYS.into_iter().chain(older).chain(own).collect()
        }
        "numa" => vec![("range", "lnet_numa_range")],
        // The manual puts the buffers under `routing` too.
        _ => BUFFER_KEYS.into(),
    };
    let in_routing = section.key == "routing";
    for field in section.fields()? {
        let key = field.key.as_str();
        if let Some((_, name)) = keys.iter().find(|(known, _)| *known == key) {
            set(name, field, draft)?;
        } else if in_routing && key == "enable" {
            draft.config.routing = Some(field.switch()?);
        } else if key != "lnd_timeout" && !(in_routing && key.starts_with("cpt[")) {
            let known = keys.iter().map(|(key, _)| *key);
            let known = known.chain(in_routing.then_some("enable"));
            skip(field, "key", known, draft);
        }
    }
    Ok(())
}

fn set(name: &str, field: &Field, draft: &mut Draft) -> Result<(), Error> {
    let parameter = Module::Lnet.parameter(name).expect("each key has one");
    let value = match field.key.as_str() {
        "discovery" => (!field.switch()?).into(),
        _ => field.integer()?,
    };
    let earlier = draft.config.global.get(name);
    if let Some(earlier) = earlier.filter(|old| old.value != value) {
        let why = format!("replaces the value from {}", earlier.place);
        draft.warn(field.place().says(&field.key, why));
    }
    (draft.config.global).set(parameter, value, field.place().clone())
}
