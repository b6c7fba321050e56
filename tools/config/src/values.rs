//! The values of command-line options. An error names the option and quotes the value.

use std::fmt::Display;
use std::ops::RangeInclusive;

use ulnet::{Net, Nid, ProcessId, Route};
use ulnet_types::size;

use crate::{
    Config, Error, Module, Ni, Place, Tunables, expand_nids, host_names, parse_integer,
    parse_interfaces, parse_net,
};

/// The value of `--net`.
pub fn net(text: &str) -> Result<Net, Error> {
    parse_net(text).map_err(|why| Place::named("--net").says(text, why))
}

/// The same NIDs or pattern, with addresses in place of host names. It blocks to look them up.
pub fn addresses(option: &str, text: &str) -> Result<String, Error> {
    host_names::to_addresses(text).map_err(|why| Place::named(option).says(text, why))
}

/// A list of NIDs, with ranges and host names.
pub fn nids(option: &str, text: &str) -> Result<Vec<Nid>, Error> {
    expand_nids(&addresses(option, text)?).map_err(|why| Place::named(option).says(text, why))
}

/// One NID, if the option is given.
pub fn nid(option: &str, text: &Option<String>) -> Result<Option<Nid>, Error> {
    let Some(text) = text else { return Ok(None) };
    match nids(option, text)?[..] {
        [nid] => Ok(Some(nid)),
        _ => Err(Place::named(option).says(text, "expected one NID, not a list")),
    }
}

/// A list of NIDs, or one process id.
pub fn processes(option: &str, text: &str) -> Result<Vec<ProcessId>, Error> {
    let text = &addresses(option, text)?;
    match text.parse() {
        Ok(id) => Ok(vec![id]),
        Err(_) => Ok(nids(option, text)?.into_iter().map(Into::into).collect()),
    }
}

/// Decimal, `0x` hexadecimal or `0` octal, as `lnetctl` reads numbers.
pub fn number(option: &str, text: &str) -> Result<i64, Error> {
    parse_integer(text).map_err(|why| Place::named(option).says(text, format_args!("it {why}")))
}

/// A number in `range`.
pub fn within<T>(option: &str, text: &str, range: RangeInclusive<T>) -> Result<T, Error>
where
    T: TryFrom<i64> + PartialOrd + Display,
{
    let value = T::try_from(number(option, text)?).ok();
    value.filter(|value| range.contains(value)).ok_or_else(|| {
        let why = format_args!("it must be {} to {}", range.start(), range.end());
        Place::named(option).says(text, why)
    })
}

/// The same, where -1 means that it is not given.
pub fn optional<T>(
    option: &str,
    text: &Option<String>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, Error>
where
    T: TryFrom<i64> + PartialOrd + Display,
{
    let text = text.as_deref().filter(|&text| text != "-1");
    text.map(|text| within(option, text, range)).transpose()
}

/// The value of `--health`.
pub fn health(text: &str) -> Result<u32, Error> {
    within("--health", text, 0..=1000)
}

/// From rows of an option, its o2ib parameter and its value. -1 leaves a tunable unset.
pub fn tunables(rows: &[(&str, &str, &Option<String>)]) -> Result<Tunables, Error> {
    let mut tunables = Tunables::default();
    for &(option, name, text) in rows {
        let value = text.as_ref().map(|text| number(option, text)).transpose()?;
        if let Some(value) = value.filter(|&value| value != -1) {
            let parameter = Module::O2ib.parameter(name).expect("each option has one");
            tunables.set(parameter, value, Place::named(option))?;
        }
    }
    Ok(tunables)
}

/// What `--net`, `--if` and `--nid` name together. A net alone gives one nameless interface.
pub fn interfaces(
    net: &Option<String>,
    names: &Option<String>,
    nids: &Option<String>,
) -> Result<Vec<(Net, Ni)>, Error> {
    let net = net.as_deref().map(self::net).transpose()?;
    let named = match names {
        Some(names) => parse_interfaces(names, &Place::named("--if"))?,
        None => vec![Ni::new(Place::named("--nid"))],
    };
    let Some(text) = nids else {
        let on_net = |ni| Some((net?, ni));
        return Ok(named.into_iter().filter_map(on_net).collect());
    };
    let (nids, place) = (self::nids("--nid", text)?, Place::named("--nid"));
    let [model] = &named[..] else {
        return Err(place.says(text, "with this, --if takes one interface"));
    };
    if nids.len() > crate::limits::INTERFACES {
        return Err(place.says(text, "these are more interfaces than a node can have"));
    }
    let interface = |nid: Nid| match net {
        Some(net) if net != nid.net() => Err(place.says(nid, format_args!("it is not on {net}"))),
        _ => {
            let mut ni = model.clone();
            ni.nid = Some(nid);
            Ok((nid.net(), ni))
        }
    };
    nids.into_iter().map(interface).collect()
}

/// The rules of `--ip2net`, which mean what the module's `ip2nets` parameter means.
pub fn ip2nets(text: &str) -> Result<Config, Error> {
    let place = Place::named("--ip2net");
    let why = "expected rules like o2ib(ib0) 192.0.2.*; o2ib1(ib1) 198.51.100.*";
    if text.contains(|c: char| c == '"' || c == '\\' || c.is_control()) {
        return Err(place.says(text, why));
    }
    let config = Config::parse("--ip2net", format!("options lnet ip2nets=\"{text}\"\n"))?;
    if config.ip2nets.is_empty() {
        Err(place.says(text, why))
    } else {
        Ok(config)
    }
}

/// Reads `NET:GATEWAY`.
pub fn route(text: &str) -> Result<Route, String> {
    let (net, gateway) =
        (text.split_once(':')).ok_or("write NET:GATEWAY, like tcp1:192.0.2.1@o2ib")?;
    let gateway = ProcessId::resolve(gateway).map_err(|cause| cause.to_string())?;
    Ok(Route::new(parse_net(net)?, gateway))
}

/// Reads `NAME=VALUE`, where the value is a number, a size or the name of a choice.
pub fn setting(text: &str) -> Result<(String, i64), String> {
    let (name, value) = (text.split_once('=')).ok_or("write NAME=VALUE, like peer_credits=32")?;
    let choice = ulnet::tunable(name).filter(|tunable| !tunable.choices.is_empty());
    let value = match (choice, value.parse()) {
        (Some(tunable), _) => tunable.parse(value).map_err(|cause| cause.to_string())?,
        (None, Ok(number)) => number,
        (None, Err(_)) => {
            i64::try_from(size::parse(value)?).map_err(|_| "the value is too large")?
        }
    };
    Ok((name.into(), value))
}
