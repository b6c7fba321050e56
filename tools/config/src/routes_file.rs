//! `lnet_routes.conf`, whose lines look like YAML and are not: `tcp1: { gateway: 192.0.2.[1-4]@tcp }`.

use crate::names::split_outside_brackets;
use crate::yaml::{Field, Node, Value};
use crate::{Error, Place, parse_net};

const FORM: &str = "expected a route of lnet_routes.conf, like \
                    tcp1: { gateway: 192.0.2.1@tcp, hop: 2, priority: 1 }";

pub(crate) fn recognises(text: &str) -> bool {
    text.lines().filter_map(split).any(|(net, rest)| {
        let is_word = net != "route" && net.chars().all(char::is_alphanumeric);
        parse_net(net).is_ok() || (is_word && rest.trim_start().starts_with("gateway"))
    })
}

/// The document with a `route` section that means the same.
pub(crate) fn parse(text: &str, file: &Place) -> Result<Node, Error> {
    let mut routes = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or(line).trim();
        if !line.is_empty() {
            let place = file.at(number);
            let fields = route(line, &place).ok_or_else(|| place.says(line, FORM))?;
            let value = Value::Map(fields);
            routes.push(Node { place, value });
        }
    }
    Ok(Node {
        place: file.clone(),
        value: Value::Map(vec![field("route", Value::List(routes), file)]),
    })
}

/// The net, and what follows the opening brace.
fn split(line: &str) -> Option<(&str, &str)> {
    let (net, rest) = line.split_once(':')?;
    Some((net.trim(), rest.trim_start().strip_prefix('{')?))
}

fn route(line: &str, place: &Place) -> Option<Vec<Field>> {
    let (net, rest) = split(line)?;
    let text = |key, text: &str| {
        let text = text.trim_matches(['"', '\'']);
        field(key, Value::Text(text.into()), place)
    };
    let words = split_outside_brackets(rest.strip_suffix('}')?, |c| c == ',' || c.is_whitespace());
    let mut words = words.into_iter().filter(|word| !["", ":"].contains(word));
    let mut fields = vec![text("net", net)];
    while let Some(word) = words.next() {
        let (key, value) = word.split_once(':').unwrap_or((word, ""));
        let value = if value.is_empty() {
            words.next()?
        } else {
            value
        };
        if !key.chars().all(|c| c.is_ascii_alphabetic() || c == '_') {
            return None;
        }
        fields.push(text(key, value));
    }
    // Lustre's script passes both by position, and fills the gap with 1.
    let has = |key: &str| fields.iter().any(|field| field.key == key);
    if has("priority") && !has("hop") {
        fields.push(text("hop", "1"));
    }
    Some(fields)
}

fn field(key: &str, value: Value, place: &Place) -> Field {
    let (key, place) = (key.into(), place.clone());
    let node = Node { place, value };
    Field { key, node }
}
