//! `udsp`.

use super::{Entry, skip};
use crate::draft::Draft;
use crate::{Error, Udsp};

pub(super) fn udsp(entry: &Entry, draft: &mut Draft) -> Result<(), Error> {
    entry.expect(&[&["idx", "src", "dst", "rte", "action"]], draft);
    let mut policy = Udsp {
        index: entry.number("idx", 0, u32::MAX, draft)?,
        source: end(entry, "src", draft)?,
        destination: end(entry, "dst", draft)?,
        router: end(entry, "rte", draft)?,
        priority: None,
        place: entry.place.clone(),
    };
    for action in entry.all(&["action"]) {
        for field in action.fields()? {
            match field.key.as_str() {
                "priority" => policy.priority = field.optional(0, u32::MAX)?,
                _ => skip(field, "action", ["priority"], draft),
            }
        }
    }
    match (&policy.source, &policy.destination, &policy.router) {
        (Some(_), _, Some(_)) => Err(entry.place.says("rte", "it goes with dst, not with src")),
        (None, None, _) => Err(entry.place.says("udsp", "a policy needs src or dst")),
        _ => {
            draft.config.udsp.push(policy);
            Ok(())
        }
    }
}

/// An export has `NA` for an end that is unset.
fn end(entry: &Entry, key: &str, draft: &mut Draft) -> Result<Option<String>, Error> {
    let Some(field) = entry.one(&[key], draft) else {
        return Ok(None);
    };
    let text = draft.addresses(field.text()?, field.place())?;
    field.parse(|_| {
        let text = text.as_str();
        let net = text.rsplit('@').next().unwrap_or(text);
        let kind = net.split(['[', '*']).next().unwrap_or(net);
        match text {
            "NA" => Ok(None),
            _ => crate::parse_net(kind).map(|_| Some(text.into())),
        }
    })
}
