//! The `routes` parameter, whose brackets expand as text (Lustre: `lnet_parse_route`).

use ulnet::Nid;
use ulnet_types::range::{self, ExpandError, Syntax};

use super::line::Line;
use super::networks::{misplaced, rules};
use crate::draft::Draft;
use crate::host_names::{self, ITEM_BYTES};
use crate::limits::EXPANSION;
use crate::names::is_loopback;
use crate::ranges::too_many;
use crate::{Error, Route, parse_net};

pub(super) fn read(line: &Line, value: &str, draft: &mut Draft) -> Result<(), Error> {
    let rules = rules(line, value, draft);
    rules.iter().try_for_each(|words| rule(line, words, draft))
}

/// `NET [HOPS] GATEWAY[:PRIORITY]...`
fn rule(line: &Line, words: &[&str], draft: &mut Draft) -> Result<(), Error> {
    let (target, mut rest) = (words[0], &words[1..]);
    let nets = expand(target, Syntax::Routes)
        .and_then(|names| names.iter().map(|name| parse_net(name)).collect())
        .map_err(|why| line.says(target, why));
    let nets: Vec<_> = nets?;
    if nets.iter().copied().any(is_loopback) {
        return Err(line.says(target, "there can be no route to lo"));
    }
    let mut hops = None;
    if let [word, after @ ..] = rest
        && (word.trim_start_matches('-').bytes()).all(|byte| byte.is_ascii_digit())
    {
        hops = word.parse().ok().filter(|&count| count > 0);
        if hops.is_none() && *word != "-1" {
            return Err(line.says(word, "the hop count must be 1 to 255"));
        }
        rest = after;
    }
    let mut all = Vec::new();
    for word in rest {
        all.extend(gateways(line, word, draft)?);
        if all.len().saturating_mul(nets.len()) > EXPANSION {
            return Err(line.says(word, too_many()));
        }
    }
    let Some(&(last, priority)) = all.last() else {
        let why = "a gateway must follow, in quotes: routes=\"tcp 192.0.2.1@o2ib\"";
        return Err(line.says(target, why));
    };
    let place = line.place(target);
    if all.iter().any(|gateway| gateway.1 != priority) {
        let why = format_args!(
            "the last gateway's priority, {priority}, holds for the whole rule; \
             write a rule for each priority"
        );
        draft.warn(place.says(last, why));
    }
    draft.count_nids(all.len() * (nets.len() - 1), target, &place)?;
    for net in nets {
        for &(gateway, _) in &all {
            draft.add_route(Route {
                net,
                gateway: gateway.into(),
                hops,
                priority,
                is_shared: true,
                place: place.clone(),
            });
        }
    }
    Ok(())
}

fn gateways(line: &Line, word: &str, draft: &mut Draft) -> Result<Vec<(Nid, u32)>, Error> {
    let mut all = Vec::new();
    // A name keeps the zeros of `gw[01-02]`.
    let mut syntax = Syntax::Routes;
    if host_names::are_in(word) {
        syntax = Syntax::Hosts;
        draft.warn(line.says(word, "accepted, but a kernel takes no host name in routes"));
    }
    for item in expand(word, syntax).map_err(|why| line.says(word, why))? {
        // The colons of an IPv6 address come before the `@`.
        let parts = item.rsplit_once(':').filter(|(_, end)| !end.contains('@'));
        let (nid, priority) = parts.unwrap_or((&item, "0"));
        let why = "expected a NID, then perhaps a colon and a priority from 0";
        let priority = priority.parse().map_err(|_| line.says(word, why))?;
        let nids = draft.nids(nid, &line.place(word));
        match nids.map_err(|error| misplaced(line, word, error.message))?[..] {
            [gateway] => all.push((gateway, priority)),
            _ => return Err(line.says(word, "put blanks between gateways, not commas")),
        }
    }
    Ok(all)
}

/// Every text that results from choosing one item of each bracketed list. Never none.
fn expand(word: &str, syntax: Syntax) -> Result<Vec<String>, String> {
    range::expand(word, syntax, EXPANSION, ITEM_BYTES).map_err(|error| match error {
        ExpandError::TooMany => too_many(),
        ExpandError::TooLong => "too long for a net or a gateway".into(),
        ExpandError::Malformed(why) => why,
    })
}
