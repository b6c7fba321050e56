//! Removes interfaces and peers, once all of them are found.

use std::collections::{BTreeSet, HashMap};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use ulnet::{Nid, Node, PeerInfo, ProcessId};
use ulnet_config::{Config, Diagnostic};

use super::{Choice, Controller, Problem};
use crate::setup::refuse_unsupported;
use crate::{Setup, Text};

/// What to remove.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Removal {
    /// Each must match at least one interface.
    pub interfaces: Vec<Choice>,
    /// A primary NID, and some of that peer's NIDs. With none, or with the primary, the whole peer.
    pub peers: Vec<(Text<Nid>, Vec<Text<Nid>>)>,
    /// Whether a peer also goes when all its other NIDs do, as when an export is deleted.
    pub takes_emptied_peers: bool,
}

impl Removal {
    /// The interfaces and peers that `config` names. Only `ip2nets` rules need the host's
    /// addresses, so an interface that has lost its own can still be removed.
    pub fn of(config: &Config) -> Result<Self, Diagnostic> {
        refuse_unsupported(config)?;
        let mut interfaces = Vec::new();
        for network in &config.nets {
            interfaces.extend(network.nis.iter().map(|ni| Choice {
                net: Some(Text(network.net)),
                name: ni.interface.clone(),
                nid: ni.nid.map(Text),
            }));
        }
        let rules = Config {
            ip2nets: config.ip2nets.clone(),
            parameters: config.parameters.clone(),
            ..Config::default()
        };
        interfaces.extend(Setup::new(&rules, &[])?.0.nids().map(|nid| Choice {
            nid: Some(Text(nid)),
            ..Choice::default()
        }));
        let peers = config.peers.iter().map(|peer| {
            let others = peer.nids.iter().copied().filter(|&nid| nid != peer.primary);
            (Text(peer.primary), others.map(Text).collect())
        });
        Ok(Self {
            interfaces,
            peers: peers.collect(),
            takes_emptied_peers: true,
        })
    }
}

impl Controller {
    pub(super) fn remove(&mut self, node: &mut Node, removal: &Removal) -> Result<(), Problem> {
        let mut interfaces = BTreeSet::new();
        for choice in &removal.interfaces {
            interfaces.extend(self.chosen(choice)?);
        }
        let known = node.peers().into_iter().map(|peer| (peer.primary, peer));
        let known: HashMap<_, _> = known.collect();
        let mut peers = Vec::new();
        for &(Text(primary), ref nids) in &removal.peers {
            let peer = known.get(&ProcessId::from(primary)).ok_or_else(|| {
                let text = format_args!("no peer has the primary NID {primary}; see `peer show`");
                Problem::new(Errno::NOENT, text)
            })?;
            peers.push((primary, doomed(peer, nids, removal.takes_emptied_peers)?));
        }
        // Interfaces go first, since each is announced to the peers that the node knows.
        for nid in interfaces {
            self.remove_interface(node, nid)?;
        }
        for (primary, nids) in peers {
            node.remove_peer(primary, &nids)?;
        }
        Ok(())
    }

    pub(super) fn clear(&mut self, node: &mut Node) -> Result<(), Problem> {
        while let Some(newest) = self.interfaces.last() {
            self.remove_interface(node, newest.nid.0)?;
        }
        for peer in node.peers() {
            node.remove_peer(peer.primary, &[])?;
        }
        Ok(())
    }
}

/// The NIDs to take from `peer`; none for the whole peer.
fn doomed(peer: &PeerInfo, asked: &[Text<Nid>], takes_emptied: bool) -> Result<Vec<Nid>, Problem> {
    let primary = peer.primary.nid();
    let asked: BTreeSet<_> = asked.iter().map(|nid| nid.0).collect();
    let has = |nid: Nid| peer.interfaces.iter().any(|one| one.nid == nid);
    if let Some(stranger) = asked.iter().find(|&&nid| !has(nid)) {
        let text = format_args!("the peer {primary} does not have {stranger}");
        return Err(Problem::new(Errno::NOENT, text));
    }
    let emptied = takes_emptied && asked.len() + 1 == peer.interfaces.len();
    Ok(match emptied || asked.contains(&primary) {
        true => Vec::new(),
        false => asked.into_iter().collect(),
    })
}
