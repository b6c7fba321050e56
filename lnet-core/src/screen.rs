//! Decides whether an arriving message is heard at all.

use std::time::Duration;

use crate::fault::ArmedFault;
use crate::header::{Header, Kind};
use crate::peer::Peer;
use crate::topology::Topology;
use crate::{
    Error, Fault, FaultInfo, HealthError, MAX_RULES, Malformed, Nid, NidPattern, Time, identity,
    invalid,
};

/// The rules that an admin has set.
#[derive(Debug, Default)]
pub(crate) struct Screen {
    /// Whose requests a neighbour may bring; anyone's, if this is empty.
    pub(crate) allow: Vec<NidPattern>,
    faults: Vec<ArmedFault>,
}

/// What else decides on a message from a neighbour.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditions {
    pub(crate) is_router: bool,
    pub(crate) drops_asymmetric: bool,
    /// A request would add to a backlog that has reached its limit.
    pub(crate) is_swamped: bool,
}

fn is_request(header: &Header) -> bool {
    matches!(header.kind, Kind::Put { .. } | Kind::Get { .. })
}

/// Why a message is dropped, whatever the rules say.
pub(crate) fn objection(
    from: &Peer,
    header: &Header,
    topology: &Topology,
    conditions: Conditions,
) -> Result<Option<&'static str>, Malformed> {
    let (own, target, source) = (from.via, header.target.nid(), header.source.nid());
    let is_forged = || {
        let mut names =
            (topology.directory.names(from.id)).chain(topology.directory.former_names(from.id));
        !names.any(|id| id == header.source)
    };
    let is_asymmetric = || {
        !topology.interfaces.is_on(source.net()) && !topology.is_gateway_to(from.id, source.net())
    };
    Ok(if target != own && target.net() == own.net() {
        return Err(Malformed::new(format_args!("a message for {target}")));
    } else if target != own && !conditions.is_router {
        Some("this node does not route")
    } else if target == own && source.net() == own.net() && is_forged() {
        Some("its source is not its sender")
    } else if conditions.drops_asymmetric && is_asymmetric() {
        Some("it came by an asymmetric route")
    } else if is_request(header) && conditions.is_swamped {
        Some("too many responses or events have not been taken")
    } else {
        None
    })
}

impl Screen {
    /// A neighbour was judged when it connected, and a response needs a request that was let through.
    pub(crate) fn bars(&self, from: &Peer, header: &Header) -> bool {
        let source = header.source.nid();
        is_request(header) && source != from.id.nid() && !identity::allows(&self.allow, source)
    }

    #[inline]
    pub(crate) fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    /// If a fault rule hits a message, the rule's delay, or `None` for a drop.
    pub(crate) fn hit(&mut self, header: &Header, via: Nid, now: Time) -> Option<Option<Duration>> {
        (self.faults.iter_mut()).find_map(|fault| fault.stops(header, via, now))
    }

    /// The error with which a fault rule fails a send.
    pub(crate) fn failure(&mut self, header: &Header, via: Nid, now: Time) -> Option<HealthError> {
        (self.faults.iter_mut()).find_map(|fault| fault.fails(header, via, now))
    }

    /// Whether any rule could have delayed a message.
    pub(crate) fn may_delay(&self, header: &Header, via: Nid) -> bool {
        let mut faults = self.faults.iter().map(|armed| &armed.info.fault);
        faults.any(|fault| fault.delay.is_some() && fault.matches(header, via))
    }

    pub(crate) fn add_fault(&mut self, fault: Fault, seed: u64) -> Result<(), Error> {
        if self.faults.len() >= MAX_RULES {
            return Err(invalid(format_args!(
                "a node has at most {MAX_RULES} faults"
            )));
        }
        let seed = seed.wrapping_add(self.faults.len() as u64);
        self.faults.push(ArmedFault::new(fault, seed)?);
        Ok(())
    }

    pub(crate) fn remove_faults(&mut self, mut doomed: impl FnMut(&Fault) -> bool) -> usize {
        let removed = self.faults.extract_if(.., |one| doomed(&one.info.fault));
        removed.count()
    }

    pub(crate) fn faults(&self) -> Vec<FaultInfo> {
        self.faults.iter().map(|armed| armed.info.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{add_route, id, path, put_header, topology};
    use crate::peer::Peers;

    #[test]
    fn a_neighbour_speaks_only_for_itself_and_for_the_networks_it_routes() {
        let (mut topology, mut peers) = (topology(&["1@tcp"]), Peers::new(id("1@tcp"), 1));
        add_route(&mut topology, "o2ib", "9@tcp", 0);
        let gateway = peers.insert(path(1, "9@tcp"), &topology.interfaces);
        let conditions = Conditions {
            is_router: false,
            drops_asymmetric: true,
            is_swamped: false,
        };
        let judge = |source, target| {
            objection(
                &peers[gateway],
                &put_header(source, target, 0),
                &topology,
                conditions,
            )
        };
        assert_eq!(judge("9@tcp", "1@tcp").unwrap(), None);
        assert_eq!(judge("5@o2ib", "1@tcp").unwrap(), None);
        assert!(
            judge("8@tcp", "1@tcp")
                .unwrap()
                .unwrap()
                .contains("not its sender")
        );
        assert!(
            judge("5@o2ib1", "1@tcp")
                .unwrap()
                .unwrap()
                .contains("asymmetric")
        );
        assert!(
            judge("9@tcp", "5@o2ib")
                .unwrap()
                .unwrap()
                .contains("does not route")
        );
        assert!(judge("9@tcp", "2@tcp").is_err());

        let screen = Screen {
            allow: vec!["192.0.2.5@o2ib".parse().unwrap()],
            ..Screen::default()
        };
        let is_barred = |source| screen.bars(&peers[gateway], &put_header(source, "1@tcp", 0));
        assert_eq!(
            ["9@tcp", "5@o2ib", "6@o2ib"].map(is_barred),
            [false, false, true]
        );
    }
}
