//! The values of options. An error names the option and quotes the value.

use std::fmt::Display;
use std::ops::RangeInclusive;

use ulnet::{Net, Nid, ProcessId};
use ulnet_config::{Error, Module, Place, Tunables, expand_nids, parse_integer, parse_net};

pub fn net(text: &str) -> Result<Net, Error> {
    parse_net(text).map_err(|why| Place::named("--net").says(text, why))
}

pub fn nids(option: &str, text: &str) -> Result<Vec<Nid>, Error> {
    expand_nids(text).map_err(|why| Place::named(option).says(text, why))
}

pub fn nid(option: &str, text: &str) -> Result<Nid, Error> {
    match nids(option, text)?[..] {
        [nid] => Ok(nid),
        _ => Err(Place::named(option).says(text, "expected one NID, not a list")),
    }
}

/// A list of NIDs, or one process id.
pub fn processes(option: &str, text: &str) -> Result<Vec<ProcessId>, Error> {
    match text.parse() {
        Ok(id) => Ok(vec![id]),
        Err(_) => Ok(nids(option, text)?.into_iter().map(Into::into).collect()),
    }
}

/// Decimal, `0x` hexadecimal or `0` octal, as `lnetctl` reads numbers.
pub fn number(option: &str, text: &str) -> Result<i64, Error> {
    parse_integer(text).map_err(|why| Place::named(option).says(text, format_args!("it {why}")))
}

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
