//! Host names in lists of NIDs, as in `oss[01-04]@o2ib,192.0.2.9@tcp`.

use ulnet_types::host_name;
use ulnet_types::range::{self, ExpandError, Syntax};

use crate::limits::EXPANSION;
use crate::names::split_outside_brackets;
use crate::ranges::too_many;

/// Room for a PID, the longest name and a net.
pub(crate) const ITEM_BYTES: usize = 300;

fn items(list: &str) -> Vec<&str> {
    split_outside_brackets(list, |c| c == ',' || c.is_whitespace())
}

pub(crate) fn are_in(list: &str) -> bool {
    items(list).into_iter().any(host_name::is_in)
}

/// The same list, with an address for each name. It blocks while they are looked up.
pub(crate) fn to_addresses(list: &str) -> Result<String, String> {
    if !are_in(list) {
        return Ok(list.into());
    }
    let mut all = Vec::new();
    for item in items(list) {
        if !host_name::is_in(item) {
            all.push(item.into());
            continue;
        }
        let room = EXPANSION.saturating_sub(all.len());
        let names = range::expand(item, Syntax::Hosts, room, ITEM_BYTES);
        all.extend(names.map_err(|error| match error {
            ExpandError::TooMany => too_many(),
            ExpandError::TooLong => "too long for a host name".into(),
            ExpandError::Malformed(why) => why,
        })?);
    }
    let addresses: Result<Vec<_>, _> = all.iter().map(|one| host_name::to_address(one)).collect();
    Ok(addresses.map_err(|why| why.to_string())?.join(","))
}
