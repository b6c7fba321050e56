//! The `networks` and `ip2nets` parameters (Lustre: `lnet_parse_networks`, `lnet_parse_ip2nets`).

use std::sync::Arc;

use super::line::Line;
use crate::draft::Draft;
use crate::names::{is_loopback, split_outside_brackets};
use crate::{Error, Ip2Nets, Matching, Network, Ni, parse_cpts, parse_interfaces, parse_net};

pub(super) fn read(line: &Line, value: &str, draft: &mut Draft) -> Result<(), Error> {
    for Network { net, nis, .. } in networks(line, value)? {
        for ni in nis {
            if let Some(repeated) = draft.add_ni(net, ni)? {
                return Err(repeated);
            }
        }
    }
    Ok(())
}

pub(super) fn read_rules(line: &Line, value: &str, draft: &mut Draft) -> Result<(), Error> {
    for words in rules(line, value, draft) {
        let (nets, patterns) = (words[0], &words[1..]);
        let networks = networks(line, nets)?;
        if patterns.is_empty() {
            let why = "an address pattern must follow, in quotes: ip2nets=\"o2ib 192.0.2.*\"";
            return Err(line.says(nets, why));
        }
        let pattern = |word: &&str| word.parse().map_err(|why| misplaced(line, word, why));
        let patterns: Arc<[_]> = patterns.iter().map(pattern).collect::<Result<_, _>>()?;
        for network in networks {
            draft.add_rule(Ip2Nets {
                network,
                patterns: patterns.clone(),
                matching: Matching::Host,
            })?;
        }
    }
    Ok(())
}

/// The words of each rule in `ip2nets` or `routes`. No rule is empty.
pub(super) fn rules<'a>(line: &Line, value: &'a str, draft: &mut Draft) -> Vec<Vec<&'a str>> {
    let mut rules = Vec::new();
    for rule in value.split(';') {
        let (rule, comment) = rule.split_at(rule.find('#').unwrap_or(rule.len()));
        let last_word = comment.split_whitespace().next_back();
        if last_word.is_some_and(|word| line.place(word) != line.place(comment)) {
            let why = "this comment runs on over the next line, up to a semicolon";
            draft.warn(line.says(comment, why));
        }
        let mut words = split_outside_brackets(rule, char::is_whitespace);
        words.retain(|word| !word.is_empty());
        rules.extend((!words.is_empty()).then_some(words));
    }
    rules
}

/// The error for a word of a rule, which is often the start of the next one.
pub(super) fn misplaced(line: &Line, word: &str, why: String) -> Error {
    let hint = "; rules need a semicolon between them, even across lines";
    let is_net = parse_net(word.split('(').next().unwrap_or(word)).is_ok();
    line.says(word, why + if is_net { hint } else { "" })
}

fn networks(line: &Line, text: &str) -> Result<Vec<Network>, Error> {
    let mut all = Vec::new();
    for item in split_outside_brackets(text, |c| c == ',') {
        if item.is_empty() {
            let why = "a net is missing at a comma; a value with blanks needs double quotes";
            return Err(line.says(text, why));
        }
        all.push(network(line, item)?);
    }
    all.retain(|network| !is_loopback(network.net));
    Ok(all)
}

/// `NET`, then optionally `(IF,...)`, then optionally `[CPTs]`.
fn network(line: &Line, item: &str) -> Result<Network, Error> {
    let (name, mut rest) = item.split_at(item.find(['(', '[']).unwrap_or(item.len()));
    let net = parse_net(name.trim_end()).map_err(|why| line.says(name, why))?;
    let place = line.place(item);
    let mut nis = vec![Ni::new(place.clone())];
    if let Some(opened) = rest.strip_prefix('(') {
        let why = "a ) is missing; a value with blanks needs double quotes";
        let (list, after) = opened.split_once(')').ok_or_else(|| line.says(item, why))?;
        if list.trim().is_empty() {
            return Err(line.says(item, "name an interface, or leave out the parentheses"));
        }
        nis = parse_interfaces(list, &line.place(list))?;
        rest = after.trim_start();
    }
    if rest.starts_with('[') {
        let cpts = parse_cpts(rest).map_err(|why| line.says(rest, why))?;
        for ni in nis.iter_mut().filter(|ni| ni.cpts.is_empty()) {
            ni.cpts.clone_from(&cpts);
        }
    } else if !rest.is_empty() {
        return Err(line.says(rest, "expected a comma before this"));
    }
    Ok(Network { net, nis, place })
}
