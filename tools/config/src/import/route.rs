//! `route`.

use ulnet::ProcessId;

use super::Entry;
use crate::draft::Draft;
use crate::names::is_loopback;
use crate::yaml::NO_VALUE;
use crate::{Error, Route, parse_net};

pub(super) fn route(entry: &Entry, draft: &mut Draft) -> Result<(), Error> {
    let keys = ["net", "gateway", "hop", "priority", "health_sensitivity"];
    entry.expect(&[&keys, &["state", "type"]], draft);
    let net = entry.required(&["net"], draft)?.parse(parse_net)?;
    if is_loopback(net) {
        return Err(entry.place.says(net, "there can be no route to lo"));
    }
    let gateways = entry.required(&["gateway"], draft)?;
    let hops = entry.number("hop", 1, u8::MAX.into(), draft)?;
    let priority = entry.number("priority", 0, u32::MAX, draft)?;
    // Lustre 2.15 has it. It is checked, and has no effect.
    entry.number("health_sensitivity", 0, u32::MAX, draft)?;
    let texts = gateways.texts()?;
    if texts.is_empty() {
        return Err(gateways.place().says(&gateways.key, NO_VALUE));
    }
    for (text, place) in texts {
        let text = &draft.addresses(text, place)?;
        let gateways = match text.parse::<ProcessId>() {
            Ok(id) => draft.count_nids(1, text, place).map(|()| vec![id])?,
            Err(_) => Vec::from_iter(draft.nids(text, place)?.into_iter().map(ProcessId::from)),
        };
        for gateway in gateways {
            draft.add_route(Route {
                net,
                gateway,
                hops: hops.map(|hops| hops as u8),
                priority: priority.unwrap_or(0),
                is_shared: false,
                place: entry.place.clone(),
            });
        }
    }
    Ok(())
}
