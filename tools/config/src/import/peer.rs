//! `peer`, and `ping` and `discover`, which have its shape.

use ulnet::Nid;

use super::{Entry, STATISTICS};
use crate::draft::Draft;
use crate::yaml::Field;
use crate::{Action, ActionKind, Error, Peer};

const PRIMARY: [&str; 1] = ["primary nid"];
const NIS: [&str; 2] = ["peer ni", "peer_ni"];
/// Other ways to list a peer's NIDs: the manual's, and Lustre 2.12's.
const LISTS: [&str; 2] = ["nids", "ip2nets"];
const READ_ONLY: [&str; 9] = [
    "state",
    "connections",
    "max_ni_tx_credits",
    "available_tx_credits",
    "min_tx_credits",
    "tx_q_num_of_buf",
    "available_rtr_credits",
    "min_rtr_credits",
    "refcount",
];
/// Lustre 2.10 prints these outside `statistics`.
const COUNTS: [&str; 3] = ["send_count", "recv_count", "drop_count"];

pub(super) fn peer(entry: &Entry, draft: &mut Draft) -> Result<(), Error> {
    let others = ["Multi-Rail", "peer state"];
    entry.expect(&[&PRIMARY, &NIS, &LISTS, &others], draft);
    if let Some(second) = entry.all(&PRIMARY).nth(1) {
        let why = "this entry has one already; start the next peer with a dash";
        return Err(second.place().says(&second.key, why));
    }
    let mut nids = Vec::new();
    if let Some(field) = entry.one(&PRIMARY, draft) {
        nids.push(single_nid(field, draft)?);
    }
    for item in entry.all(&NIS).flat_map(Field::items) {
        let item = Entry::new(item, NIS[0])?;
        item.expect(&[&["nid"], &READ_ONLY, &COUNTS, &STATISTICS], draft);
        item.all(&["nid"]).next().ok_or_else(|| item.lacks("nid"))?;
        for field in item.all(&["nid"]) {
            nids.extend(draft.nids(field.text()?, field.place())?);
        }
    }
    for field in entry.all(&LISTS) {
        for (text, place) in field.texts()? {
            nids.extend(draft.nids(text, place)?);
        }
    }
    let primary = *nids.first().ok_or_else(|| entry.lacks(PRIMARY[0]))?;
    let multi_rail = entry.one(&["Multi-Rail"], draft);
    let multi_rail = multi_rail.map_or(Ok(true), Field::switch)?;
    // Its other bits tell of discovery, which starts anew.
    let state = entry.one(&["peer state"], draft);
    let state = state.map_or(Ok(0), Field::integer)?;
    // A node that has talked to itself lists itself.
    if primary == Nid::LOOPBACK {
        return Ok(());
    }
    draft.add_peer(Peer {
        primary,
        multi_rail,
        locked: state & i64::from(Peer::LOCKED) != 0,
        nids,
        place: entry.place.clone(),
    })
}

pub(super) fn action(kind: ActionKind, entry: &Entry, draft: &mut Draft) -> Result<(), Error> {
    let keys = [PRIMARY[0], "nids"];
    entry.expect(&[&keys, &NIS, &["Multi-Rail"]], draft);
    let field = entry.required(&keys, draft)?;
    for (text, place) in field.texts()? {
        for nid in draft.nids(text, place)? {
            let place = place.clone();
            draft.config.actions.push(Action { kind, nid, place });
        }
    }
    Ok(())
}

pub(super) fn single_nid(field: &Field, draft: &mut Draft) -> Result<Nid, Error> {
    let text = field.text()?;
    match draft.nids(text, field.place())?[..] {
        [nid] => Ok(nid),
        _ => Err(field.place().says(text, "expected one NID, not a list")),
    }
}
