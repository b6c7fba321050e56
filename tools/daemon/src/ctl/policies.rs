//! Edits the list of selection policies.

use rustix::io::Errno;
use ulnet::{Policy, WorkerSet};
use ulnet_config::Udsp;

use super::Problem;

/// Beyond this a node refuses them, so there is no need to look further.
const MOST: usize = 256;

fn position(list: &[Policy], policy: &Policy) -> Option<usize> {
    let written = Udsp::of(policy);
    (list.iter()).position(|known| Udsp::of(known).ends() == written.ends())
}

/// `present`, with each of `asked` at its index or else at the end. One with the ends of a present
/// policy changes only that one's priority (Lustre: `lnet_udsp_add_policy`).
pub(crate) fn merged(
    present: &[Policy],
    asked: &[Udsp],
    must_be_new: bool,
) -> Result<Vec<Policy>, Problem> {
    let mut list = present.to_vec();
    for one in asked {
        let policy = one.policy()?;
        match position(&list, &policy) {
            Some(at) if must_be_new && list[at] == policy => {
                let text = format_args!("the node has that policy already, at idx {at}");
                return Err(Problem::new(Errno::ALREADY, text));
            }
            Some(at) => list[at] = policy,
            None if list.len() == MOST => {
                let text = format_args!("a node has at most {MOST} policies");
                return Err(Problem::invalid(text).within(&one.place));
            }
            None => {
                let at = one.index.map_or(usize::MAX, |index| index as usize);
                list.insert(at.min(list.len()), policy);
            }
        }
    }
    Ok(list)
}

/// `present`, without those that have the ends of one of `removed`.
pub(super) fn without(present: &[Policy], removed: &[Udsp]) -> Result<Vec<Policy>, Problem> {
    let mut list = present.to_vec();
    for one in removed {
        let missing = || Problem::new(Errno::NOENT, "the node has no such policy; see `udsp show`");
        let at = position(&list, &one.policy()?).ok_or_else(|| missing().within(&one.place))?;
        list.remove(at);
    }
    Ok(list)
}

/// Removes one, or with no index all.
pub(super) fn remove(node: &mut WorkerSet, index: Option<u32>) -> Result<(), Problem> {
    let mut list = node.policies().to_vec();
    match index {
        Some(index) => drop(list.remove(checked(node, index)?)),
        None => list.clear(),
    }
    Ok(node.set_policies(list)?)
}

pub(super) fn checked(node: &WorkerSet, index: u32) -> Result<usize, Problem> {
    match node.policies().get(index as usize) {
        Some(_) => Ok(index as usize),
        None => Err(Problem::new(
            Errno::NOENT,
            format_args!("no policy has idx {index}; see `udsp show`"),
        )),
    }
}
