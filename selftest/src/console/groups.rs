//! Groups, and how nodes enter and leave them.

use std::collections::HashSet;

use itertools::Itertools;
use ulnet::{Nid, ProcessId};

use super::session::{Session, check_name, refuse_large_nids, too_many_nodes};
use super::{Id, MAX_NODES, NodeRequest, Refusal, Selection, State, Step};
use crate::framework::{Body, Request};
use crate::message::status;

const MAX_GROUPS: usize = 1024;

#[derive(Debug)]
pub(super) struct Group {
    pub(super) name: String,
    /// In the order in which they came, which is the one that `--distribute` counts in.
    pub(super) ids: Vec<ProcessId>,
}

impl Session {
    pub(super) fn group(&self, name: &str) -> Result<&Group, Refusal> {
        let found = self.groups.iter().find(|group| group.name == name);
        found.ok_or_else(|| Refusal::NotFound(format!("group {name}")))
    }

    fn check_unused(&self, name: &str) -> Result<(), Refusal> {
        match self.batches.iter().find(|batch| batch.uses(name)) {
            None => Ok(()),
            Some(batch) => Err(Refusal::Other(format!(
                "group {name} is used by a test of batch {}, and cannot change in this session",
                batch.name
            ))),
        }
    }

    /// Puts distinct nodes in a group, and returns those that were not in it.
    fn add_members(&mut self, name: &str, ids: &[ProcessId]) -> Result<Vec<ProcessId>, Refusal> {
        check_name(name)?;
        self.check_unused(name)?;
        let members = self.group(name).map_or(&[][..], |group| &group.ids);
        let members = HashSet::<_>::from_iter(members);
        let new = Vec::from_iter(ids.iter().copied().filter(|id| !members.contains(id)));
        if let Some(id) = new
            .iter()
            .find(|id| [Nid::ANY, Nid::LOOPBACK].contains(&id.nid()))
        {
            let text = format!("{id} does not name one node; give its NID on the network");
            return Err(Refusal::Other(text));
        }
        refuse_large_nids(&new)?;
        if self.nodes.len() + new.iter().filter(|id| !self.nodes.contains_key(id)).count()
            > MAX_NODES
        {
            return Err(too_many_nodes());
        }
        let is_full = self.groups.len() == MAX_GROUPS;
        match self.groups.iter_mut().find(|group| group.name == name) {
            Some(group) => group.ids.extend(&new),
            None if new.is_empty() => return Err(Refusal::Other("a group needs a node".into())),
            None if is_full => {
                return Err(Refusal::Other(format!(
                    "a session takes at most {MAX_GROUPS} groups"
                )));
            }
            None => self.groups.push(Group {
                name: name.into(),
                ids: new.clone(),
            }),
        }
        for &id in &new {
            self.nodes.entry(id).or_default();
        }
        Ok(new)
    }

    fn make_sessions(&self, ids: &[ProcessId]) -> Step {
        let body = Body::MakeSession {
            force: self.force,
            name: self.name.clone(),
        };
        let outsiders = ids.iter().filter(|&&id| self.state(id) != State::Active);
        Step::Send(self.round(outsiders.map(|&id| NodeRequest::new(id, body.clone()))))
    }

    pub(super) fn add_nodes(&mut self, name: &str, ids: &[Id]) -> Result<Step, Refusal> {
        let ids = Vec::from_iter(ids.iter().map(|id| id.0).unique());
        self.add_members(name, &ids)?;
        Ok(self.make_sessions(&ids))
    }

    pub(super) fn refresh(&self, name: &str) -> Result<Step, Refusal> {
        self.check_unused(name)?;
        Ok(self.make_sessions(&self.group(name)?.ids))
    }

    pub(super) fn remove_nodes(&mut self, name: &str, which: &Selection) -> Result<Step, Refusal> {
        self.check_unused(name)?;
        let is_chosen = |id: &&ProcessId| match which {
            Selection::All => true,
            Selection::Ids(ids) => ids.contains(&Id(**id)),
            Selection::States(states) => states.contains(&self.state(**id)),
        };
        let (leaving, staying): (Vec<ProcessId>, _) =
            self.group(name)?.ids.iter().partition(is_chosen);
        if let Some(group) = self.groups.iter_mut().find(|group| group.name == name) {
            group.ids = staying;
        }
        self.groups.retain(|group| !group.ids.is_empty());
        let kept: HashSet<_> = self.groups.iter().flat_map(|group| &group.ids).collect();
        let mut requests = Vec::new();
        for id in leaving.into_iter().filter(|id| !kept.contains(id)) {
            if let Some(record) = self.nodes.remove(&id) {
                requests.extend(record.removals(id));
            }
        }
        Ok(Step::Send(self.round(requests)))
    }

    /// A node asks to be in a group. Returns the status.
    pub(super) fn join(&mut self, id: ProcessId, request: &Request, group: &str) -> u32 {
        if request.features != self.features {
            return status::EPROTO;
        }
        if (!request.sid.is_none() && request.sid != self.sid) || self.check_unused(group).is_err()
        {
            return status::EBUSY;
        }
        match self.add_members(group, &[id]) {
            Err(_) => status::EINVAL,
            Ok(new) if new.is_empty() => status::EEXIST,
            Ok(_) => {
                self.nodes.entry(id).or_default().state = State::Active;
                status::OK
            }
        }
    }
}
