//! Several changes to a running node, of which all are made or none.
//!
//! Undoing a change is not enough, since peers are told of it at once. So nothing changes until every
//! item has been checked and every new interface is open.

use crate::{Error, Interface, Nid, Node, ProcessId, Route, WorkerSet};

/// What to set and add.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct Change<'a> {
    pub tunables: Vec<(&'a str, i64)>,
    pub interfaces: Vec<Interface>,
    /// The arguments of [`Node::add_peer`].
    pub peers: Vec<(ProcessId, &'a [Nid], bool)>,
    pub routes: Vec<Route>,
}

/// The part of a [`Change`] that was refused, by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Item {
    Tunable,
    Interface(usize),
    Peer(usize),
    Route(usize),
}

type Refusal = (Item, Error);

fn each<T, R>(
    items: impl IntoIterator<Item = T>,
    name: fn(usize) -> Item,
    mut act: impl FnMut(T) -> Result<R, Error>,
) -> Result<Vec<R>, Refusal> {
    let outcome = |(index, item)| act(item).map_err(|cause| (name(index), cause));
    items.into_iter().enumerate().map(outcome).collect()
}

impl Change<'_> {
    /// Makes it on every worker.
    pub fn apply(&self, node: &mut WorkerSet) -> Result<(), Refusal> {
        let workers = node.workers_mut();
        let settings = workers[0].settings_with(&self.tunables);
        let settings = settings.map_err(|cause| (Item::Tunable, cause))?;
        self.rehearse(&workers[0])?;
        let open = |worker: &mut Node| {
            let mut opened = Vec::new();
            each(&self.interfaces, Item::Interface, |one| {
                let listening = worker.open_interface(one, &settings, &opened)?;
                opened.push(listening);
                Ok(())
            })?;
            Ok(opened)
        };
        let opened: Vec<_> = workers.iter_mut().map(open).collect::<Result<_, _>>()?;

        let had = workers[0].worker.drivers.len();
        let started = workers
            .iter_mut()
            .zip(opened)
            .try_for_each(|(worker, all)| {
                each(all, Item::Interface, |one| worker.start_interface(one)).map(drop)
            });
        // A device may yet refuse another worker's memory. Nothing has been sent so far.
        if let Err((item, cause)) = started {
            for node in workers {
                for index in (had..node.worker.drivers.len()).rev() {
                    node.worker.remove(index, &cause);
                }
            }
            return Err((item, cause));
        }
        for worker in workers {
            worker.take_settings(settings.clone(), &self.tunables, had);
        }
        each(&self.peers, Item::Peer, |&(primary, nids, multi_rail)| {
            node.add_peer(primary, nids, multi_rail)
        })?;
        each(&self.routes, Item::Route, |&route| node.add_route(route)).map(drop)
    }

    fn rehearse(&self, node: &Node) -> Result<(), Refusal> {
        if self.interfaces.is_empty() && self.peers.is_empty() && self.routes.is_empty() {
            return Ok(());
        }
        let mut core = node.worker.core.stand_in();
        each(&self.interfaces, Item::Interface, |one| {
            core.assume_ni(one.nid()?)
        })?;
        each(&self.peers, Item::Peer, |&(primary, nids, multi_rail)| {
            core.add_peer(primary, nids, multi_rail)
        })?;
        each(&self.routes, Item::Route, |&route| core.add_route(route)).map(drop)
    }
}
