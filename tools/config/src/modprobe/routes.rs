//! The `routes` parameter, whose brackets expand as text (Lustre: `lnet_parse_route`).

use ulnet::Nid;

use super::line::Line;
use super::networks::{misplaced, rules};
use crate::draft::Draft;
use crate::limits::EXPANSION;
use crate::names::is_loopback;
use crate::ranges::{Stride, too_many};
use crate::{Error, Route, parse_net};

/// Bounds the bytes that an expansion makes, as [`EXPANSION`] bounds its items.
const ITEM_BYTES: usize = 64;

pub(super) fn read(line: &Line, value: &str, draft: &mut Draft) -> Result<(), Error> {
    let rules = rules(line, value, draft);
    rules.iter().try_for_each(|words| rule(line, words, draft))
}

/// `NET [HOPS] GATEWAY[:PRIORITY]...`
fn rule(line: &Line, words: &[&str], draft: &mut Draft) -> Result<(), Error> {
    let (target, mut rest) = (words[0], &words[1..]);
    let nets = expand(target)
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
                health_sensitivity: None,
                is_shared: true,
                place: place.clone(),
            });
        }
    }
    Ok(())
}

fn gateways(line: &Line, word: &str, draft: &mut Draft) -> Result<Vec<(Nid, u32)>, Error> {
    let mut all = Vec::new();
    for item in expand(word).map_err(|why| line.says(word, why))? {
        let (nid, priority) = item.rsplit_once(':').unwrap_or((&item, "0"));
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
fn expand(word: &str) -> Result<Vec<String>, String> {
    let (mut texts, mut rest) = (vec![String::new()], word);
    while !rest.is_empty() {
        let choices;
        (choices, rest) = match rest.strip_prefix('[') {
            Some(opened) => {
                let (list, after) = opened.split_once(']').ok_or("a ] is missing")?;
                (items(list)?, after)
            }
            None => {
                let (plain, after) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
                (vec![plain.into()], after)
            }
        };
        if texts.len().saturating_mul(choices.len()) > EXPANSION {
            return Err(too_many());
        }
        let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
        if longest(&texts) + longest(&choices) > ITEM_BYTES {
            return Err("too long for a net or a gateway".into());
        }
        let longer = |text: String| choices.iter().map(move |choice| text.clone() + choice);
        texts = texts.into_iter().flat_map(longer).collect();
    }
    Ok(texts)
}

fn items(list: &str) -> Result<Vec<String>, String> {
    let mut items = Vec::new();
    for item in list.split(',').map(str::trim) {
        match Stride::parse(item) {
            Some(stride) if !stride.lands_on_its_end() => {
                return Err("in routes, a range's step must land on its end".into());
            }
            Some(stride) if items.len() as u64 + stride.count() > EXPANSION as u64 => {
                return Err(too_many());
            }
            Some(stride) => items.extend(stride.values().map(|value| value.to_string())),
            None if item.is_empty() => return Err("a list has an empty item".into()),
            None => items.push(item.into()),
        }
    }
    Ok(items)
}
