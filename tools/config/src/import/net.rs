//! `net` and `ip2nets`.

use ulnet::Net;

use super::{Entry, STATISTICS, skip};
use crate::draft::Draft;
use crate::host_names;
use crate::limits::INTERFACES;
use crate::names::is_loopback;
use crate::parameters::{COMMON_KEYS, LND_KEYS};
use crate::yaml::{Field, Value};
use crate::{
    Error, Ip2Nets, Matching, Module, Network, Ni, Tunables, parse_cpts, parse_interfaces,
    parse_net,
};

/// Before 2.10 the key is `net`, and the entry is its one interface.
const NET: [&str; 2] = ["net type", "net"];
const NIS: [&str; 1] = ["local NI(s)"];
const TUNABLES: [&str; 3] = ["tunables", "lnd tunables", "LND tunables"];
/// `lnetctl` finds these at any depth, and Lustre 2.9 writes `lnd tunables` under `interfaces`.
const SETTINGS: [&str; 4] = ["CPT", TUNABLES[0], TUNABLES[1], TUNABLES[2]];
const NI: [&str; 3] = ["nid", "interfaces", "CPT"];
const READ_ONLY: [&str; 3] = ["status", "dev cpt", "tcp bonding"];

pub(super) fn net(entry: &Entry, draft: &mut Draft) -> Result<(), Error> {
    let keys: [&[&str]; 6] = [&NET, &NIS, &NI, &TUNABLES, &READ_ONLY, &STATISTICS];
    entry.expect(&keys, draft);
    if let Some(second) = entry.all(&NET).nth(1) {
        let why = "this entry has a net already; start the next one with a dash";
        return Err(second.place().says(&second.key, why));
    }
    let net = entry.required(&NET, draft)?.parse(parse_net)?;
    if is_loopback(net) {
        return Ok(());
    }
    let shared = settings(entry, net, &Ni::new(entry.place.clone()), draft)?;
    let mut nis = interfaces(entry, net, &shared, draft)?;
    for item in entry.all(&NIS).flat_map(Field::items) {
        let item = Entry::new(item, NIS[0])?;
        item.expect(&[&NI, &TUNABLES, &READ_ONLY, &STATISTICS], draft);
        let own = settings(&item, net, &shared, draft)?;
        let named = interfaces(&item, net, &own, draft)?;
        nis.extend(if named.is_empty() { vec![own] } else { named });
        within_limit(&nis, &item)?;
    }
    if nis.is_empty() {
        nis.push(shared);
    }
    share_tunables(&mut nis, draft);
    for ni in nis {
        if let Some(mut repeated) = draft.add_ni(net, ni)? {
            repeated.message += "; the first counts";
            draft.warn(repeated);
        }
    }
    Ok(())
}

pub(super) fn rule(entry: &Entry, draft: &mut Draft) -> Result<(), Error> {
    let keys = ["net-spec", "interfaces", "ip-range", "CPT"];
    entry.expect(&[&keys, &TUNABLES], draft);
    let net = entry.required(&["net-spec"], draft)?.parse(parse_net)?;
    let place = entry.place.clone();
    if is_loopback(net) {
        return Err(place.says(net, "lo is always there, and takes no rule"));
    }
    let shared = settings(entry, net, &Ni::new(place.clone()), draft)?;
    let mut nis = named_interfaces(entry, &shared)?;
    if nis.is_empty() {
        nis.push(shared);
    }
    let mut patterns = Vec::new();
    for field in entry.all(&["ip-range"]) {
        let texts = field.texts()?;
        if texts.is_empty() {
            let why = "it has no pattern, so it does not limit the rule";
            draft.warn(field.place().says(&field.key, why));
        }
        for (text, place) in texts {
            patterns.push(text.parse().map_err(|why: String| place.says(text, why))?);
        }
    }
    draft.add_rule(Ip2Nets {
        network: Network { net, nis, place },
        patterns: patterns.into(),
        matching: Matching::Interface,
    })
}

/// `lnetctl` gives all interfaces of an entry one set of tunables.
fn share_tunables(nis: &mut [Ni], draft: &mut Draft) {
    let Some(model) = nis.iter().find(|ni| !ni.tunables.is_empty()).cloned() else {
        return;
    };
    let line = model.place.line;
    for ni in nis
        .iter_mut()
        .filter(|ni| !ni.tunables.same_values(&model.tunables))
    {
        let why = if ni.tunables.is_empty() {
            ni.tunables = model.tunables.clone();
            format!("it takes the tunables of the interface on line {line}, as with lnetctl")
        } else {
            format!("its tunables differ from line {line}; lnetctl would use one set for both")
        };
        draft.warn(ni.place.says(ni.label(), why));
    }
}

/// An unnamed interface with the entry's CPTs and tunables, over those of `outer`.
fn settings(entry: &Entry, net: Net, outer: &Ni, draft: &mut Draft) -> Result<Ni, Error> {
    let mut ni = outer.clone();
    ni.place = entry.place.clone();
    let nested = (entry.all(&["interfaces"])).flat_map(|field| field.nested(&SETTINGS));
    let own = entry
        .one(&["CPT"], draft)
        .into_iter()
        .chain(entry.all(&TUNABLES));
    for field in own.chain(nested) {
        setting(field, net, &mut ni, draft)?;
    }
    Ok(ni)
}

fn setting(field: &Field, net: Net, ni: &mut Ni, draft: &mut Draft) -> Result<(), Error> {
    match field.key.as_str() {
        "CPT" => cpts(field).map(|cpts| ni.cpts = cpts),
        key if TUNABLES.contains(&key) => {
            (field.fields()?.into_iter()).try_for_each(|inner| setting(inner, net, ni, draft))
        }
        _ => tunable(field, net, &mut ni.tunables, draft),
    }
}

/// The interfaces that the entry names, by `interfaces` or `nid`.
fn interfaces(entry: &Entry, net: Net, model: &Ni, draft: &mut Draft) -> Result<Vec<Ni>, Error> {
    let mut nis = named_interfaces(entry, model)?;
    let Some(field) = entry.one(&["nid"], draft) else {
        return Ok(nis);
    };
    // A name here is a placeholder more often than a host, so it is never looked up.
    let text = field.text().unwrap_or_default();
    let nid = if host_names::are_in(text) {
        let why = "not an address; write one, or name the interface under interfaces:";
        Err(field.place().says(text, why))
    } else {
        super::peer::single_nid(field, draft)
    };
    if let (Err(_), Some(first)) = (&nid, nis.first()) {
        let why = format_args!("not a NID, ignored; {} decides the address", first.label());
        draft.warn(field.place().says(text, why));
        return Ok(nis);
    }
    let nid = nid?;
    if nid.net() != net {
        let why = format_args!("this NID is not on {net}, the net of its entry");
        return Err(field.place().says(nid, why));
    }
    if nis.is_empty() {
        nis.push(model.clone());
    }
    nis[0].nid = Some(nid);
    Ok(nis)
}

fn named_interfaces(entry: &Entry, model: &Ni) -> Result<Vec<Ni>, Error> {
    let mut nis = Vec::new();
    for field in entry.all(&["interfaces"]) {
        for (text, place) in field.texts_beside(&SETTINGS)? {
            for mut ni in parse_interfaces(text, place)? {
                ni.tunables = model.tunables.clone();
                if ni.cpts.is_empty() {
                    ni.cpts.clone_from(&model.cpts);
                }
                nis.push(ni);
            }
            within_limit(&nis, entry)?;
        }
    }
    Ok(nis)
}

fn within_limit(nis: &[Ni], entry: &Entry) -> Result<(), Error> {
    if nis.len() > INTERFACES {
        let why = format_args!("more than {INTERFACES} interfaces");
        return Err(entry.place.says(entry.section, why));
    }
    Ok(())
}

/// `"[0,1]"`, or the same without quotes, which is a YAML list.
fn cpts(field: &Field) -> Result<Vec<u32>, Error> {
    if !matches!(field.node.value, Value::List(_)) {
        return field.parse(parse_cpts);
    }
    let items: Vec<_> = field.texts()?.into_iter().map(|item| item.0).collect();
    let list = format!("[{}]", items.join(","));
    parse_cpts(&list).map_err(|why| field.place().says(&list, why))
}

/// Either block may hold any key: 2.12 prints the LND's under `tunables`.
fn tunable(field: &Field, net: Net, into: &mut Tunables, draft: &mut Draft) -> Result<(), Error> {
    let name = match field.key.as_str() {
        "peercredits_hiw" => "peer_credits_hiw",
        key => key,
    };
    let common = COMMON_KEYS.contains(&name);
    // Every LND has the common keys, and tcp's table will do for them.
    let module = Module::of(net).or(common.then_some(Module::Tcp));
    let Some(parameter) = module.and_then(|module| module.parameter(name)) else {
        match module {
            // 2.17 prints the timeout that tcp derives from others.
            Some(_) if name == "timeout" => {}
            Some(module) => skip(field, "tunable", module.names(), draft),
            None => draft.warn(field.place().says(name, format_args!("ignored on {net}"))),
        }
        return Ok(());
    };
    let text = field.text().ok();
    let value = match text.and_then(|text| Some((text, parameter.choice(text)?))) {
        Some((text, choice)) => choice.map_err(|why| field.place().says(text, why))?,
        None => field.integer()?,
    };
    if common && value == -1 {
        return Ok(());
    }
    let usual = into.value("peer_credits").map(|depth| depth / 2);
    let hiw_matters = name == "peer_credits_hiw" && value > usual.unwrap_or(4);
    let is_modules = hiw_matters || !(common || LND_KEYS.contains(&name));
    if is_modules && !draft.config.is_own_export(field.place()) {
        let why = "accepted, but a kernel takes this only as a module parameter";
        draft.warn(field.place().says(&field.key, why));
    }
    if let Some(earlier) = into.get(name).filter(|earlier| earlier.value != value) {
        let why = format_args!(
            "replaces {} from line {}",
            earlier.value, earlier.place.line
        );
        draft.warn(field.place().says(&field.key, why));
    }
    into.set(parameter, value, field.place().clone())
}
